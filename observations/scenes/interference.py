"""Kinds of simulated interference. Each draws one source as a (time, frequency) envelope in units of the noise."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Envelope = NDArray[np.float32]
Kind = Callable[[np.random.Generator, int, int], Envelope]


def between(rng: np.random.Generator, low: float, high: float) -> float:
    """A log-uniform draw."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def strength(rng: np.random.Generator, floor: float = 1.0) -> float:
    """From the noise floor to 100,000 times it; most draws are faint, as those are the hard ones."""
    ceiling = rng.choice([8.0, 100.0, 1e5], p=[0.3, 0.5, 0.2])
    return between(rng, floor, max(ceiling, 2 * floor))


def span(rng: np.random.Generator, size: int, length: float) -> NDArray[np.float32]:
    """Ones over `length` places, which may run off either end."""
    count = max(round(length), 1)
    start = rng.integers(1 - count, size)
    line = np.zeros(size, np.float32)
    line[max(start, 0) : start + count] = 1
    return line


def switching(rng: np.random.Generator, times: int) -> NDArray[np.float32]:
    """When a transmitter is on, and how it fades."""
    style = rng.random()
    if style < 0.25:
        on = np.ones(times, np.float32)
    elif style < 0.75:
        on = span(rng, times, between(rng, 8, 2 * times + 8))
    else:
        lengths = rng.exponential([between(rng, 2, 60), between(rng, 3, 100)], (times, 2)).ravel() + 1
        on = ((np.searchsorted(np.cumsum(lengths), np.arange(times), "right") + rng.integers(2)) % 2).astype(np.float32)
    if rng.random() < 0.25:
        on *= np.exp(rng.uniform(0.1, 0.8) * (1 + np.sin(np.arange(times) / between(rng, 2, 60) + rng.uniform(0, 7))))
    if rng.random() < 0.15:
        on *= np.exp(rng.uniform(0.1, 1) * np.abs(rng.normal(size=times)))
    return on


def profile(rng: np.random.Generator, channels: int, width: float) -> NDArray[np.float32]:
    """A transmitter's spectrum: flat, uneven, or with skirts."""
    line = span(rng, channels, width)
    style = rng.random()
    if style < 0.15:
        line *= np.exp(rng.uniform(0.2, 1.5) * rng.random(channels))
    elif style < 0.3 and channels >= 9:
        skirt = between(rng, 0.02, 0.4) ** np.abs(np.arange(-4, 5))
        line = np.maximum(line, np.minimum(np.convolve(line, skirt, "same"), 1) * 0.5).astype(np.float32)
    return line


def _trail(times: int, channels: int, centre: NDArray[np.float64], width: float) -> Envelope:
    return (np.abs(np.arange(channels) - centre.reshape(times, 1)) <= width / 2).astype(np.float32)


