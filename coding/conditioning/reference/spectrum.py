"""Along frequency: each channel's level and noise against its neighbours'."""

import numpy as np

from coding.conditioning.reference.channels import Channels, mirrored, nine, running_median
from coding.conditioning.state import FEW_LEVELS
from coding.conditioning.tuning import Tuning
from spikeflag_base.arrays import Floats


def _broad_stride(c: Channels) -> int:
    return 8 if c.count >= 192 else 4 if c.count >= 48 else 1


def robust_fit(values: Floats, stride: int) -> tuple[Floats, Floats]:
    """A local line of median slope and median height, and the median scatter about it."""
    slope = running_median(mirrored(values, [stride])[0] - values, stride)
    levelled = mirrored(values, nine(stride)) - np.arange(-4, 5, dtype=np.float32)[:, None] * slope
    fit = np.median(levelled, 0)
    roughness = mirrored(np.median(np.abs(levelled - fit), 0), stride * np.array([-6, -2, 0, 2, 6])).mean(0)
    for side in slice(None), slice(None, None, -1):  # a slope folds over at the band's edges
        edge = np.arange(min(2 * stride, len(values)))
        fold = np.abs(fit[side][edge] - fit[side][np.minimum(edge + 2 * stride, len(values) - 1)]) / 4
        roughness[side][edge] = np.maximum(roughness[side][edge], fold)
    return fit, roughness


def quantisation(c: Channels) -> None:
    """The share of samples that repeat the one before, as a median over nearby channels."""
    jumps = c.jump[::2]
    c.repeats += 0.04 * ((jumps == 0).sum(0) - c.repeats * np.isfinite(jumps).sum(0))
    c.repeats *= c.repeats > 1e-3
    c.quantised = running_median(c.repeats, 2)


def bridge_gaps(c: Channels) -> None:
    """Interpolate across channels that have had no data."""
    known = np.flatnonzero(c.n_samples > 0)
    for values in (c.level, c.noise) if len(known) else ():
        values[:] = np.interp(np.arange(c.count), known, values[known])


def continuum(c: Channels) -> None:
    """The least level in each stretch where a known spectral line may lie."""
    c.line = c.known_line
    for start, stop in np.flatnonzero(np.diff(c.known_line, prepend=0, append=0)).reshape(-1, 2):
        c.continuum[start:stop] = max(np.abs(c.level[start:stop]).min(), 1e-36)


def neighbour_fit(c: Channels, lone: bool) -> None:
    c.fit, c.roughness = robust_fit(c.level, 1)
    if lone:  # too few rows to show the noise along time
        c.noise = np.maximum(c.noise, 2.2 * c.roughness)


def deviations(c: Channels, broad: bool, p: Tuning) -> None:
    """Hold each channel's noise near its neighbours', and above the precision of its data."""
    near = running_median(c.noise, 1)
    if broad:
        c.noise_floor = running_median(near, _broad_stride(c))
    around = np.clip(mirrored(near, [-8, -3, 0, 2, 7]).mean(0), 0.75 * near, 1.25 * near)
    usual_quantum = running_median(c.quantum, 1)
    few_bits = (c.quantised > FEW_LEVELS) & np.isfinite(usual_quantum)
    quantum = np.where(few_bits, usual_quantum, np.minimum(c.quantum, np.abs(c.fit) / 16))
    least = np.maximum(quantum * p.step_noise, np.maximum(np.abs(c.fit) * 2.0**-20, 1e-36))
    wide = np.maximum(c.noise_floor, least)
    noise = np.clip(np.clip(c.noise * p.own_noise_share, around, around * p.own_noise_cap), least, wide * p.floor_cap)
    noise = np.where(c.quantised > 0.42, np.maximum(0.8 * noise, least), noise)  # one bit
    brightening = np.divide(c.level, c.continuum, np.ones(c.count), where=c.line > 0).clip(1, 1e6)
    c.deviation = np.clip(1.1 * c.noise, noise, noise * brightening)
    c.noisy = c.noise / np.maximum(np.minimum(around, 1.15 * wide) * brightening, least) - 1
    c.noise_ratio = np.where(brightening > 1.2, 1, np.maximum(c.deviation / np.maximum(around, least), 1))
    c.noise = np.minimum(c.noise, wide * p.kept_noise_cap * brightening)


