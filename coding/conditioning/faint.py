"""Carriers near the noise. On a bright fringe their phase is random, so all that they do is double the variance."""

from coding.conditioning import state as at
from coding.conditioning.state import HALO, ONE, REFRESH, RING
from coding.conditioning.tuning import Tuning
from coding.conditioning.windows import running_median, sum4
from spikeflag_base.arrays import Floats
from spikeflag_base.kernels import kernel
from spikeflag_base.lanes import LANES, clip, load, maximum, minimum, store, where

_USUAL, _STEP = at.SCRATCH[:2]


@kernel
def follow(s: Floats, n: int, t: int, p: Tuning) -> None:
    """Add the log-likelihood of the `REFRESH` rows before row `t` to the odds of each channel and each pair."""
    running_median(s, n, at.VARIANCE, int(p.faint_stride) * ONE, _USUAL)
    for f in range(HALO, HALO + n, LANES):
        ratio = load(s, (at.NOISE_RATIO, f))
        scale = ratio * ratio / maximum(load(s, (_USUAL, f)) + p.faint_offset, p.faint_least_variance)
        squares = valid = most = where(ratio > 0, 0.0, 0.0)
        for back in range(1, REFRESH + 1):
            z = load(s, (at.Z + (t + RING - back) % RING, f))
            squares, most = squares + minimum(z * z, 9.0), maximum(most, z * z)
            valid += where(z == 0, 0.0, 1.0)
        step = squares * scale * p.faint_gain - valid * p.faint_cost
        step = where(most > p.faint_outlier * p.faint_outlier, -4.0, step)  # that is no faint carrier
        store(s, (_STEP, f), step)
        store(s, (at.FAINT, f), clip(load(s, (at.FAINT, f)) + step, 0.0, p.faint_cap))
    store(s, (_STEP, HALO + n), -p.faint_cap)
    for f in range(HALO, HALO + n, LANES):
        step = load(s, (_STEP, f)) + load(s, (_STEP, f + 1))
        store(s, (at.PAIR_ODDS, f), clip(load(s, (at.PAIR_ODDS, f)) + step, 0.0, p.faint_cap))
        store(s, (at.FOUR_ODDS, f), clip(load(s, (at.FOUR_ODDS, f)) + sum4(s, _STEP, f, ONE), 0.0, p.faint_cap))
    for f in range(HALO, HALO + n, LANES):
        lower = maximum(load(s, (at.FOUR_ODDS, f - 3)), load(s, (at.FOUR_ODDS, f - 2)))
        upper = maximum(load(s, (at.FOUR_ODDS, f - 1)), load(s, (at.FOUR_ODDS, f)))
        store(s, (at.FAINT_FOUR, f), maximum(lower, upper))
        store(s, (at.FAINT_PAIR, f), maximum(load(s, (at.PAIR_ODDS, f - 1)), load(s, (at.PAIR_ODDS, f))))
