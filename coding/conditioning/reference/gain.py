"""The common mode of each region of channels, and what is done about it."""

import numpy as np

from coding.conditioning.gain import (
    BRIGHT,
    DROPOUT_ROWS,
    GROWTH_ROWS,
    MEMORY_ROWS,
    REGION,
    RISE_ROWS,
    STEP_ROWS,
    WHOLE,
)
from coding.conditioning.reference.channels import Channels
from coding.conditioning.state import RING, SHARP
from coding.conditioning.tuning import Tuning
from spikeflag_base.arrays import Floats, Indices


def _members(channels: int, count: int) -> Indices:
    """(region, 9, 16): the channels of each region. In a band narrower than a region, the nine runs overlap."""
    starts = (np.arange(count) * np.float32((channels - REGION) / max(count - 1, 1))).astype(int)
    return starts[:, None, None] + min((channels - 16) // 8, 16) * np.arange(9)[:, None] + np.arange(16)


def _middle(a: Floats, b: Floats, c: Floats) -> Floats:
    b = np.select([np.isfinite(b), np.isfinite(a), np.isfinite(c)], [b, a, c], np.inf)
    return np.median([np.where(np.isfinite(a), a, b), b, np.where(np.isfinite(c), c, b)], 0)


def centre(values: Floats, window: float) -> float:
    """The mean of (9, 16) values that lie within `window` of a median of medians; NaN if few are finite."""
    rough = np.median(_middle(*values.reshape(3, 3, 16)), 0)
    if np.isfinite(rough).sum() < 4:
        return np.nan
    middle = rough[np.isfinite(rough)].mean()
    near = values[np.abs(values - middle) < window]
    return float(near.mean() if len(near) else middle)


def _scale_noise(c: Channels, factor: Floats | float) -> None:
    c.noise, c.noise_floor = c.noise * factor, c.noise_floor * factor
    c.per_noise, c.per_spread, c.per_baseline = c.per_noise / factor, c.per_spread / factor, c.per_baseline / factor


def _between(shares: Floats, channels: int) -> Floats:
    """A line through the regions' centres for each run of 16 channels. It goes on past them if both agree in sign."""
    if len(shares) == 1:
        return np.full(channels, shares[0])
    spacing, f = (channels - REGION) / (len(shares) - 1), np.arange(channels)
    k = np.clip(((f // 16 * 16 + 8 - REGION / 2) / spacing).astype(int), 0, len(shares) - 2)
    beyond = 1.0 * (shares[k] * shares[k + 1] > 0)
    return np.asarray(shares[k] + np.clip((f - REGION / 2) / spacing - k, -beyond, 1 + beyond) * np.diff(shares)[k])


def _returns(c: Channels, x: Floats, regions: np.recarray, band: np.record) -> bool:
    """A sudden change that ends near the earlier levels is no event of its own."""
    left = [centre(values, 3) for values in ((x - c.earlier) * c.per_noise)[_members(c.count, len(regions))]]
    if np.nansum(np.abs(left)) >= 0.2 * np.abs(regions.change).sum():
        return False
    c.level, c.slope, c.common_slope, c.moved = c.earlier, 0, 0, 0
    _scale_noise(c, 1 / band.scaled)
    regions.pace = band.held = band.memory = 0
    return True


def follow(c: Channels, x: Floats, t: int, regions: np.recarray, band: np.record, p: Tuning) -> bool:
    members, now = _members(c.count, len(regions)), t % RING
    outside = np.where(p.skip_bands & (c.band_sharpness > SHARP), np.nan, x - c.level)
    change = np.array([centre(values, 3) for values in (outside * c.per_noise)[members]])
    known, regions.last, regions.change = np.isfinite(change).sum(), regions.change, np.nan_to_num(change)
    shape = np.maximum(np.abs(c.level + c.to_background), 2 / c.per_noise)
    noises = (1 / (shape * c.per_noise))[members[:, 4]].mean(1)

    # A change is gradual if it is little faster than the last ones, or no larger than the gain's usual jitter.
    size, error = np.abs(regions.change), max(REGION / c.count, 1) ** 0.5
    limit = np.maximum(
        p.gain_limit * error + p.gain_limit_growth * regions.pace, p.gain_jitter_allowance * regions.jitter
    )
    least = np.where(noises * BRIGHT < 1, p.gain_least, p.gain_least_near_noise)
    regions.taken = np.clip(size / (least * error) - 1, 0, 1) * (size <= limit)
    regions.pace = np.maximum(size * regions.taken, regions.pace * p.gain_pace_decay)
    rate = max(p.gain_jitter_rate, 1 / (band.rows + 2)) * (abs(band.held) < 2)
    regions.jitter += (np.minimum(size, 1.3 * limit) - regions.jitter) * rate
    band.rows += 1

    # A sudden change of the whole band is held back, until it has stayed for long enough.
    sign = int((regions.change > limit).sum() > WHOLE * known) - int((regions.change < -limit).sum() > WHOLE * known)
    mean = regions.change.sum() / max(known, 1)
    band.first, band.held = (band.first, band.held + sign) if band.held * sign > 0 else (mean, sign)
    band.memory = max(band.memory - 1, 0)
    if band.memory and 0 < abs(band.held) < STEP_ROWS and _returns(c, x, regions, band):
        band.common[now] = band.share[now] = band.step[now] = 0
        return False
    relative = ((x - c.level if sign else outside) / shape)[members]
    shares = np.nan_to_num([centre(values, 3 * noise) for values, noise in zip(relative, noises, strict=True)])
    share = shares.sum() / max(known, 1)
    modest = -0.6 < share < 1.3 if noises.mean() < 1 / 6 else abs(share) < 0.15
    grew = share > 0 and band.first < 0.35 * mean
    step = abs(band.held) >= (
        GROWTH_ROWS if grew else STEP_ROWS if modest else RISE_ROWS if share > 0 else DROPOUT_ROWS
    )
    if step:
        regions.taken, regions.pace, band.held = 1, np.abs(regions.change - regions.last) * grew, 0
    sudden = band.held != 0
    band.common[now], band.share[now], band.step[now] = mean * sudden, share * sudden, step

    taken = _between(shares * regions.taken, c.count)
    if p.know_returns and not band.memory and np.any(regions.taken):
        band.memory, band.scaled, c.earlier = MEMORY_ROWS, 1, c.level
    c.level += shape * taken
    if step and modest:
        band.scaled *= np.clip(1 + share, 0.4, 2.5)
        _scale_noise(c, np.clip(1 + taken, 0.4, 2.5))
    return bool(sudden)


def follow_noise(c: Channels, t: int, count: int, band: np.record) -> None:
    """Changes from row to row show the noise whatever the level does. `band.boost` is how far it has been raised."""
    rows = c.jump[(t - np.array([1, 4, 7])) % RING][:, _members(c.count, count)]
    ratios = np.nan_to_num([[centre(values, 2) / 1.05 for values in row] for row in rows], nan=1)
    louder, quieter = ratios.min(0) >= 1.3, ratios.max(0) < 0.75
    if louder.sum() > WHOLE * count or (band.boost > 0 and quieter.sum() > WHOLE * count):
        each = np.select([louder, quieter], [np.minimum(ratios.min(0), 4), np.maximum(ratios.max(0), 0.25)], 1)
        factor = max(each.mean(), 1 / (1 + band.boost))
        band.boost = (1 + band.boost) * factor - 1
        band.boost *= band.boost > 0.01
        _scale_noise(c, factor)