def carrier(rng: np.random.Generator, times: int, channels: int) -> Envelope:
    width = min(rng.choice([1, 2, 3, 4, 6, 9], p=[0.35, 0.28, 0.2, 0.09, 0.05, 0.03]), 1 + channels // 24)
    return np.outer(switching(rng, times), profile(rng, channels, width) * strength(rng))


def band(rng: np.random.Generator, times: int, channels: int) -> Envelope:
    """A television or mobile-phone band."""
    width = between(rng, 4, max(min(channels / 8, 32), 4))
    return np.outer(switching(rng, times), profile(rng, channels, width) * strength(rng, 2))


def burst(rng: np.random.Generator, times: int, channels: int) -> Envelope:
    """Lightning or sparks: brief and wide."""
    length = rng.choice([1, 2, 3, 5, 8], p=[0.5, 0.3, 0.1, 0.06, 0.04])
    width = between(rng, 24, 4 * channels + 24)
    spectrum = profile(rng, channels, width) if rng.random() < 0.8 else np.ones(channels, np.float32)
    if rng.random() < 0.3:
        spectrum *= np.exp(
            rng.uniform(0, 1) * (1 + np.cos(np.arange(channels) / between(rng, 5, 200) + rng.uniform(0, 7)))
        )
    return np.outer(span(rng, times, length), spectrum * strength(rng))


def patch(rng: np.random.Generator, times: int, channels: int) -> Envelope:
    spectrum = profile(rng, channels, between(rng, 4, max(min(channels / 3, 80), 4)))
    return np.outer(span(rng, times, between(rng, 3, 64)), spectrum * strength(rng))


def packets(rng: np.random.Generator, times: int, channels: int) -> Envelope:
    """A band that is on for single integrations, at random or on a radar's beat."""
    beat = np.arange(times) % rng.integers(5, 40) == 0
    on = np.roll(beat, rng.integers(40)) if rng.random() < 0.4 else rng.random(times) < between(rng, 0.01, 0.15)
    spectrum = profile(rng, channels, between(rng, 3, max(channels / 4, 3)))
    return np.outer(on, spectrum * strength(rng, 2))


def drift(rng: np.random.Generator, times: int, channels: int) -> Envelope:
    """A tone that moves: an unlocked oscillator, or a satellite's Doppler shift."""
    slope = rng.choice([-1, 1]) * (rng.uniform(0, 1.3) if rng.random() < 0.7 else between(rng, 0.02, 3))
    steps = slope + rng.normal(size=times) * rng.choice([0, 0, 0.3])
    centre = rng.uniform(0, channels) + np.cumsum(steps) - slope * rng.uniform(0, times)
    on = switching(rng, times) if rng.random() < 0.4 else np.ones(times, np.float32)
    return _trail(times, channels, centre, rng.uniform(1, 3)) * on[:, None] * strength(rng, 1.5)


def blips(rng: np.random.Generator, times: int, channels: int) -> Envelope:
    count = rng.poisson(between(rng, 1e-4, 2e-3) * times * channels)
    envelope = np.zeros((times, channels), np.float32)
    envelope.flat[rng.integers(envelope.size, size=count)] = 3 * strength(rng) ** rng.random(count)
    return envelope


def comb(rng: np.random.Generator, times: int, channels: int) -> Envelope:
    """Harmonics of one clock."""
    spacing = rng.integers(12, 80)
    lines = (np.arange(channels) + rng.integers(spacing)) % spacing == 0
    return np.outer(switching(rng, times), lines * strength(rng))


def _pass(rng: np.random.Generator, times: int) -> NDArray[np.float32]:
    """A satellite that rises and sets."""
    return np.exp(-0.5 * ((np.arange(times) - rng.uniform(0, times)) / between(rng, 4, 100)) ** 2).astype(np.float32)


def wide_band(rng: np.random.Generator, times: int, channels: int) -> Envelope:
    """Television or a navigation satellite, over as much as 45% of the channels. Its peak is 1."""
    width = max(channels * (between(rng, 0.03, 0.45) if rng.random() < 0.6 else rng.uniform(0.08, 0.3)), 5)
    centre = rng.uniform(0.3 * width, max(channels - 0.3 * width, width))
    if rng.random() < 0.2:  # it runs off an end of the spectrum
        centre = abs(rng.choice([0, channels]) - rng.uniform(0.2, 0.5) * width)
    distance = width / 2 - np.abs(np.arange(channels) - centre)
    roll_off = between(rng, 0.005, 0.08) * width if rng.random() < 0.4 else 0.01
    spectrum = 0.5 + 0.5 * np.tanh(distance / roll_off)
    if rng.random() < 0.1:
        spectrum = np.exp(-((3 * (1 - 2 * distance / width)) ** 2) / 2)
    if rng.random() < 0.3:
        spectrum *= np.exp(rng.uniform(0, 0.6) * (np.cos(np.arange(channels) / between(rng, 0.05, 1) / width) - 1))
    if rng.random() < 0.1:
        spectrum *= np.exp(-rng.uniform(0, 1) * rng.random(channels))
    on = _pass(rng, times) if rng.random() < 0.35 else switching(rng, times) if rng.random() < 0.75 else np.ones(times)
    return np.outer(on, spectrum).astype(np.float32)


def crowd(rng: np.random.Generator, times: int, channels: int) -> Envelope:
    """Stations side by side, each keyed on its own."""
    count = min(round(between(rng, 3, 40)), 1 + channels // 5)
    taken = np.flatnonzero(span(rng, channels, count) * (rng.random(channels) < rng.uniform(0.6, 1.5)))
    turns = np.arange(times)[:, None] / between(rng, 3, 60) * rng.uniform(0.4, 1.6, len(taken))
    on = np.sin(turns + rng.uniform(0, 7, len(taken))) > rng.uniform(-1.2, 0.9, len(taken)) * rng.random()
    envelope = np.zeros((times, channels), np.float32)
    envelope[:, taken] = on * strength(rng, 8) * np.exp(rng.normal(size=len(taken)) * rng.choice([0, 0.5, 1.5]))
    return envelope


def satellite(rng: np.random.Generator, times: int, channels: int) -> Envelope:
    """A narrow downlink that fades in and out."""
    spectrum = profile(rng, channels, min(between(rng, 1, 14), 1 + channels // 8))
    return np.outer(_pass(rng, times), spectrum * strength(rng, 3))


def calls(rng: np.random.Generator, times: int, channels: int) -> Envelope:
    """Brief transmissions, a few channels wide."""
    envelope = np.zeros((times, channels), np.float32)
    for _ in range(rng.integers(1, 12)):
        t, f = rng.integers(times), rng.integers(channels)
        envelope[t : t + round(between(rng, 1, 16)), f : f + round(between(rng, 1, 10))] = strength(rng, 1.5)
    return envelope


def messages(rng: np.random.Generator, times: int, channels: int) -> Envelope:
    """A data link: one band, on for a few integrations at a time, each time at another strength."""
    on, usual = np.zeros(times, np.float32), strength(rng, 1.5)
    for start in rng.integers(times, size=1 + rng.poisson(times / between(rng, 30, 200))):
        on[start : start + round(between(rng, 2, 24))] = usual * between(rng, 1, 4)
    return np.outer(on, profile(rng, channels, between(rng, 3, max(min(channels / 4, 48), 3))))


def wobble(rng: np.random.Generator, times: int, channels: int) -> Envelope:
    """A tone whose frequency swings to and fro."""
    swing = rng.uniform(3, 20) * np.sin(2 * np.pi * (np.arange(times) / rng.uniform(30, 150) + rng.random()))
    return _trail(times, channels, rng.uniform(0, channels) + swing, rng.uniform(1, 3)) * between(rng, 1.5, 50)


def hopper(rng: np.random.Generator, times: int, channels: int) -> Envelope:
    """A frequency-hopping link."""
    centre = rng.uniform(0, channels, times)[np.arange(times) // rng.integers(2, 10)]
    return _trail(times, channels, centre, rng.uniform(2, 6)) * between(rng, 1.5, 50)


def sawtooth(rng: np.random.Generator, times: int, channels: int) -> Envelope:
    """A radar that sweeps its band again and again."""
    rate = rng.uniform(3, 8)
    centre = rng.uniform(0, channels) + rate * (np.arange(times) % rng.integers(8, 30))
    return _trail(times, channels, centre, rate) * between(rng, 2, 50)


def flare(rng: np.random.Generator, times: int, channels: int) -> Envelope:
    """A reflection from an aircraft or meteor: a tilted oval that fades outwards."""
    t = (np.arange(times)[:, None] - rng.uniform(0, times)) / rng.uniform(3, 15)
    f = (np.arange(channels) - rng.uniform(0, channels)) / rng.uniform(2, 10) + rng.uniform(-1, 1) * t
    return (between(rng, 2, 50) * np.exp(-(t**2 + f**2) / 2)).astype(np.float32)


# Each kind with the mean number of its sources in an image of 256 x 256.
TRAINING_KINDS: dict[Kind, float] = {
    carrier: 3.5, band: 0.15, burst: 2.0, patch: 1.2, packets: 0.3, drift: 0.8, blips: 0.8, comb: 0.05,
}  # fmt: skip
VARIED_KINDS = {kind: mean * 0.6 for kind, mean in TRAINING_KINDS.items()} | {
    crowd: 0.3,
    satellite: 1.2,
    calls: 1.5,
    messages: 0.4,
    drift: 0.9,
}
# No bundled model has been trained or tuned on these.
HELD_OUT_KINDS: dict[Kind, float] = {wobble: 0.6, hopper: 0.4, sawtooth: 0.3, flare: 1.2}


def draw(rng: np.random.Generator, kinds: dict[Kind, float], times: int, channels: int) -> Envelope:
    """The envelope of all the sources in one image. What would be under the noise floor is left out."""
    envelope = np.zeros((times, channels), np.float32)
    crowding = between(rng, 0.4, 1.8) * (times * channels / 256**2) ** 0.25
    for kind, mean in kinds.items():
        for _ in range(rng.poisson(mean * crowding)):
            np.maximum(envelope, kind(rng, times, channels), out=envelope)
    envelope[envelope < 1] = 0
    return envelope
