"""Weak interference of no particular shape, on backgrounds that drift or whose noise is far from white."""

import numpy as np

from observations.scenes import interference, mixed
from observations.scenes.interference import Envelope, between, switching
from observations.scenes.mixed import RAYLEIGH_DEVIATION, Image, Scene, smooth_curve, smooth_surface, white_noise


def cloud(rng: np.random.Generator, times: int, channels: int) -> Envelope:
    """The peaks of a smooth random field, with cliffs or with slopes."""
    slow, wide = between(rng, 1.5, 20), between(rng, 1, 12)
    t, f = np.ogrid[:times, :channels]
    field = smooth_surface(rng, times, channels, slow, wide)
    away = ((t - rng.uniform(0, times)) / slow) ** 2 + ((f - rng.uniform(0, channels)) / wide) ** 2
    field = field + rng.uniform(0.5, 2) - away / between(rng, 1, 8)
    height = between(rng, 1.2, 60)
    return np.asarray(height * (field > 0) if rng.random() < 0.5 else height ** field.clip(-1, 1.5), np.float32)


def scribble(rng: np.random.Generator, times: int, channels: int) -> Envelope:
    """A tone that keeps a speed for a while, and then takes another. It is smeared over what it crosses in a row."""
    lengths = rng.exponential(between(rng, 3, 80), times) + 1
    speeds = rng.normal(size=times + 1) * between(rng, 0.2, 8)
    speed = speeds[np.searchsorted(np.cumsum(lengths), np.arange(times))][:, None]
    centre = (rng.uniform(0, channels) + np.cumsum(speed, 0)) % channels
    trail = np.abs(np.arange(channels) - centre) <= np.maximum(rng.uniform(1, 3), np.abs(speed)) / 2
    return np.asarray(trail * switching(rng, times)[:, None] * between(rng, 1.5, 12), np.float32)


def chatter(rng: np.random.Generator, times: int, channels: int) -> Envelope:
    """Many brief packets of one size and strength, anywhere in a stretch of the band."""
    rows, width, stretch = round(between(rng, 0.7, 3)), round(between(rng, 2, 12)), round(between(rng, 16, 160))
    first, envelope = rng.integers(channels), np.zeros((times, channels), np.float32)
    for _ in range(rng.poisson(between(rng, 0.01, 0.12) * times * stretch / (rows * width))):
        t, f = rng.integers(times), first + rng.integers(stretch)
        envelope[t : t + rows, f : f + width] = 1
    return envelope * np.float32(between(rng, 1.8, 8))


_KINDS = {kind: mean * 0.3 for kind, mean in interference.VARIED_KINDS.items()}
_KINDS |= {cloud: 2.0, scribble: 1.2, chatter: 0.5}


def _spectrometer(rng: np.random.Generator, times: int, channels: int) -> Image:
    """Power whose channels each wander about their level, over a continuum that ripples and drifts."""
    own, kept = white_noise(rng, times, channels), np.float32(1 - 1 / between(rng, 1.5, 60))
    for t in range(1, times):
        own[t] = kept * own[t - 1] + np.sqrt(1 - kept**2) * own[t]
    power = white_noise(rng, times, channels) + own * np.float32(between(rng, 0.1, 1.5))
    power += between(rng, 0.1, 20) * smooth_surface(rng, times, channels, between(rng, 20, 200), between(rng, 15, 300))
    power += between(rng, 0.1, 10) * smooth_curve(rng, channels, between(rng, 1, 30))
    return power + np.float32(between(rng, 80, 1000))


def scene(rng: np.random.Generator, times: int, channels: int) -> Scene:
    """(time, frequency) amplitudes, and the mask of interference and lost samples."""
    envelope, style = interference.draw(rng, _KINDS, times, channels), rng.random()
    if rng.random() < 0.4:  # all near the noise
        envelope = np.minimum(envelope, np.float32(between(rng, 1.5, 5)))
    if style < 0.4:
        image = _spectrometer(rng, times, channels) + np.float32(1.5) * envelope
        if rng.random() < 0.4:  # in whole numbers
            return np.round(image / np.float32(rng.uniform(0.7, 2.5))), envelope > 0
    elif style < 0.55:  # in phase with the sky
        image = mixed.cross_correlation(rng, 0 * envelope) + np.float32(2 * RAYLEIGH_DEVIATION) * envelope
    else:
        image = (mixed.total_power if style < 0.75 else mixed.cross_correlation)(rng, envelope)
    image = mixed.recorded(rng, image) if rng.random() < 0.6 else image * mixed.smooth_bandpass(rng, channels)
    return image.astype(np.float32), (envelope > 0) | np.isnan(image)
