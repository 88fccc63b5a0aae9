"""A second, slower background. The tracker takes in a weak patch within a few rows, and this remembers that it did."""

import numpy as np

from coding.conditioning import state as at
from coding.conditioning.state import HALO, ONE, RING, TINY
from coding.conditioning.tuning import Tuning
from coding.conditioning.windows import mirror, running_median, sum4
from spikeflag_base.arrays import Floats
from spikeflag_base.kernels import kernel
from spikeflag_base.lanes import LANES, clip, load, magnitude, maximum, store, where

_COMMON, _SIZE, _SCATTER = at.SCRATCH[:3]
_PAST, _PAST_MEAN, _AREA_LASTING, _PREVIOUS, _FOLLOWING = at.FIRST_PAST_SCORE + np.arange(len(at.PAST_SCORES))


@kernel
def follow(s: Floats, n: int, p: Tuning) -> None:
    """Forget a little, and score what is left against its usual size."""
    stride = ONE * min(max(n // 12, 1), 12)
    running_median(s, n, at.SLOPE, stride, at.COMMON_SLOPE)
    running_median(s, n, at.MOVED, stride, _COMMON)
    for f in range(HALO, HALO + n, LANES):
        moved = load(s, (at.MOVED, f)) - load(s, (_COMMON, f))
        store(s, (at.MOVED, f), moved * where(moved > 0, p.rise_kept, p.fall_kept))
        store(s, (_SIZE, f), magnitude(moved))
    running_median(s, n, _SIZE, stride, _SCATTER)
    mirror(s, _SCATTER, n, 2 * ONE)
    mirror(s, at.MOVED, n, 2 * ONE)
    for f in range(HALO, HALO + n, LANES):
        scatter, noise = sum4(s, _SCATTER, f - 2, ONE) * 0.25, load(s, (at.DEVIATION, f))
        nearby = (sum4(s, at.MOVED, f - 2, ONE) + load(s, (at.MOVED, f + 2))) * 0.2
        store(s, (at.RISE, f), where(load(s, (at.LINE, f)) > 0, 0.0, nearby / (scatter + noise * 0.1)))
        store(s, (at.PER_PAST, f), 1 / maximum(noise, scatter * 2.5))


@kernel
def score_part(s: Floats, start: int, stop: int, t: int, out: Floats, first: int) -> None:
    """Write the `PAST_SCORES` of some channels to `out`, as `scores.score_part` does."""
    for f in range(HALO + start, HALO + stop, LANES):
        column, past = first + f - HALO - start, load(s, (at.OVER_PAST + t % RING, f))
        mean, area = load(s, (at.RECENT_PAST, f)), load(s, (at.LASTING_AREA, f))
        store(out, (_PAST, column), past)
        store(out, (_PAST_MEAN, column), mean * 3)
        store(out, (_AREA_LASTING, column), (area + 0.38) * 6 * load(s, (at.PER_SHARED_NOISE, f)))
        store(out, (_PREVIOUS, column), load(s, (at.Z + (t + RING - 1) % RING, f)))
        store(out, (_FOLLOWING, column), load(s, (at.Z + (t + 1) % RING, f)))
        store(s, (at.RECENT_PAST, f), mean + (clip(past, -3.0, 4.0) - mean) * 0.2 + TINY)
        store(s, (at.LASTING_AREA, f), area + (load(s, (at.BOX + t % RING, f)) - area) * (1 / 12) + TINY)
