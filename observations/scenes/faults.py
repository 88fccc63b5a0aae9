"""Brief faults on data that is otherwise sound: soft dips in a drifting power, and blips in a band of few channels."""

import numpy as np

from observations.scenes import mixed
from observations.scenes.interference import between, span
from observations.scenes.mixed import Scene, white_noise
from observations.scenes.sky import bell

_FEW = 24  # channels


def _blips(rng: np.random.Generator, times: int, channels: int) -> Scene:
    source = between(rng, 1, 300) if rng.random() < 0.5 else 0
    image = np.hypot(white_noise(rng, times, channels) + source, white_noise(rng, times, channels))
    mask = rng.random(image.shape) < between(rng, 0.001, 0.02)
    image += mask * np.float32(between(rng, 8, rng.choice([80, 1e6])))
    return image * np.exp(rng.choice([0, 0, 0.1]) * white_noise(rng, channels)), mask


def _dips(rng: np.random.Generator, times: int, channels: int) -> Scene:
    """A receiver that is compressed for a few integrations, most of all in one part of its band."""
    image, depth = mixed.total_power(rng, np.zeros((times, channels), np.float32)), np.zeros((times, channels))
    for _ in range(1 + rng.poisson(times / 30)):
        shape = bell((np.arange(channels) - rng.uniform(0, channels)) / between(rng, 15, 200))
        rows = span(rng, times, between(rng, 1, 4)) * rng.uniform(0.6, 1, times)
        depth += np.outer(rows, shape * between(rng, 3, 25))
    return np.abs(image - depth) * mixed.smooth_bandpass(rng, channels), depth > 1.5


def scene(rng: np.random.Generator, times: int, channels: int) -> Scene:
    """(time, frequency) amplitudes, and their mask."""
    image, mask = (_blips if channels < _FEW else _dips)(rng, times, channels)
    return image.astype(np.float32), mask
