"""Scenes as telescopes see them: wide and crowded transmitters, dips, gain steps, few bits, and a sky to be kept."""

from typing import NamedTuple

import numpy as np

from observations.scenes import interference, mixed, sky
from observations.scenes.interference import between, span, switching
from observations.scenes.mixed import RAYLEIGH_DEVIATION, Scene, smooth_curve, white_noise
from spikeflag_base.arrays import Booleans, Bytes, Doubles, Floats

# A sample's label. `UNSCORED` ones could fairly go either way, and `SKY` is clean data that is worth more.
# `STRONG` is interference that does harm if even a little of it is missed.
CLEAN, FLAGGED, UNSCORED, SKY, STRONG = np.arange(5, dtype=np.uint8)
_STRONG = 8  # deviations
_LONG = 1024  # rows, in which slow wander can show
_LINES_HZ = (1420.406e6, 1420.406e6, 1665.402e6, 6668.519e6, 22235.08e6)
LEAST = 24  # rows and channels; a smaller scene is cut from one of this size


def is_flagged(labels: Bytes) -> Booleans:
    return np.asarray((labels == FLAGGED) | (labels == STRONG))


class Annotated(NamedTuple):
    image: Floats  # (time, frequency), with NaN where a sample is lost
    labels: Bytes
    frequencies: Doubles | None = None  # Hz
    integration: float | None = None  # seconds


