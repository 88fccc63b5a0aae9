"""The common mode: changes that a hundred channels share, from the receiver's gain or from a source in the beam.

The band is cut into overlapping regions. A region's change is taken into the levels at once if it is gradual, which
means no more than about twice as fast as in the last rows. A sudden change is left for the network to see. If it covers
the whole band and stays, it is a step in the gain, and is taken in after all. The channels of a transmitter's wide band
have no say in a gradual change, or a satellite that fades in would drag the levels around it.
"""

import numpy as np
from numpy.typing import NDArray

from coding.conditioning import state as at
from coding.conditioning.state import HALO, LOOK_AHEAD, RING, SHARP
from coding.conditioning.tuning import Tuning
from coding.conditioning.windows import median3, nine
from spikeflag_base.arrays import Floats
from spikeflag_base.kernels import kernel
from spikeflag_base.lanes import LANES, clip, load, magnitude, maximum, store, total, where

REGION = 9 * LANES  # channels
LEAST_CHANNELS = LANES + 8
BRIGHT = 25  # times the noise; at a lower level, small shared changes are mostly fringes and faint bursts
WHOLE = 0.7  # the share of the regions that stands for the whole band
# How many rows a sudden change must stay: if it keeps growing, is modest, is a large rise, or a dropout.
GROWTH_ROWS, STEP_ROWS, RISE_ROWS, DROPOUT_ROWS = LOOK_AHEAD + 1, 2 * LOOK_AHEAD + 1, 20, 128
MEMORY_ROWS = 400  # for which a sudden return to the levels from before a change is known as one
# For each region: this row's change over the noise and as a share of the level, the last row's, and how fast and how
# erratically it has been changing.
REGIONS = np.dtype([(name, np.float32) for name in ("change", "share", "last", "pace", "jitter", "taken")])
# For the band: how long a sudden change has stayed (negative for a fall), its first size, by how much the noise has
# been raised, the rows seen, for how many more the earlier levels are kept, the factor by which steps have scaled the
# noise since then, and rings of the row scores.
BAND = np.dtype(
    [(name, np.float32) for name in ("held", "first", "boost", "rows", "memory", "scaled")]
    + [(name, np.float32, RING) for name in ("common", "share", "step")]
)
Records = NDArray[np.void]
_RESIDUAL, _SHARE = at.SCRATCH[:2]
_F = np.float32


def new_regions(channels: int) -> tuple[Records, Records]:
    count = 0 if channels < LEAST_CHANNELS else max(round(2 * channels / REGION) - 1, 1 + (channels > REGION))
    return np.zeros(count, REGIONS), np.zeros(1, BAND)


@kernel
def _spacing(n: int, count: int) -> np.float32:
    return _F(n - REGION) / _F(count - 1) if count > 1 else _F(0)


