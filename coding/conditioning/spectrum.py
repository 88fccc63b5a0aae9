"""Conditioning across frequency: each channel's level and noise are judged against its neighbours'.

A channel keeps its own level as background only while that lies within the spectrum's local roughness. Otherwise its
neighbours speak for it, so that a carrier that never switches off still stands out.
"""

import numpy as np

from coding.conditioning import state as at
from coding.conditioning.state import FEW_LEVELS, HALO, ONE, RING
from coding.conditioning.tuning import Tuning
from coding.conditioning.windows import median9, mirror, nine, running_median, sum4
from spikeflag_base.arrays import Floats
from spikeflag_base.kernels import kernel
from spikeflag_base.lanes import LANES, bits, clip, load, magnitude, maximum, minimum, store, where

_WORK, _MEDIAN, _NEAR_NOISE = at.SCRATCH[:3]


@kernel
def _broad_stride(n: int) -> np.int64:
    return ONE * (8 if n >= 192 else 4 if n >= 48 else 1)


@kernel
def _bridge(s: Floats, row: int, n: int) -> None:
    """Give channels that have had no data a line between those that have, flat at the band's edges."""
    last = -1
    for f in range(HALO, HALO + n):
        if s[at.N_SAMPLES, f] > 0:
            for gap in range(max(last + 1, HALO), f):
                share = np.float32((f - gap) / (f - last)) if last >= 0 else np.float32(0)
                s[row, gap] = s[row, f] + share * (s[row, max(last, HALO)] - s[row, f])
            last = f
    if last >= 0:
        for gap in range(last + 1, HALO + n):
            s[row, gap] = s[row, last]


@kernel
def _fit(s: Floats, n: int, row: int, stride: int) -> None:
    """Write a robust local line through `row` to `FIT`, and the scatter about that line to `ROUGHNESS`."""
    mirror(s, row, n, 5 * stride)
    for f in range(HALO, HALO + n, LANES):
        store(s, (_WORK, f), load(s, (row, f + stride)) - load(s, (row, f)))
    running_median(s, n, _WORK, stride, _MEDIAN)
    for f in range(HALO, HALO + n, LANES):
        x, tilt = nine(s, row, f, stride), load(s, (_MEDIAN, f))
        x = (
            x[0] + tilt * 4, x[1] + tilt * 3, x[2] + tilt * 2, x[3] + tilt, x[4],
            x[5] - tilt, x[6] - tilt * 2, x[7] - tilt * 3, x[8] - tilt * 4,
        )  # fmt: skip
        m = median9(x)
        store(s, (at.FIT, f), m)
        x = (
            magnitude(x[0] - m), magnitude(x[1] - m), magnitude(x[2] - m), magnitude(x[3] - m), magnitude(x[4] - m),
            magnitude(x[5] - m), magnitude(x[6] - m), magnitude(x[7] - m), magnitude(x[8] - m),
        )  # fmt: skip
        store(s, (_MEDIAN, f), median9(x))
    mirror(s, _MEDIAN, n, 6 * stride)
    for f in range(HALO, HALO + n, LANES):
        store(s, (at.ROUGHNESS, f), (sum4(s, _MEDIAN, f - 6 * stride, 4 * stride) + load(s, (_MEDIAN, f))) * 0.2)
    for k in range(min(2 * stride, n)):  # a slope folds over at the band's edges, so the line is less sure there
        for f, inward in (HALO + k, min(k + 2 * stride, n - 1)), (HALO + n - 1 - k, max(n - 1 - k - 2 * stride, 0)):
            s[at.ROUGHNESS, f] = max(
                s[at.ROUGHNESS, f], np.float32(0.25) * abs(s[at.FIT, f] - s[at.FIT, HALO + inward])
            )


