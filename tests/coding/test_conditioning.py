"""Each kernel of the conditioning against its plain NumPy stage, from the states that real streams reach."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coding.bands import Bands
from coding.conditioning import (
    faint,
    gain,
    past,
    saturation,
    scores,
    spectrum,
    state,
    sweeps,
    tracker,
    wander,
    wide_bands,
)
from coding.conditioning.axes import Axes, known_lines
from coding.conditioning.reference import faint as plain_faint
from coding.conditioning.reference import gain as plain_gain
from coding.conditioning.reference import past as plain_past
from coding.conditioning.reference import saturation as plain_saturation
from coding.conditioning.reference import scores as plain_scores
from coding.conditioning.reference import spectrum as plain_spectrum
from coding.conditioning.reference import sweeps as plain_sweeps
from coding.conditioning.reference import tracker as plain_tracker
from coding.conditioning.reference import wander as plain_wander
from coding.conditioning.reference import wide_bands as plain_wide_bands
from coding.conditioning.reference.channels import Channels
from coding.conditioning.state import HALO, SCORES
from coding.conditioning.tuning import STAGES, Tuning
from coding.wires import spikes_of, wires_of
from observations.scenes import annotated
from spikeflag_base.lanes import aligned_zeros, whole_vectors

CODING = Bands()
P, RECORD = CODING.tuning, CODING.tuning.record()[0]
WIDTHS = [1, 2, 5, 17, 40, 64, 150, 203, 400]
ROWS = {name: row for name, row in vars(state).items() if isinstance(row, np.int64) and name != "ONE"}
NAMES = {int(row): name for name, row in ROWS.items()}


def stream(index, times=48):
    scene = annotated("varied", "validation", 5, index, times, WIDTHS[index % len(WIDTHS)])
    hydrogen = 1418e6 + 1e5 * np.arange(scene.image.shape[1])
    return scene.image, Axes(hydrogen if index % 4 == 3 else scene.frequencies, scene.integration)


def padded(rows):
    out = aligned_zeros(len(rows), whole_vectors(rows.shape[1]))
    out[:] = np.nan
    out[:, : rows.shape[1]] = rows
    return out


class Lockstep:
    """Runs a kernel and its stage on equal states. A comparison with a threshold may fall either way in rounding."""

    def __init__(self):
        self.seen, self.differ = {}, {}

    def check(self, name, found, wanted, slack=0.0):
        with np.errstate(invalid="ignore"):
            same = np.isclose(found, wanted, 2e-3, 0, True) | (np.abs(found - wanted) <= slack)
        self.seen[name] = self.seen.get(name, 0) + np.count_nonzero(wanted)
        self.differ[name] = self.differ.get(name, 0) + np.count_nonzero(~same)

    def run(self, s, n, kernel, stage, *rest):
        copy, before = s.copy(), s.copy()
        wanted, found = stage(Channels(copy, n)), kernel(s, *rest)
        for name, values in wanted.items() if isinstance(wanted, dict) else ():
            copy[SCORES.index(name), HALO : HALO + n] = values
        noise = np.nan_to_num(1 / np.maximum(s[state.PER_NOISE, HALO : HALO + n], 1e-30))
        rounding = 1e-6 * np.abs(s[state.LEVEL, HALO : HALO + n]) / noise + 1e-4
        inside = slice(HALO, HALO + n)
        touched = ((s[:, inside] != before[:, inside]) | (copy[:, inside] != before[:, inside])).any(1)
        for row in set(np.flatnonzero(touched)) - set(state.SCRATCH):
            name = SCORES[row] if row < len(SCORES) else NAMES[max(known for known in NAMES if known <= row)]
            unit = noise if name in IN_DATA_UNITS else 0 if name.startswith("PER_") else 10
            self.check(
                f"{kernel.__name__}: {name}", s[row, HALO : HALO + n], copy[row, HALO : HALO + n], unit * rounding
            )
        return found, wanted

    def assert_equal(self, *moved):
        assert not {name: count for name, count in self.differ.items() if count > 0.002 * self.seen[name]}
        assert not [name for name in moved if not self.seen[name]]


IN_DATA_UNITS = {
    "LEVEL", "SLOPE", "NOISE", "FIT", "ROUGHNESS", "BACKGROUND", "BACKGROUND_ERROR", "TO_BACKGROUND", "TO_NEIGHBOURS",
    "TO_BASELINE", "RAISED", "RAISED_SPREAD", "DEVIATION", "NOISE_FLOOR", "SAMPLE", "BLOCK_SUM", "LONG_LEVEL",
    "BAND_BASE", "PREVIOUS", "QUANTUM", "CONTINUUM", "TOP", "MOVED", "COMMON_SLOPE", "EARLIER",
}  # fmt: skip


def refresh(both, s, n, t, lone):
    quantised = both.run(s, n, spectrum.quantisation, plain_spectrum.quantisation, n, True)[0]
    both.run(s, n, spectrum.bridge_gaps, plain_spectrum.bridge_gaps, n)
    both.run(s, n, spectrum.continuum, plain_spectrum.continuum, n)
    both.run(s, n, spectrum.neighbour_fit, lambda c: plain_spectrum.neighbour_fit(c, lone), n, lone)
    both.run(s, n, spectrum.deviations, lambda c: plain_spectrum.deviations(c, True, P), n, True, quantised, RECORD)
    for name in "odd_channels", "curvature", "raised_bands", "tracker_gains":
        both.run(s, n, getattr(spectrum, name), lambda c, name=name: getattr(plain_spectrum, name)(c, P), n, RECORD)
    both.run(s, n, spectrum.settle, plain_spectrum.settle, n)
    both.run(s, n, past.follow, lambda c: plain_past.follow(c, P), n, RECORD)
    both.run(s, n, wide_bands.find, lambda c: plain_wide_bands.find(c, P), n, wide_bands.new_cells(), True, RECORD)
    both.run(s, n, wide_bands.score, lambda c: plain_wide_bands.score(c, t), n, t)
    both.run(s, n, saturation.find_top, plain_saturation.find_top, n, True)
    both.run(s, n, saturation.score, lambda c: plain_saturation.score(c, t), n, t)
    both.run(s, n, faint.follow, lambda c: plain_faint.follow(c, t, P), n, t, RECORD)
    both.run(s, n, wander.follow, lambda c: plain_wander.follow(c, 8 * t + 128), n, 8 * t + 128)
    return quantised


def observe(both, s, x, row, t, quantised, freedom):
    n = len(x)
    both.run(s, n, tracker.measure, lambda c: plain_tracker.measure(c, x, t, P), row, n, t, quantised, RECORD)
    both.run(s, n, tracker.shared_residual, lambda c: plain_tracker.shared_residual(c, t, P), n, t, RECORD)
    stage = plain_tracker.level_shifts
    both.run(s, n, tracker.level_shifts, lambda c: stage(c, x, t, freedom, P), row, n, t, freedom, RECORD)
    both.run(s, n, tracker.move_level, lambda c: plain_tracker.move_level(c, x, t, P), row, n, t, RECORD)
    stage = plain_tracker.learn_noise
    both.run(s, n, tracker.learn_noise, lambda c: stage(c, x, t, freedom, P), row, n, t, freedom, RECORD)
    both.run(s, n, scores.score, lambda c: plain_scores.score(c, t - 4, P), n, t + state.RING - 4, RECORD)
    both.run(s, n, past.score_part, lambda c: plain_past.score(c, t - 4), 0, n, t + state.RING - 4, s, HALO)


def started(image, axes):
    n = image.shape[1]
    s = state.new_state(n, 1)[0]
    if axes.frequencies is not None:
        s[state.KNOWN_LINE, HALO : HALO + n] = known_lines(axes.frequencies)
    return s, n, padded(image), aligned_zeros(16, 16)


def test_the_tracker_spectrum_and_scores_equal_their_stages():
    both = Lockstep()
    for index in range(27):
        image, axes = stream(index)
        if falls := index == 5:  # so that levels surely shift
            image[20:, :30] -= 30 * np.nanstd(image[:, :30], 0)
        s, n, rows, work = started(image, axes)
        both.run(s, n, tracker.begin, lambda c: plain_tracker.begin(c, image[:16], P), rows, 16, n, work, RECORD)  # noqa: B023
        for t, (x, row) in enumerate(zip(image, rows, strict=True)):
            if t % 8 == 0:
                quantised = refresh(both, s, n, t, index % 7 == 0)
            if t % 8 == 7 or falls:
                observe(both, s, x, row, t, quantised, np.float32(t != 15))
            else:
                tracker.observe(s, row, n, t, quantised, np.float32(1), RECORD)
                scores.score(s, n, t + state.RING - 4, RECORD)
    both.assert_equal(
        "find: band_height",
        "continuum: line",
        "level_shifts: SHIFTS",
        "follow: LONG_LEVEL",
        "follow: faint",
        "follow: rise",
        "score_part: past_mean",
    )


@pytest.mark.parametrize("channels", [30, 100, 150, 700])
def test_the_common_mode_equals_its_stage(channels):
    rng, t = np.random.default_rng(channels), np.arange(120)[:, None]
    gains = (1 + 0.2 * (t >= 20)) * (1 + 0.5 * np.exp(-(((t - 60) / 6) ** 2))) * (1 + 3 * (abs(t - 40) < 2))
    gains /= 1 + 0.2 * (t >= 108)
    image = np.float32(
        gains * np.linspace(1, 2, channels) * (50 + rng.normal(size=(120, channels)) * (1 + 3 * (abs(t - 92) < 12)))
    )
    image[rng.random(image.shape) < 0.1] = np.nan
    both, (s, n, rows, work), (regions, band) = Lockstep(), started(image, Axes()), gain.new_regions(channels)
    tracker.begin(s, rows, 16, n, work, RECORD)
    for t, (x, row) in enumerate(zip(image, rows, strict=True)):
        twins = regions.copy().view(np.recarray), band.copy().view(np.recarray)[0]
        if t % 8 == 0:
            if t:
                stage = lambda c: plain_gain.follow_noise(c, t, len(regions), twins[1])  # noqa: B023, E731
                both.run(s, n, gain.follow_noise, stage, n, t, regions, band)
            spectrum.refresh(s, n, True, False, False, False, RECORD)
            s[state.BAND_SHARPNESS, HALO + n // 5 : HALO + n // 3] = 20 * (t >= 56)
        stage = lambda c: plain_gain.follow(c, x, t, *twins, P)  # noqa: B023, E731
        sudden, wanted = both.run(s, n, gain.follow, stage, row, n, t, regions, band, RECORD)
        assert sudden == wanted
        for name in gain.BAND.names:
            both.check(name, band[0][name], twins[1][name], 1e-3)
        for name in "pace", "jitter":
            both.check(name, regions[name], twins[0][name], 1e-3)
        tracker.observe(s, row, n, t, False, np.float32(not sudden), RECORD)
    both.assert_equal("step", "common", "pace", "boost")


@pytest.mark.parametrize(("channels", "step_hz", "seconds"), [(64, -1e6, 1e-3), (128, 1e6, 1e-3), (256, -1e5, 0.5)])
def test_sweeps_equal_their_stage(channels, step_hz, seconds):
    rng, (t, f) = np.random.default_rng(0), np.ogrid[:100, :channels]
    z = np.float32(rng.normal(size=(100, channels)) + 5 * (abs(t - f / 3) < 1) + 3 * (abs(t - f) < 3))
    own_mean, order = np.float32(rng.normal(size=z.shape)), slice(None, None, -1 if step_hz > 0 else 1)
    s, pyramid = state.new_state(channels, 1)[0], sweeps.new_pyramid(channels, Axes(1.4e9 + step_hz * f[0], seconds))
    c, found = Channels(s, channels), []
    for t in range(len(z)):
        c.z[t % state.RING], c.own_mean = z[t, order], own_mean[t, order]
        sweeps.follow(s, channels, t, pyramid, np.float32(0.9))
        found.append(c.sweep[order].copy())
    wanted = plain_sweeps.follow(z, own_mean, list(pyramid.finest), 0.9)
    assert wanted.max() > 0.3 and np.allclose(found, wanted, atol=1e-4)


@given(st.integers(0, 999), st.integers(1, 40))
def test_spikes_are_the_bands_of_the_scores(index, times):
    image, axes = stream(index, times)
    image[0, 0] = 1
    conditioned = CODING.codec(image.shape[1], None, axes).conditioned(image)
    wanted = spikes_of(dict(zip(SCORES, conditioned.swapaxes(0, 1), strict=True)), CODING.edges)
    assert np.array_equal(wires_of(CODING.codec(image.shape[1], None, axes).push(image, True), CODING.wires), wanted)


def test_the_settings_of_version_1_keep_their_meaning():
    coding = Bands.model_validate(
        {"tuning": {"sway_rate": 0.5, "busy": 9.0}, "edges": {"smoulder": [4.0], "kink": [-8.0]}}
    )
    assert coding.edges == {"variance_cusum": [4.0], "curvature": [-8.0]} and coding.wires == 64
    assert coding.tuning.red_noise_rate == 0.5 and not any(getattr(coding.tuning, name) for name in STAGES)
    assert Bands.model_validate(coding.model_dump()) == coding and all(getattr(Tuning(), name) for name in STAGES)


def test_known_lines_reach_a_few_hundred_km_s_and_a_coarse_channel():
    assert known_lines(np.array([1417.0, 1417.01, 1419.0, 1419.01, 1421.9, 1421.91]) * 1e6).tolist() == [
        0,
        0,
        1,
        1,
        1,
        1,
    ]
    assert known_lines(np.arange(1390e6, 1460e6, 25e6)).tolist() == [False, True, False]
