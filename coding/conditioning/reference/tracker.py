"""Along time: a level, a slope and a noise for each channel. `x` is row `t`, with NaN where a sample is invalid."""

import warnings

import numpy as np

from coding.conditioning.reference.channels import Channels, mirrored
from coding.conditioning.state import FEW_LEVELS, RING, SHARP
from coding.conditioning.tuning import Tuning
from spikeflag_base.arrays import Floats

_TRIANGLE = np.array([1, 2, 3, 4, 3, 2, 1]) / 16
_SHARED_WINDOW = np.convolve(_TRIANGLE, np.kron(_TRIANGLE, [1, 0, 0, 0])[:-3])  # 31 channels


def begin(c: Channels, first: Floats, p: Tuning) -> None:
    """The median and the median absolute deviation of the first rows, from a state of zeros."""
    rows, seen, changes = len(first), np.isfinite(first).sum(0), np.abs(np.diff(first, axis=0))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a channel may have no valid sample
        level = np.nanmedian(first, 0)
        c.noise = np.nan_to_num(np.nanmedian(np.abs(first - level), 0)) * 1.48 * rows / max(rows - 1, 1)
    c.quantum = np.min(changes, 0, where=changes > 0, initial=np.inf)
    if p.know_quantisation:  # where samples repeat, the mean of those within a step of the median is the better level
        c.repeats = (changes == 0).sum(0) / np.maximum(seen - 1, 1)
        near = np.sum(first - level, 0, where=np.abs(first - level) < 1.5 * c.quantum)
        level += np.where(c.repeats > 0, near / np.maximum(seen, 1), 0)
    c.level = c.sample = np.nan_to_num(level)
    c.n_samples = np.minimum(seen * 16 / rows, p.first_trust)
    c.previous, c.red_noise, c.shared_noise = np.nan, 1, 1


def measure(c: Channels, x: Floats, t: int, p: Tuning) -> None:
    """Score the row, turn scores into evidence of interference, and weigh each sample as a teacher."""
    valid, now = np.isfinite(x), t % RING
    excess = np.where(valid, x - c.level, 0)
    c.residual = np.clip(excess * c.per_noise, -1e6, 1e6)
    c.z[now] = valid * np.clip((excess - c.to_background) * c.per_spread, -1e6, 1e6) * np.minimum(c.n_samples / 4, 1)
    c.baseline[now] = valid * (excess - c.to_baseline) * c.per_baseline
    c.over_past[now] = valid * (excess + c.moved) * c.per_past
    c.sample[now] = np.where(valid, x, c.level)

    z = np.clip(c.z[now], -3, p.z_cap)
    few_bits = 0.7 * z + p.square * np.maximum(z**2 - 4, 0)
    c.evidence[now] = valid * np.where(c.quantised > FEW_LEVELS, few_bits, p.linear * z + p.square * (z**2 - 1))

    change = np.abs(x - c.previous)
    c.quantum = np.where(change > 0, np.minimum(change, c.quantum), c.quantum)
    c.jump[now], c.previous = np.where(np.isnan(change), np.inf, change * c.per_noise), x

    calm = np.clip((p.busy - c.cusum) * p.busy_fade, 0, 1)
    inlier = valid * np.clip((p.outlier - np.abs(c.residual)) * p.outlier_fade, 0, 1)
    c.weight = inlier * np.maximum(calm, p.busy_own_weight)
    c.weighted = np.clip(c.residual, -3, 3) * inlier * np.maximum(calm, p.busy_shared_weight)
    c.weighted = np.where(p.skip_bands & (c.band_sharpness > SHARP), 0, c.weighted)


def shared_residual(c: Channels, t: int, p: Tuning) -> None:
    """Smooth the residuals along frequency, and note where the result jumped from its recent mean."""
    now = t % RING
    c.box[now] = 0.35 * mirrored(np.minimum(c.evidence[now], p.crowd_cap), range(-4, 4)).sum(0)
    c.shared[now] = _SHARED_WINDOW @ mirrored(c.weighted, range(-15, 16))
    rise = (c.shared[now] - c.shared_mean) * c.per_shared_noise
    c.gradual = np.clip((p.jump - np.maximum(rise, rise * p.fall_as_jump)) * p.jump_fade, p.jump_weight, 1)
    c.shared_mean += (c.shared[now] - c.shared_mean) * c.gradual * p.lag_rate