@kernel
def curvature(s: Floats, n: int, p: Tuning) -> None:
    """Second differences, less their running median, show a faint steady line even on a steep and curved spectrum."""
    for f in range(HALO, HALO + n, LANES):
        sides = load(s, (at.LEVEL, f - 1)) + load(s, (at.LEVEL, f + 1))
        store(s, (_WORK, f), load(s, (at.LEVEL, f)) * 2 - sides)
    s[_WORK, HALO], s[_WORK, HALO + n - 1] = s[_WORK, HALO + min(1, n - 1)], s[_WORK, HALO + max(n - 2, 0)]
    running_median(s, n, _WORK, ONE, _MEDIAN)
    for f in range(HALO, HALO + n, LANES):
        store(s, (at.CURVATURE, f), load(s, (_WORK, f)) - load(s, (_MEDIAN, f)))
        store(s, (_WORK, f), magnitude(load(s, (at.CURVATURE, f))))
    running_median(s, n, _WORK, 3 * ONE, _MEDIAN)
    mirror(s, _MEDIAN, n, 2 * ONE)
    for f in range(HALO, HALO + n, LANES):
        usual = sum4(s, _MEDIAN, f - 2, ONE) * 0.25 + load(s, (at.DEVIATION, f)) * p.kink_noise
        store(s, (at.CURVATURE, f), where(load(s, (at.LINE, f)) > 0, 0.0, load(s, (at.CURVATURE, f)) / usual))


@kernel
def quantisation(s: Floats, n: int, begun: bool) -> bool:
    """Count the samples that repeat, and return whether any part of the band is coarsely quantised."""
    for f in range(HALO, HALO + n * begun, LANES):
        repeats = known = load(s, (at.REPEATS, f)) * 0
        for slot in range(0, RING, 2):
            jump = load(s, (at.JUMP + slot, f))
            repeats, known = repeats + where(jump == 0, 1.0, 0.0), known + where(jump < np.inf, 1.0, 0.0)
        share = load(s, (at.REPEATS, f))
        share += (repeats - share * known) * 0.04
        store(s, (at.REPEATS, f), where(share > 1e-3, share, 0.0))
    running_median(s, n, at.REPEATS, 2 * ONE, at.QUANTISED)
    coarse = False
    for f in range(HALO, HALO + n, LANES):
        inside = load(s, (at.CHANNEL, f)) < n
        coarse |= bits(inside & (load(s, (at.QUANTISED, f)) > FEW_LEVELS)) != 0
    return coarse


@kernel
def deviations(s: Floats, n: int, broad: bool, quantised: bool, p: Tuning) -> None:
    """The noise that each channel is scored in: near its neighbours', and no less than its data's precision."""
    running_median(s, n, at.NOISE, ONE, _NEAR_NOISE)
    if broad:
        running_median(s, n, _NEAR_NOISE, _broad_stride(n), at.NOISE_FLOOR)
    mirror(s, _NEAR_NOISE, n, 8 * ONE)
    if quantised:
        running_median(s, n, at.QUANTUM, ONE, _MEDIAN)
    for f in range(HALO, HALO + n, LANES):
        near, size = load(s, (_NEAR_NOISE, f)), magnitude(load(s, (at.FIT, f)))
        around = clip((sum4(s, _NEAR_NOISE, f - 8, 5 * ONE) + near) * 0.2, near * 0.75, near * 1.25)
        quantum = minimum(load(s, (at.QUANTUM, f)), size * 0.0625)
        if quantised:
            usual = load(s, (_MEDIAN, f))
            quantum = where((usual < np.inf) & (load(s, (at.QUANTISED, f)) > FEW_LEVELS), usual, quantum)
        floor = maximum(quantum * p.step_noise, maximum(size * 2.0**-20, 1e-36))
        own, wide = load(s, (at.NOISE, f)), maximum(load(s, (at.NOISE_FLOOR, f)), floor)
        noise = clip(clip(own * p.own_noise_share, around, around * p.own_noise_cap), floor, wide * p.floor_cap)
        if quantised:  # the mean size of a residual overstates the deviation of two levels by a quarter
            noise = where(load(s, (at.QUANTISED, f)) > 0.42, maximum(noise * 0.8, floor), noise)
        # A bright spectral line brings noise of its own, in proportion to its level at most.
        brightening = where(load(s, (at.LINE, f)) > 0, load(s, (at.LEVEL, f)) / load(s, (at.CONTINUUM, f)), 1.0)
        brightening = clip(brightening, 1.0, 1e6)
        noise = where(brightening > 1, clip(own * 1.1, noise, noise * brightening), noise)
        store(s, (at.NOISE, f), minimum(own, wide * p.kept_noise_cap * brightening))
        store(s, (at.NOISY, f), own / maximum(minimum(around, wide * 1.15) * brightening, floor) - 1)
        store(s, (at.NOISE_RATIO, f), where(brightening > 1.2, 1.0, maximum(noise / maximum(around, floor), 1.0)))
        store(s, (at.DEVIATION, f), noise)


