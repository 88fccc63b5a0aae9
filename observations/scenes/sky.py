"""Things in the sky that look like interference. Each is drawn as (time, frequency) heights over the noise."""

import numpy as np

from observations.scenes.interference import between
from observations.scenes.mixed import smooth_curve
from spikeflag_base.arrays import Doubles, Floats

DISPERSION_S = 4148.8e12  # the delay at 1 Hz, for a dispersion measure of 1 pc / cm**3


def bell(offsets: Doubles | Floats) -> Floats:
    """A Gaussian of unit height and width, cut off where subnormal numbers would make it slow."""
    return np.asarray(np.exp(np.float32(-0.5) * np.minimum(np.abs(offsets).astype(np.float32), 8) ** 2))


def pulses(rng: np.random.Generator, times: int, frequencies: Doubles, widest: float = 10) -> Floats:
    """A fast radio burst or a pulsar, which takes from a few rows to hundreds to sweep down the band."""
    delay = frequencies**-2.0 - frequencies.max() ** -2.0
    crossing = between(rng, 4, 3 * times + 6)
    delay *= crossing / max(delay.max(), 1e-30)
    smearing = np.abs(np.gradient(delay)) * rng.choice([0, 0.3]) if len(delay) > 1 else 0
    width = np.hypot(min(between(rng, 0.35, widest), crossing / 10), smearing)
    late = (
        np.arange(times)[:, None] - rng.uniform(-0.2 * crossing, max(times - crossing, 0.3 * times)) - delay
    ) / width
    if rng.random() < 0.25:
        period = between(rng, 25, 150) + 8 * np.max(width)
        late = ((late * width + period / 2) % period - period / 2) / width
    pulse = bell(late)
    if rng.random() < 0.3:  # scattering
        pulse = np.where(late > 0, np.exp(-np.clip(late / between(rng, 1, 4), 0, 30)), pulse).astype(np.float32)
    spectrum = np.exp(rng.choice([0, 0.2, 0.7]) * smooth_curve(rng, len(delay), between(rng, 0.03, 0.4) * len(delay)))
    if rng.random() < 0.2:
        spectrum *= bell((np.linspace(0, 1, len(delay)) - rng.random()) / rng.uniform(0.1, 0.4))
    height = between(rng, *[(1.5, 12), (1.5, 500), (100, 1e4)][rng.choice(3, p=[0.45, 0.35, 0.2])])
    return np.asarray(pulse * spectrum * np.float32(height), np.float32)


def _lanes(rng: np.random.Generator, times: int, down: Floats) -> Floats:
    """A burst of type II: lanes that swell and sink over hundreds of rows, with brief spikes called herringbones."""
    channels, t = len(down), np.arange(times, dtype=np.float32)[:, None]
    sun = np.zeros((times, channels), np.float32)
    for _ in range(rng.integers(1, 4)):
        width = max(between(rng, 0.015, 0.15), 2.5 / channels)
        wiggle = width * rng.uniform(0, 0.6) * smooth_curve(rng, times, between(rng, 10, 60))[:, None]
        away = (down - rng.uniform(0.15, 0.85) - (t - times / 2) / between(rng, 1500, 2e4) - wiggle) / width
        lane = bell(away) * bell((t - rng.uniform(0, times)) / between(rng, 40, 600)) * between(rng, 0.3, 1)
        spikes = np.abs(smooth_curve(rng, times, between(rng, 0.7, 3))) * smooth_curve(rng, times, 15).clip(0)
        sun += lane + lane.max(1, keepdims=True) * spikes[:, None] * between(rng, 0.03, 0.3) * bell(away / 1.5 + 0.5)
    for _ in range(3):
        lumps = np.outer(
            smooth_curve(rng, times, between(rng, 3, 30)), smooth_curve(rng, channels, between(rng, 2, 20))
        )
        sun *= np.exp(np.float32(rng.uniform(0.03, 0.22)) * lumps)
    return sun


def solar_bursts(rng: np.random.Generator, times: int, frequencies: Doubles) -> Floats:
    """Groups of quick bursts of type III, or the slow and lumpy lanes of type II. Both are smooth, and drift down."""
    channels, t = len(frequencies), np.arange(times, dtype=np.float32)[:, None]
    down = ((frequencies.max() - frequencies) / max(np.ptp(frequencies), 1)).astype(np.float32)
    centre, reach = rng.uniform(0.2, 0.9), rng.uniform(0.08, 0.4)
    sun = np.zeros((times, channels), np.float32)
    if rng.random() < 0.35:
        for _ in range(rng.integers(1, 8)):
            late = (t - rng.uniform(0, times) - rng.uniform(0, 40) * down**2) / (between(rng, 2, 14) * (0.7 + down))
            spectrum = bell((down - centre - rng.normal() * 0.08) / reach)
            sun += bell(np.where(late > 0, 0.6 * late, late)) * spectrum * between(rng, 0.15, 1)
    else:
        sun += _lanes(rng, times, down)
    ripple = np.exp(between(rng, 0.02, 0.25) * smooth_curve(rng, channels, between(rng, 1, 8)))
    flicker = np.exp(between(rng, 0.01, 0.15) * smooth_curve(rng, times, between(rng, 0.7, 4)))
    return np.asarray(sun * np.outer(flicker, ripple) * np.float32(between(rng, 4, 120)), np.float32)


def transit(rng: np.random.Generator, times: int, channels: int) -> Floats:
    """A source that passes through the beam, which is wider at one end of the band. Its peak is about 1."""
    along = np.linspace(1, rng.uniform(0.6, 1.6), channels, dtype=np.float32)
    beam = bell((np.arange(times)[:, None] - rng.uniform(0, times)) / (between(rng, 3.5, 50) * along ** rng.random()))
    spectrum = along ** rng.uniform(-1, 1) * np.exp(
        between(rng, 0.003, 0.08) * smooth_curve(rng, channels, between(rng, 5, 80))
    )
    return np.asarray(beam * spectrum, np.float32)


def line(rng: np.random.Generator, frequencies: Doubles, rest_hz: float) -> Floats:
    """The spectrum of a cloud or a maser: a few components within 300 km/s of a line."""
    speeds = (frequencies / rest_hz - 1) * 299_792.458
    channel = abs(speeds[-1] - speeds[0]) / max(len(speeds) - 1, 1) + 1e-3
    spectrum = np.zeros(len(frequencies), np.float32)
    for _ in range(rng.integers(1, 6)):
        width = max(between(rng, 1, 40), 0.35 * channel)
        spectrum += bell((speeds - np.clip(rng.normal() * 90, -250, 250)) / width) * between(rng, 0.1, 1)
    return spectrum * np.float32(between(rng, 1, 30 if rng.random() < 0.5 else 1e4))
