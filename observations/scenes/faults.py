"""Extremes that the other scenes seldom reach: dips, lowered sources, bright fringes, few channels and no noise."""

import numpy as np

from observations.scenes import mixed
from observations.scenes.interference import between, span, switching
from observations.scenes.mixed import Scene, white_noise
from observations.scenes.sky import bell
from observations.scenes.varied import LEAST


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


def _lowered(rng: np.random.Generator, times: int, channels: int) -> Scene:
    """Carriers out of phase with a bright source. Half of them are on at the start."""
    level, depth = between(rng, 20, 1000), np.zeros((times, channels), np.float32)
    for _ in range(rng.integers(1, 5)):
        rows = np.arange(times) < rng.uniform(0, times) if rng.random() < 0.5 else switching(rng, times) > 0
        depth += np.outer(rows, span(rng, channels, between(rng, 1, 4.4)) * max(level * between(rng, 0.1, 0.9), 8))
    image = np.abs(white_noise(rng, times, channels) + level - depth)
    return image * mixed.smooth_bandpass(rng, channels), depth > 0


def fringes_scene(rng: np.random.Generator, times: int, channels: int) -> Scene:
    """Bright sources that beat, with no interference. Where they hardly move, the spectrum has lasting humps."""
    t, f = np.ogrid[:times, :channels]
    vis, still = white_noise(rng, times, channels) + 1j * white_noise(rng, times, channels), rng.random() < 0.45
    level = between(rng, 4, 100) if still else between(rng, 30, 5000)
    for _ in range(rng.integers(3, 8) if still else rng.integers(2, 4)):
        rate, delay = rng.normal(size=2) * ([5e-5, 0.007] if still else [0.003, 0.005])
        vis += np.exp(2j * np.pi * (rate * t + rng.random())) * np.exp(2j * np.pi * delay * f) * level * rng.random()
    return (np.abs(vis) * mixed.smooth_bandpass(rng, channels)).astype(np.float32), np.zeros(vis.shape, bool)


def dropouts_scene(rng: np.random.Generator, times: int, channels: int) -> Scene:
    """The whole band loses most of its level, for up to half of the scene. Its noise may go too."""
    level, noise = between(rng, 15, 5000), white_noise(rng, times, channels)
    t, start = np.arange(times)[:, None], rng.uniform(0.2, 0.6) * times
    lost = (t >= start) & (t < start + rng.uniform(0.05, 0.5) * times)
    left = np.where(lost, between(rng, 1e-3, 0.3), 1)
    image = np.abs(level * left + noise * left ** rng.choice([0, 0.5, 1])) * mixed.smooth_bandpass(rng, channels)
    return image.astype(np.float32), np.repeat(lost, channels, 1)


def _noiseless(rng: np.random.Generator, times: int, channels: int) -> Scene:
    """A test pattern, or a model of the sky."""
    mask = rng.random((times, channels)) < rng.choice([0, 0.002])
    level = mixed.smooth_bandpass(rng, channels) if rng.random() < 0.3 else between(rng, 1e-3, 1e3)
    return level * (1 + mask * np.float32(between(rng, 0.5, 1000))), mask


def scene(rng: np.random.Generator, times: int, channels: int) -> Scene:
    """(time, frequency) amplitudes, and their mask."""
    usual = _blips if channels < LEAST else _lowered if rng.random() < 0.25 else _dips
    fault = _noiseless if rng.random() < 0.06 else usual
    image, mask = fault(rng, times, channels)
    return image.astype(np.float32), mask