def level_shifts(c: Channels, x: Floats, t: int, freedom: float, p: Tuning) -> None:
    """Decide where samples have stayed away from the level for so long that the level should move to them."""
    clipped, valid, quiet = np.clip(c.residual, -3, 3), np.isfinite(x), c.jump[t % RING] < p.quiet
    from_neighbours, apart = np.abs(x - c.level - c.to_neighbours), np.abs(c.to_neighbours)
    fell_alone = (from_neighbours > 2 * apart) & (mirrored(clipped, [-4, 4]).min(0) > -2.9)
    crowd = mirrored(clipped, range(-28, 29, 8)).mean(0) / 3
    urgency = np.select(
        [quiet & (from_neighbours < 0.3 * apart), c.residual >= 0, fell_alone, quiet],
        [
            p.home_urgency,
            p.rise_urgency + p.crowd_urgency * np.maximum(crowd - 0.6, 0),
            p.lone_fall_urgency,
            p.fall_urgency,
        ],
        p.loud_fall_urgency,
    )
    far = np.abs(c.residual) > p.stray
    progress = np.where(far, c.level_shift + urgency * freedom, c.level_shift * (1 - valid * p.stray_decay))
    c.shifts = valid & ((progress > 1) | (c.n_samples == 0))
    c.level_shift = np.where(c.shifts, 0.5, progress)


def move_level(c: Channels, x: Floats, t: int, p: Tuning) -> None:
    """An alpha-beta filter, fed by the channel's own residual and by the one that it shares."""
    gain = np.maximum(c.own_gain, 1 / (c.n_samples + 1))
    alone = np.clip(c.residual, -3, 3) * c.weight * c.gradual * gain / c.per_noise
    together = c.shared[t % RING] * c.gradual * c.shared_gain / c.per_noise
    c.slope += together * c.shared_gain * p.shared_slope + alone * gain * p.own_slope - c.slope * p.slope_decay
    moved = np.where(c.shifts, x - c.level, alone)  # the estimates that neighbours give stay where they were
    level = np.where(c.shifts, x, c.level + alone + together) + c.slope
    c.moved = np.maximum(c.moved + (level - c.level - c.common_slope) * (c.n_samples > 0), -1.5 / c.per_noise)
    c.level = level
    c.to_background -= np.where(c.to_background == 0, 0, moved)
    c.to_neighbours -= moved
    c.to_baseline -= moved


def learn_noise(c: Channels, x: Floats, t: int, freedom: float, p: Tuning) -> None:
    """A running mean of the residuals' size, and of how much more their short means vary than white noise would."""
    valid, first_rate = np.isfinite(x), 1 / (c.n_samples + 1)
    size = np.clip(np.abs(c.residual), 1e-3, p.noise_cap) / c.per_noise * p.noise_scale
    least = np.where((size < c.noise) | (c.residual < 0), p.noise_fall_weight, p.noise_rise_weight)
    weight = valid * np.maximum(c.weight * c.gradual, least) * freedom
    c.noise += (size - c.noise) * np.maximum(first_rate, p.noise_rate) * weight
    kept = np.where(valid, np.minimum(c.n_samples + 1, 64), (c.n_samples > 1) * c.n_samples * (1 - p.trust_decay))
    c.n_samples = np.where(c.shifts, np.clip(c.n_samples, 1, p.adopted_trust), kept)

    c.own_mean += (np.clip(c.residual, -3, 3) - c.own_mean) / 4
    rate = np.maximum(first_rate, p.red_noise_rate) * weight
    for ratio, seen in (c.red_noise, 3.3 * c.own_mean), (c.shared_noise, 6.1 * c.shared[t % RING]):
        ratio += (np.clip(np.abs(seen), 0.01, 3 * np.maximum(ratio, 1)) - ratio) * rate