@kernel
def odd_channels(s: Floats, n: int, p: Tuning) -> None:
    """A channel that stands out from the line through its neighbours takes that line as its background."""
    for f in range(HALO, HALO + n, LANES):
        level, line, noise = load(s, (at.LEVEL, f)), load(s, (at.FIT, f)), load(s, (at.DEVIATION, f))
        line = where(load(s, (at.LINE, f)) > 0, level, line)
        allowance = p.rough_allowance + p.rough_allowance_early / (load(s, (at.N_SAMPLES, f)) + 1)
        rough = maximum(load(s, (at.ROUGHNESS, f)) - noise * allowance, 0.0)
        odd = (magnitude(level - line) > rough * p.odd) & (line - level < noise * p.dip)
        store(s, (at.BACKGROUND, f), where(odd, line, level))
        store(s, (at.BACKGROUND_ERROR, f), where(odd, rough * p.odd_spread, 0.0))
        store(s, (at.TO_NEIGHBOURS, f), line - level)
        depth = (line - level) / (noise + rough * 3)
        store(s, (at.DEPTH, f), depth)
        store(s, (at.DEPTH_SHARE, f), where(depth > 2, (line - level) / magnitude(line), 0.0))


@kernel
def raised_bands(s: Floats, n: int, p: Tuning) -> None:
    """Likewise for a band of tens of channels, against the smooth spectrum."""
    _fit(s, n, at.BACKGROUND, _broad_stride(n))
    for f in range(HALO, HALO + n, LANES):
        rough, noise, smooth = load(s, (at.ROUGHNESS, f)), load(s, (at.DEVIATION, f)), load(s, (at.FIT, f))
        smooth = where(load(s, (at.LINE, f)) > 0, load(s, (at.BACKGROUND, f)), smooth)
        excess = load(s, (at.BACKGROUND, f)) - smooth
        raised = excess > rough * p.raised_roughness + noise * p.raised_noise
        store(s, (at.RAISED, f), where(raised, smooth, np.inf))
        store(s, (at.PROMINENCE, f), where(raised, excess / (rough + noise * 0.2), 0.0))
        elevation = (load(s, (at.LEVEL, f)) - smooth) / (rough + noise * 0.05)
        store(s, (at.ELEVATION, f), where(load(s, (at.LINE, f)) > 0, 0.0, elevation))
        store(s, (at.BRIGHTNESS, f), magnitude(smooth) / noise)
        store(s, (at.RAISED_SPREAD, f), rough * p.raised_spread)
        store(s, (at.TO_BASELINE, f), smooth - load(s, (at.LEVEL, f)))
        store(s, (at.PER_BASELINE, f), 1 / maximum(noise, rough * 3))