def odd_channels(c: Channels, p: Tuning) -> None:
    """Where a level stands out from the line through its neighbours', that line is the background."""
    fit = np.where(c.line, c.level, c.fit)
    allowance = p.rough_allowance + p.rough_allowance_early / (c.n_samples + 1)  # the scatter that noise explains
    rough = np.maximum(c.roughness - c.deviation * allowance, 0)
    c.to_neighbours = fit - c.level
    odd = (np.abs(c.to_neighbours) > rough * p.odd) & (c.to_neighbours < c.deviation * p.dip)
    c.background, c.background_error = np.where(odd, fit, c.level), odd * rough * p.odd_spread
    c.depth = c.to_neighbours / (c.deviation + 3 * rough)
    c.depth_share = np.divide(c.to_neighbours, np.abs(fit), np.zeros(c.count), where=c.depth > 2)


def curvature(c: Channels, p: Tuning) -> None:
    """The second difference of the levels, less its running median, over its usual size."""
    second = 2 * c.level - mirrored(c.level, [-1, 1]).sum(0)
    second[[0, -1]] = second[[min(1, c.count - 1), max(c.count - 2, 0)]]
    second -= running_median(second, 1)
    usual = mirrored(running_median(np.abs(second), 3), range(-2, 2)).mean(0) + c.deviation * p.kink_noise
    c.curvature = np.where(c.line, 0, second / usual)


def raised_bands(c: Channels, p: Tuning) -> None:
    """Where tens of channels stand above the smooth spectrum, that is their background."""
    c.fit, c.roughness = robust_fit(c.background, _broad_stride(c))
    smooth = np.where(c.line, c.background, c.fit)
    excess = c.background - smooth
    raised = excess > c.roughness * p.raised_roughness + c.deviation * p.raised_noise
    c.raised, c.raised_spread = np.where(raised, smooth, np.inf), c.roughness * p.raised_spread
    c.prominence = raised * excess / (c.roughness + 0.2 * c.deviation)
    c.elevation = np.where(c.line, 0, (c.level - smooth) / (c.roughness + 0.05 * c.deviation))
    c.brightness = np.abs(smooth) / c.deviation
    c.to_baseline, c.per_baseline = smooth - c.level, 1 / np.maximum(c.deviation, 3 * c.roughness)


def tracker_gains(c: Channels, p: Tuning) -> None:
    """Follow faster, and trust sums less, where residuals are correlated in time or between channels."""
    red = np.maximum(running_median(c.red_noise, 2) * p.red_noise_allowance, 1)
    shared = np.maximum(running_median(c.shared_noise, _broad_stride(c)) * p.shared_noise_allowance, 1)
    c.redness, c.waviness = red, shared
    c.per_red_noise, c.per_shared_noise = 1 / red, 1 / shared
    c.own_gain = np.minimum(p.own_gain + p.own_gain_growth * (red - 1), 0.5)
    c.shared_gain = np.minimum(p.shared_gain + p.shared_gain_growth * (shared - 1), p.shared_gain_cap)


def settle(c: Channels) -> None:
    """The background for the next rows, and its error added to the noise nearly in quadrature."""
    raised = c.raised < c.background
    error = np.where(raised, c.raised_spread, c.background_error)
    c.to_background = np.where(raised, c.raised, c.background) - c.level
    c.to_neighbours = np.where(raised, c.to_background, c.to_neighbours)
    c.per_noise = 1 / c.deviation
    c.per_spread = 1 / (np.maximum(c.deviation, error) + 0.3 * np.minimum(c.deviation, error))
