"""Seeded random integer networks that do spike."""

import dataclasses
import math

import numpy as np

from sim.network import Conv, Dense, Input, Network
from sim.reference import LayerState


def _weights(rng, *shape):
    weights = 2 * rng.integers(-40, 60, shape) * (rng.random(shape) < rng.choice([0.5, 1]))
    weights.flat[0] = 90
    return weights


def _decay(rng, count=1):
    return rng.choice([4096, 4096, 2048, *rng.integers(200, 4096, 5)], count if rng.random() < 0.3 else 1)


def _conv(rng, shape):
    channels, height, width = shape
    groups = int(rng.choice([g for g in (1, 1, 2, 3, channels) if channels % g == 0]))
    padding, dilation = rng.integers(0, 3, 2), rng.integers(1, 3, 2)
    taps = [
        rng.integers(1, min((n + 2 * p - 1) // d + 1, 4) + 1)
        for n, p, d in zip((height, width), padding, dilation, strict=True)
    ]
    features = groups * int(rng.choice([1, 2, 3, 5, 17] if groups < 4 else [1, 2]))
    return Conv(
        weight=_weights(rng, features, channels // groups, *taps),
        threshold=0,
        current_decay=_decay(rng),
        voltage_decay=_decay(rng),
        stride=rng.choice([1, 1, 2, 3], 2),
        padding=padding,
        dilation=dilation,
        groups=groups,
    )


def _dense(rng, shape):
    features, inputs = int(rng.choice([1, 3, 8, 16, 37, 70])), math.prod(shape)
    style, extra = rng.random(), {}
    if style < 0.25:
        extra["feedback"] = _weights(rng, features, features) // 4 * 2 - 10
        extra["feedback"][0, 0] = 6
    elif style < 0.5:
        sizes = [(features, 1), (1, inputs), (features, inputs)][rng.integers(3)]
        extra["delay"] = np.broadcast_to(rng.integers(0, rng.choice([2, 8, 63]), sizes), (features, inputs))
    decays = {name: _decay(rng, features) for name in ("current_decay", "voltage_decay")}
    return Dense(weight=_weights(rng, features, inputs), threshold=0, **decays, **extra)


def random_network(seed, steps=96):
    """A network, and an input on which every layer fires."""
    rng = np.random.default_rng(seed)
    shape = (int(rng.integers(1, 80)),) if rng.random() < 0.4 else tuple(map(int, rng.integers(1, [7, 8, 12])))
    values = rng.random((steps, *shape)) < rng.uniform(0.1, 0.5)
    layers, spikes = [], values
    for number in range(rng.integers(1, 5)):
        if number == 0 and rng.random() < 0.2:
            layer = Input(
                weight=rng.choice([32, 64, 128]),
                offset=2 * rng.integers(5),
                threshold=0,
                current_decay=_decay(rng),
                voltage_decay=_decay(rng),
            )
            values = values * rng.uniform(-1, 3, values.shape).astype(np.float32)
            spikes = layer.drive(values)
        else:
            layer = (_conv if spikes.ndim == 4 and rng.random() < 0.7 else _dense)(rng, spikes.shape[1:])
            if rng.random() < 0.4:
                layer = dataclasses.replace(
                    layer, bias=rng.integers(-20, 10, layer.features) * (np.arange(layer.features) > 0)
                )
        target = layer.output_shape(spikes.shape[1:])
        voltage = LayerState(layer, target).run(spikes).voltage
        level = np.quantile(voltage[voltage > 0], 0.7) if (voltage > 0).any() else 0
        layers.append(dataclasses.replace(layer, threshold=int(np.clip(level // 64 - 1, 0, 4095))))
        spikes = LayerState(layers[-1], target).run(spikes).spikes
        if not spikes.any():
            return random_network(seed + 2**32, steps)
    return Network(shape, tuple(layers)), values