@kernel
def tracker_gains(s: Floats, n: int, p: Tuning) -> None:
    """The tracker follows faster, and sums count for less, where residuals are not white."""
    running_median(s, n, at.RED_NOISE, 2 * ONE, _WORK)
    running_median(s, n, at.SHARED_NOISE, _broad_stride(n), _MEDIAN)
    for f in range(HALO, HALO + n, LANES):
        red = maximum(load(s, (_WORK, f)) * p.red_noise_allowance, 1.0)
        shared = maximum(load(s, (_MEDIAN, f)) * p.shared_noise_allowance, 1.0)
        store(s, (at.REDNESS, f), red)
        store(s, (at.WAVINESS, f), shared)
        store(s, (at.PER_RED_NOISE, f), 1 / red)
        store(s, (at.PER_SHARED_NOISE, f), 1 / shared)
        store(s, (at.OWN_GAIN, f), minimum(p.own_gain + p.own_gain_growth * (red - 1), 0.5))
        store(s, (at.SHARED_GAIN, f), minimum(p.shared_gain + p.shared_gain_growth * (shared - 1), p.shared_gain_cap))


@kernel
def continuum(s: Floats, n: int) -> None:
    """For each stretch where a spectral line may lie, the least size of a level in it."""
    start, least = -1, np.float32(np.inf)
    for f in range(HALO, HALO + n + 1):
        if f < HALO + n and s[at.KNOWN_LINE, f] > 0:
            start, least = f if start < 0 else start, min(least, abs(s[at.LEVEL, f]))
        elif start >= 0:
            for channel in range(start, f):
                s[at.CONTINUUM, channel], s[at.LINE, channel] = max(least, np.float32(1e-36)), 1
            start, least = -1, np.float32(np.inf)


@kernel
def bridge_gaps(s: Floats, n: int) -> None:
    lost = 0
    for f in range(n):
        lost += s[at.N_SAMPLES, np.uint64(HALO + f)] == 0
    if lost:
        _bridge(s, at.LEVEL, n)
        _bridge(s, at.NOISE, n)


@kernel
def neighbour_fit(s: Floats, n: int, lone: bool) -> None:
    """`lone` is for a stream too short to show its noise along time: the scatter along frequency stands in."""
    _fit(s, n, at.LEVEL, ONE)
    if lone:
        for f in range(HALO, HALO + n, LANES):
            store(s, (at.NOISE, f), maximum(load(s, (at.NOISE, f)), load(s, (at.ROUGHNESS, f)) * 2.2))


@kernel
def settle(s: Floats, n: int) -> None:
    """Choose the background and the deviations that the next rows are scored against."""
    for f in range(HALO, HALO + n, LANES):
        near, far, noise = load(s, (at.BACKGROUND, f)), load(s, (at.RAISED, f)), load(s, (at.DEVIATION, f))
        raised = far < near
        spread = where(raised, load(s, (at.RAISED_SPREAD, f)), load(s, (at.BACKGROUND_ERROR, f)))
        store(s, (at.TO_BACKGROUND, f), where(raised, far, near) - load(s, (at.LEVEL, f)))
        store(s, (at.TO_NEIGHBOURS, f), where(raised, load(s, (at.TO_BACKGROUND, f)), load(s, (at.TO_NEIGHBOURS, f))))
        store(s, (at.PER_NOISE, f), 1 / noise)
        store(s, (at.PER_SPREAD, f), 1 / (maximum(noise, spread) + minimum(noise, spread) * 0.3))  # nearly a hypot


@kernel
def refresh(s: Floats, n: int, broad: bool, lone: bool, quantised: bool, lines: bool, p: Tuning) -> None:
    """The stages in their order. `broad` adds those that look at tens of channels, whose results change slowly."""
    bridge_gaps(s, n)
    if lines:
        continuum(s, n)
    neighbour_fit(s, n, lone)
    deviations(s, n, broad, quantised, p)
    odd_channels(s, n, p)
    if broad:
        curvature(s, n, p)
        raised_bands(s, n, p)
        tracker_gains(s, n, p)
    settle(s, n)