class _Canvas:
    """A scene in the making. Its image is in deviations of the noise, before any bandpass."""

    def __init__(
        self, rng: np.random.Generator, times: int, channels: int, steady: bool, in_power: bool, timed: bool
    ) -> None:
        self.rng, self.times, self.channels, self.in_power = rng, times, channels, in_power
        kinds = interference.VARIED_KINDS if rng.random() < 0.85 else {}
        if timed:  # a tone that drifts by channels in a millisecond would be a sweep
            kinds = {kind: mean for kind, mean in kinds.items() if kind != interference.drift}
            kinds |= {interference.messages: 1.2, interference.packets: 0.5} if kinds else {}
        envelope = interference.draw(rng, kinds, times, channels)
        if not steady:
            self.image = (mixed.total_power if in_power else mixed.cross_correlation)(rng, envelope)
            self.image = self.image.astype(np.float32) / np.float32(1 if in_power else RAYLEIGH_DEVIATION)
        elif in_power:
            self.image = (
                white_noise(rng, times, channels) + np.float32(between(rng, 6, 500)) + np.float32(1.5) * envelope
            )
        else:
            source = between(rng, 5, 500) if rng.random() < 0.5 else 0
            self.image = np.hypot(white_noise(rng, times, channels) + source, white_noise(rng, times, channels))
            self.image = self._with(envelope * np.float32(2**0.5)) * np.float32(1 if source else 1.53)
        self.level = float(np.median(self.image[:: times // 12, :: channels // 12]))
        self.labels, self.strong = (envelope > 0).astype(np.uint8), envelope > _STRONG

    def _with(self, added: Floats) -> Floats:
        """The image with a signal whose power adds, or whose phase is random."""
        if self.in_power:
            return self.image + added
        turn = np.cos(self.rng.random(added.shape, np.float32) * np.float32(2 * np.pi))
        return np.sqrt(np.maximum(self.image**2 + added**2 + 2 * self.image * added * turn, 1e-12))

    def mark(self, where: Booleans, label: np.uint8) -> None:
        """Interference outranks doubt, and doubt outranks sky."""
        keep = (self.labels == FLAGGED) | ((self.labels == UNSCORED) & (label == SKY))
        self.labels[where & ~keep] = label

    def transmit(self, envelope: Floats, least: float = 2) -> None:
        rng, added = self.rng, envelope
        if rng.random() < 0.5:  # the signal is itself like noise
            noise = white_noise(rng, *envelope.shape)
            if self.in_power:
                added = envelope * (1 + noise * np.float32(min(between(rng, 1, 5) / self.level, 0.3)))
            else:
                added = envelope * np.hypot(noise, white_noise(rng, *envelope.shape)) * np.float32(0.8)
        self.image = self._with(added)
        self.mark(envelope > 0.4, UNSCORED)
        self.mark(envelope > least, FLAGGED)
        self.strong |= envelope > _STRONG

    def shine(self, heights: Floats) -> None:
        """The sky adds to the noise as it adds to the power."""
        self.image = self.image + heights
        if self.in_power and self.rng.random() < 0.6:
            ratio = 1 + np.maximum(heights, 0) / np.float32(self.level)
            self.image += np.sqrt(ratio**2 - 1) * white_noise(self.rng, self.times, self.channels)
        self.mark(np.broadcast_to(np.abs(heights) > 0.7, self.image.shape), SKY)


def _wide_band(canvas: _Canvas) -> None:
    rng = canvas.rng
    shape = interference.wide_band(rng, canvas.times, canvas.channels)
    height = between(rng, 3, 300) if rng.random() < 0.8 else between(rng, 300, 1e5)
    if shape[0].max() > 0.2 or rng.random() < 0.3:  # with no past, it must stand out from the bandpass
        height = max(height, canvas.level * (between(rng, 0.08, 5) if canvas.in_power else between(rng, 2, 10)))
        if shape[:, [0, -1]].max() > 0.3 or np.abs(np.diff(shape.max(0), 2)).max() < 0.01:  # one edge, or soft ones
            height = max(height, canvas.level * between(rng, 5, 20 if rng.random() < 0.5 else 100))
    canvas.transmit(shape * np.float32(height), max(3, 0.003 * height))


def _dip(canvas: _Canvas) -> None:
    """A carrier that lowers a bright source, a receiver that is briefly compressed, or a dropout."""
    rng, times, channels, style = canvas.rng, canvas.times, canvas.channels, canvas.rng.random()
    if style < 0.3:
        where = np.outer(switching(rng, times) > 0, span(rng, channels, between(rng, 1, 4.4)))
        depth = max(between(rng, 0.1, 0.9), 5 / canvas.level)
    elif style < 0.62:
        where = np.zeros((times, channels), np.float32)
        for _ in range(rng.integers(1, 5)):
            width = span(rng, channels, between(rng, 16, channels + 16)) if rng.random() < 0.6 else np.ones(channels)
            where += np.outer(span(rng, times, between(rng, 1, 5)), width)
        depth = between(rng, 1.5, 60) / canvas.level
    else:
        width = span(rng, channels, rng.uniform(0.2, 1) * channels) if rng.random() < 0.25 else np.ones(channels)
        where = np.outer(
            span(rng, times, between(rng, 1, min(50, times / 4)) if width.all() else between(rng, 1, 8)), width
        )
        where[: min(16, times // 2)] *= where[: min(16, times // 2)].any(1).sum() < 5
        depth = rng.uniform(0.7, 1.3)
    where = (where > 0) & (canvas.labels != FLAGGED) & (canvas.image > 0.5 * canvas.level)
    lowered = canvas.image[where] * np.float32(1 - min(depth, 1))
    canvas.image[where] = np.abs(lowered + min(depth * (2 - depth), 1) ** 0.5 * white_noise(rng, len(lowered))) + 1e-3
    canvas.mark(where, FLAGGED)
    canvas.strong |= where & (depth * canvas.level > _STRONG)


def _gain_step(canvas: _Canvas) -> None:
    rng = canvas.rng
    t, size = rng.integers(canvas.times), between(rng, 0.01, 0.85) * rng.choice([-1, 1])
    spread = 1 + rng.choice([0, 0, 0.05]) * smooth_curve(rng, canvas.channels, between(rng, 20, 200))
    lasts = round(between(rng, 12, 150)) if rng.random() < 0.3 else canvas.times
    canvas.image[t : t + lasts] *= np.exp(size * spread).astype(np.float32)
    after = np.arange(canvas.times)[:, None] - t + np.zeros(canvas.channels, int)
    canvas.mark((after >= lasts) & (after < lasts + 4), UNSCORED)
    canvas.mark((after >= lasts) & (after < lasts + 24), SKY)
    canvas.mark((after >= 0) & (after < (4 if canvas.level > 8 else 16)), UNSCORED)
    canvas.mark((after >= 0) & (after < 24), SKY)


def _wander(canvas: _Canvas) -> None:
    """Channels whose level drifts slowly. Nothing could tell at first, so the first rows are not scored."""
    rng, t = canvas.rng, np.arange(canvas.times)
    which = span(rng, canvas.channels, between(rng, 1, min(10, 1 + canvas.channels / 8)))
    drift = (
        np.sin(t / between(rng, 100, 900) + rng.uniform(0, 7))
        if rng.random() < 0.5
        else smooth_curve(rng, len(t), between(rng, 100, 700))
    )
    canvas.image += np.outer(drift * between(rng, 0.4, 1.6), which).astype(np.float32)
    canvas.mark(np.outer(t >= 0, which > 0), UNSCORED)
    canvas.mark(np.outer(t > 600, which > 0), FLAGGED)


def _quantised(canvas: _Canvas) -> Floats:
    """1 to 4 bits, with each channel's levels set about its mean, as pulsar backends do."""
    rng, levels = canvas.rng, 2 ** canvas.rng.choice([1, 1, 2, 2, 2, 3, 4])
    step = {2: 1, 4: 0.98, 8: 0.6, 16: 0.35}[levels] * rng.uniform(0.8, 1.3)
    offsets = white_noise(rng, canvas.channels) * np.float32(rng.choice([0, 0.05, 0.15])) + rng.normal() * 0.1
    if canvas.times >= _LONG:  # the levels of some channels creep, which does no harm
        for _ in range(rng.integers(1, 5)):
            creep = smooth_curve(rng, canvas.times, between(rng, 150, 900)) * np.float32(between(rng, 0.06, 0.22))
            offsets = offsets + np.outer(creep, span(rng, canvas.channels, between(rng, 1, 4.4)))
    return np.clip(np.floor((canvas.image - canvas.level + offsets) / step + levels / 2), 0, levels - 1).astype(
        np.float32
    )


def _band(rng: np.random.Generator, channels: int, top_hz: float, share: float) -> Doubles:
    return np.linspace(top_hz, top_hz * (1 - share), channels)[:: rng.choice([-1, 1])]


def with_slow_axes(rng: np.random.Generator, example: Annotated) -> Annotated:
    """An interferometer's frequencies and times, far from any known line, for a scene that has none."""
    if example.frequencies is not None:
        return example
    frequencies = _band(rng, example.image.shape[1], between(rng, 5e7, 1e9), rng.uniform(0.1, 0.7))
    return example._replace(frequencies=frequencies, integration=between(rng, 2, 20))


def _sweeps(canvas: _Canvas) -> tuple[Doubles | None, float | None]:
    """Pulses that sweep down are sky. Those that sweep up or not at all are not, and nor are any without axes."""
    rng, style = canvas.rng, canvas.rng.random()
    frequencies = _band(rng, canvas.channels, between(rng, 1e8, 5e9), rng.uniform(0.05, 0.6))
    if style < 0.75:
        for _ in range(rng.integers(1, 4)):
            canvas.shine(sky.pulses(rng, canvas.times, frequencies))
    if style > 0.7:
        canvas.transmit(sky.pulses(rng, canvas.times, frequencies[::-1], 1.5), 4)
    if rng.random() < 0.3:
        late = (np.arange(canvas.times) - rng.uniform(0, canvas.times)) / between(rng, 0.4, 1.6)
        canvas.transmit(np.outer(sky.bell(late), np.full(canvas.channels, between(rng, 3, 100), np.float32)))
    return (frequencies, between(rng, 5e-5, 0.02)) if style < 0.85 else (None, None)


def _line(canvas: _Canvas) -> Doubles:
    rng, rest = canvas.rng, canvas.rng.choice(_LINES_HZ)
    share = between(rng, 0.003, min(0.2, 0.001 * canvas.channels))
    frequencies = _band(rng, canvas.channels, rest * (1 + share * rng.uniform(0.2, 0.8)), share)
    near = np.abs(frequencies / rest - 1) < 1.4e-3 + share / canvas.channels
    from_the_start = np.logical_and.accumulate(canvas.labels == FLAGGED) & near
    spectrum = sky.line(rng, frequencies, rest)
    if rng.random() < 0.15:  # absorption
        spectrum = -spectrum * min(1, 0.7 * canvas.level / (spectrum.max() + 1e-6))
    canvas.shine(spectrum)
    for f in rng.choice(np.flatnonzero(near), rng.integers(0, 6)):
        t, envelope = rng.integers(canvas.times), np.zeros(canvas.image.shape, np.float32)
        envelope[t : t + round(between(rng, 1, 40)), f : f + rng.integers(1, 3)] = between(rng, 6, 200)
        canvas.transmit(envelope * (1 + np.abs(spectrum) / np.float32(canvas.level)))
    canvas.labels[from_the_start] = UNSCORED
    return frequencies


def annotated(rng: np.random.Generator, times: int, channels: int, theme: str | None = None) -> Annotated:
    theme = theme or rng.choice(
        ["wide", "sweeps", "sun", "line", "transit", "step", "dips"], p=[0.25, 0.25, 0.07, 0.09, 0.08, 0.08, 0.18]
    )
    theme = "wander" if times >= _LONG else theme
    few_bits = rng.random() < (0.3 if theme in ("sweeps", "wander") else 0.12 if theme in ("wide", "dips") else 0)
    in_power = few_bits or theme == "wander" or rng.random() < (0.9 if theme in ("sweeps", "sun") else 0.55)
    steady = few_bits or theme == "wander" or rng.random() < (0.7 if theme in ("sweeps", "sun", "dips") else 0.35)
    timed = theme in ("sweeps", "sun") or (theme != "line" and rng.random() < 0.35)
    canvas = _Canvas(rng, max(times, LEAST), max(channels, LEAST), steady, in_power, timed)
    frequencies, integration = None, None
    if theme == "sweeps":
        frequencies, integration = _sweeps(canvas)
    elif theme == "line":
        frequencies, integration = _line(canvas), between(rng, 0.1, 30)
    elif timed:
        frequencies = _band(rng, canvas.channels, between(rng, 5e7, 1.3e9), rng.uniform(0.05, 0.8))
        integration = between(rng, 0.05, 0.5) if theme == "sun" else between(rng, 1e-4, 10)
    if theme == "sun" and frequencies is not None:
        canvas.shine(sky.solar_bursts(rng, canvas.times, frequencies))
        integration = integration if rng.random() < 0.6 else None
    if theme == "transit":
        height = between(rng, 3, max(2 * canvas.level, 30))
        canvas.shine(sky.transit(rng, canvas.times, canvas.channels) * np.float32(height))
    if (theme == "dips" or rng.random() < 0.05) and canvas.level > 6:
        for _ in range(rng.integers(1, 4)):
            _dip(canvas)
    if channels >= LEAST and theme != "wander" and (theme == "wide" or rng.random() < 0.05):
        for _ in range(1 + (rng.random() < 0.2)):
            _wide_band(canvas)
    if few_bits and rng.random() < 0.6:  # a few bits hide much of a burst, so there is more to learn
        rows = sum(span(rng, canvas.times, between(rng, 1, 5)) for _ in range(1 + canvas.times // 100))
        canvas.transmit(np.outer(rows, np.full(canvas.channels, between(rng, 3, 100), np.float32)))
    if channels < LEAST:  # so few samples would seldom hold a blip
        blips = rng.random(canvas.image.shape) < between(rng, 0.002, 0.03)
        canvas.transmit(blips * np.float32(between(rng, 8, rng.choice([80, 1e5]))))
    if theme == "wander":
        for _ in range(rng.integers(1, 3)):
            _wander(canvas)
    if theme == "step":
        for _ in range(rng.integers(1, 4)):
            _gain_step(canvas)
    flagged = canvas.labels == FLAGGED  # what lies right beside interference is the hardest to keep
    canvas.mark(np.roll(flagged, 1, 1) | np.roll(flagged, -1, 1), SKY)
    canvas.labels[flagged & canvas.strong] = STRONG
    if few_bits:
        image = _quantised(canvas)
    elif theme == "sun" and rng.random() < 0.5:  # spectrometers for the Sun record whole numbers
        image = (
            np.round(
                (canvas.image + 6 * smooth_curve(rng, canvas.channels, between(rng, 2, 20))) / rng.uniform(0.7, 2.5)
            )
            + 100
        )
    elif rng.random() < (0.8 if theme == "wander" else 0.45):
        image = canvas.image * (mixed.smooth_bandpass(rng, canvas.channels) if rng.random() < 0.5 else 1)
    else:
        image = mixed.recorded(rng, canvas.image)
    t, f = rng.integers(canvas.times - times + 1), rng.integers(canvas.channels - channels + 1)
    part = slice(t, t + times), slice(f, f + channels)
    image = np.ascontiguousarray(image[part], np.float32)
    return Annotated(image, canvas.labels[part], None if frequencies is None else frequencies[part[1]], integration)


def scene(rng: np.random.Generator, times: int, channels: int, theme: str | None = None) -> Scene:
    """(time, frequency) amplitudes, and the mask of interference and lost samples."""
    image, labels, _, _ = annotated(rng, times, channels, theme)
    return image, is_flagged(labels) | np.isnan(image)


def plain_scene(rng: np.random.Generator, times: int, channels: int) -> Scene:
    """A sound interferometer on a field of weak sources, where interference near the noise can be found."""
    kinds = interference.TRAINING_KINDS if rng.random() < 0.7 else interference.VARIED_KINDS
    envelope = interference.draw(rng, kinds, times, channels)
    vis = (white_noise(rng, times, channels) + np.complex64(1j) * white_noise(rng, times, channels)) * np.float32(
        0.5**0.5
    )
    for _ in range(rng.integers(0, 5)):
        rate, delay = rng.normal(size=2) * [between(rng, 1e-3, 6e-3), between(rng, 2e-3, 1e-2)]
        along = np.exp(2j * np.pi * (rate * np.arange(times) + rng.random())) * between(rng, 0.05, 15)
        vis += np.outer(
            along.astype(np.complex64), np.exp(2j * np.pi * delay * np.arange(channels)).astype(np.complex64)
        )
    mask = envelope > 0
    vis[mask] += envelope[mask] * np.exp(2j * np.pi * rng.random(np.count_nonzero(mask)))
    ends = np.abs(np.linspace(-1, 1, channels)) ** between(rng, 2, 30)  # a filter's skirts, or a correction for them
    ends = np.exp(ends * np.repeat(rng.normal(size=2), -(-channels // 2))[:channels] * rng.choice([0, 1.0]))
    return (np.abs(vis) * ends * mixed.smooth_bandpass(rng, channels)).astype(np.float32), mask