@kernel
def _centre(s: Floats, row: int, n: int, count: int, region: int, window: float) -> np.float32:
    """A region's mean, of the values within `window` of a rough median. It is NaN if few values are finite."""
    stride = min((n - LANES) // 8, LANES)
    x = nine(s, row, HALO + int(region * _spacing(n, count)) + 4 * stride, stride)
    rough = median3(_middle(x[0], x[3], x[6]), _middle(x[1], x[4], x[7]), _middle(x[2], x[5], x[8]))
    known = magnitude(rough) < np.inf
    lanes = total(where(known, 1.0, 0.0))
    if lanes < 4:
        return _F(np.nan)
    middle = total(where(known, rough, 0.0)) / lanes
    sums = counts = where(known, 0.0, 0.0)
    for value in x:
        near = magnitude(value - middle) < window
        sums, counts = sums + where(near, value - middle, 0.0), counts + where(near, 1.0, 0.0)
    return middle + total(sums) / max(total(counts), _F(1))


@kernel
def _middle(a: Floats, b: Floats, c: Floats) -> Floats:
    """The median of three, or another of them where some are not finite."""
    b = where(magnitude(b) < np.inf, b, where(magnitude(a) < np.inf, a, where(c == c, c, np.inf)))
    return median3(where(magnitude(a) < np.inf, a, b), b, where(magnitude(c) < np.inf, c, b))


@kernel
def _shape(s: Floats, f: int) -> Floats:
    """What a change of gain is in proportion to."""
    return maximum(magnitude(load(s, (at.LEVEL, f)) + load(s, (at.TO_BACKGROUND, f))), 2 / load(s, (at.PER_NOISE, f)))


@kernel
def _relative_noise(s: Floats, n: int, count: int, region: int) -> np.float32:
    """The noise over the level, in the middle of a region."""
    f = HALO + int(region * _spacing(n, count)) + 4 * min((n - LANES) // 8, LANES)
    return total(1 / (_shape(s, f) * load(s, (at.PER_NOISE, f)))) / _F(LANES)


@kernel
def _excess(s: Floats, x: Floats, f: int, skip_bands: bool) -> Floats:
    """The sample less its level. With `skip_bands`, it is NaN in a wide band with sharp edges."""
    in_band = load(s, (at.BAND_SHARPNESS, f)) > (SHARP if skip_bands else np.inf)
    return where(in_band, np.nan, load(x, f - HALO) - load(s, (at.LEVEL, f)))


@kernel
def _shares(s: Floats, x: Floats, n: int, regions: Records, skip_bands: bool) -> np.float32:
    """Measure each region's change as a share of its level. Returns the mean of the noise over the level."""
    for f in range(HALO, HALO + n, LANES):
        store(s, (_SHARE, f), _excess(s, x, f, skip_bands) / _shape(s, f))
    mean = _F(0)
    for k in range(len(regions)):
        noise = _relative_noise(s, n, len(regions), k)
        share = _centre(s, _SHARE, n, len(regions), k, 3 * noise)
        regions[k].share = share if share == share else 0
        mean += noise / _F(len(regions))
    return mean


@kernel
def _apply(s: Floats, n: int, regions: Records, with_noise: bool) -> None:
    """Move the levels by the share that each region takes, along straight lines between the regions' centres."""
    count = len(regions)
    per_spacing = _F(1) / _spacing(n, count) if count > 1 else _F(0)
    for f in range(HALO, HALO + n, LANES):
        k = max(min(int(_F(f - HALO + (LANES - REGION) // 2) * per_spacing), count - 2), 0)
        low, high = regions[k], regions[min(k + 1, count - 1)]
        first, second = low.share * low.taken, high.share * high.taken
        beyond = _F(first * second > 0)
        along = clip((load(s, (at.CHANNEL, f)) - REGION // 2) * per_spacing - k, 0 - beyond, 1 + beyond)
        share = first + along * (second - first)
        store(s, (at.LEVEL, f), load(s, (at.LEVEL, f)) + _shape(s, f) * share)
        if with_noise:
            _scale_noise(s, f, clip(1 + share, 0.4, 2.5))


@kernel
def _scale_noise(s: Floats, f: int, factor: Floats) -> None:
    for row in at.NOISE, at.NOISE_FLOOR:
        store(s, (row, f), load(s, (row, f)) * factor)
    for row in at.PER_NOISE, at.PER_SPREAD, at.PER_BASELINE:
        store(s, (row, f), load(s, (row, f)) / factor)


@kernel
def _returns(s: Floats, x: Floats, n: int, regions: Records, band: np.record) -> bool:
    """If a sudden change brings the band back to its earlier levels, take those up again."""
    for f in range(HALO, HALO + n, LANES):
        store(s, (_SHARE, f), (load(x, f - HALO) - load(s, (at.EARLIER, f))) * load(s, (at.PER_NOISE, f)))
    left, change = _F(0), _F(0)
    for k in range(len(regions)):
        apart = _centre(s, _SHARE, n, len(regions), k, _F(3))
        left, change = left + (abs(apart) if apart == apart else _F(0)), change + abs(regions[k].change)
    if left >= _F(0.2) * change:
        return False
    for f in range(HALO, HALO + n, LANES):
        store(s, (at.LEVEL, f), load(s, (at.EARLIER, f)))
        for row in at.SLOPE, at.COMMON_SLOPE, at.MOVED:
            store(s, (row, f), 0.0)
        _scale_noise(s, f, load(s, (at.CHANNEL, f)) * 0 + 1 / band.scaled)
    for k in range(len(regions)):
        regions[k].pace = 0
    band.held, band.memory = 0, 0
    return True


@kernel
def follow(s: Floats, x: Floats, n: int, t: int, regions: Records, bands: Records, p: Tuning) -> bool:
    """Take row `t`'s common mode into the levels, if it is gradual. Returns whether a sudden one covers the band."""
    band, count, slot = bands[0], len(regions), t % RING
    for f in range(HALO, HALO + n, LANES):
        store(s, (_RESIDUAL, f), _excess(s, x, f, p.skip_bands != 0) * load(s, (at.PER_NOISE, f)))
    error = _F(max(REGION / n, 1) ** 0.5)  # of a region's mean, against that of a full region
    rate = max(p.gain_jitter_rate, _F(1) / (band.rows + _F(2))) * (abs(band.held) < 2)
    band.rows += 1
    rises, falls, known, taken, mean = 0, 0, 0, False, _F(0)
    for k in range(count):
        region = regions[k]
        change = _centre(s, _RESIDUAL, n, count, k, _F(3))
        known += int(change == change)
        region.last, region.change = region.change, change if change == change else 0
        size = abs(region.change)
        limit = max(p.gain_limit * error + p.gain_limit_growth * region.pace, p.gain_jitter_allowance * region.jitter)
        least = p.gain_least if _relative_noise(s, n, count, k) * BRIGHT < 1 else p.gain_least_near_noise
        region.taken = min(max(size / (least * error) - 1, 0), 1) * (size <= limit)
        region.pace = max(size * region.taken, region.pace * p.gain_pace_decay + 1e-6)
        region.jitter += (min(size, limit * _F(1.3)) - region.jitter) * rate + 1e-6
        rises, falls = rises + (region.change > limit), falls + (region.change < -limit)
        taken, mean = taken | bool(region.taken > 0), mean + region.change
    sign = _F(rises > WHOLE * known) - _F(falls > WHOLE * known)
    mean /= _F(max(known, 1))
    band.first = band.first if band.held * sign > 0 else mean
    band.held = band.held + sign if band.held * sign > 0 else sign
    band.common[slot], band.share[slot], band.step[slot] = mean * abs(sign), 0, 0
    band.memory = max(band.memory - 1, 0)
    if sign and band.memory and abs(band.held) < STEP_ROWS and _returns(s, x, n, regions, band):
        band.common[slot] = 0
        return False
    if not (taken or sign):
        return False
    noise, modest, share = _shares(s, x, n, regions, p.skip_bands != 0 and not sign), False, _F(0)
    if sign:
        for k in range(count):
            share += regions[k].share / _F(known)
        band.share[slot] = share
        modest = bool(-0.6 < share < 1.3 if noise < 1 / 6 else abs(share) < 0.15)
        grew = share > 0 and band.first < 0.35 * mean
        if abs(band.held) >= (
            GROWTH_ROWS if grew else STEP_ROWS if modest else RISE_ROWS if share > 0 else DROPOUT_ROWS
        ):
            for k in range(count):
                regions[k].taken, regions[k].pace = 1, abs(regions[k].change - regions[k].last) * grew
            band.common[slot], band.share[slot], band.step[slot], band.held = 0, 0, 1, 0
    if p.know_returns and not band.memory and (band.step[slot] or taken):
        band.memory, band.scaled = MEMORY_ROWS, 1
        for f in range(HALO, HALO + n, LANES):
            store(s, (at.EARLIER, f), load(s, (at.LEVEL, f)))
    if modest and band.step[slot]:
        band.scaled *= min(max(1 + share, 0.4), 2.5)
    _apply(s, n, regions, modest and band.step[slot] > 0)
    return band.held != 0


@kernel
def follow_noise(s: Floats, n: int, t: int, regions: Records, bands: Records) -> None:
    """Raise the noise at once where the whole band has grown noisier for eight rows, and lower it again afterwards."""
    band, count = bands[0], len(regions)
    louder, quieter, ratio = 0, 0, _F(0)
    for k in range(count):
        least, most = _F(np.inf), _F(0)
        for back in 1, 4, 7:
            jump = _centre(s, at.JUMP + (t + RING - back) % RING, n, count, k, _F(2)) / _F(1.05)
            jump = jump if jump == jump else _F(1)
            least, most = min(least, jump), max(most, jump)
            if least < 1.3 and band.boost == 0:
                break
        louder, quieter = louder + int(least >= 1.3), quieter + int(most < 0.75)
        ratio += min(least, _F(4)) if least >= 1.3 else max(most, _F(0.25)) if most < 0.75 else _F(1)
    if louder > WHOLE * count or (band.boost > 0 and quieter > WHOLE * count):
        factor = max(ratio / _F(count), _F(1) / (_F(1) + band.boost))
        band.boost = (_F(1) + band.boost) * factor - _F(1)
        band.boost *= band.boost > 0.01
        for f in range(HALO, HALO + n, LANES):
            _scale_noise(s, f, load(s, (at.CHANNEL, f)) * 0 + factor)


@kernel
def score(s: Floats, t: int, regions: Records, bands: Records) -> None:
    """Write the `ROW_SCORES` of row `t` to their first vectors."""
    band, pace, step = bands[0], _F(0), _F(0)
    for k in range(len(regions)):
        pace += regions[k].pace / _F(len(regions))
    for ahead in range(1, LOOK_AHEAD + 1):
        step = max(step, band.step[(t + ahead) % RING])
    store(s, (at.COMMON, HALO), band.common[t % RING])
    store(s, (at.COMMON_SHARE, HALO), band.share[t % RING])
    store(s, (at.GAIN_STEP, HALO), step)
    store(s, (at.GAIN_PACE, HALO), pace)


@kernel
def begin(regions: Records, bands: Records) -> None:
    for k in range(len(regions)):
        regions[k].change, regions[k].pace, regions[k].jitter = 0, 0, 0
    band = bands[0]
    band.held, band.boost, band.rows, band.memory, band.scaled = 0, 0, 0, 0, 1
    for slot in range(RING):
        band.common[slot], band.share[slot], band.step[slot] = 0, 0, 0
