"""The scores of a row: its evidence, summed along time, along frequency and along drifting tracks.

Most are scaled so that white noise gives them unit deviation.
"""

import numpy as np

from coding.conditioning import state as at
from coding.conditioning.state import HALO, ONE, RING, TINY
from coding.conditioning.tuning import Tuning
from coding.conditioning.windows import median3, sum4
from spikeflag_base.arrays import Floats
from spikeflag_base.kernels import kernel
from spikeflag_base.lanes import LANES, clip, load, magnitude, maximum, minimum, store, where

(
    _SAMPLE, _NEIGHBOURS, _RECENT, _LASTING, _CUSUM, _NEXT, _BELOW, _ABOVE, _WIDE, _AREA_BEFORE, _AREA_NEXT, _TRACK,
    _VARIANCE, _ROW_VARIANCE, _STANDING, _STRENGTH, _DIFFERENCE, _VARIANCE_CUSUM, _BASELINE, _SHARED,
) = at.FIRST_SAMPLE_SCORE + np.arange(len(at.SAMPLE_SCORES))  # fmt: skip
# New evidence and excess variance are those of channels that were quiet. A number is how many channels are summed.
_NEW, _NEW_4, _NEW_16, _EXCESS, _NEW_EXCESS, _NEW_EXCESS_4 = at.SCRATCH[:6]


@kernel
def prepare(s: Floats, n: int, t: int, p: Tuning) -> None:
    """Sum row `t`'s new evidence along frequency."""
    z_row, now = at.Z + t % RING, at.EVIDENCE + t % RING
    low, high = HALO - 2 * LANES, HALO + n + 2 * LANES
    for f in range(low, high + LANES, LANES):  # a carrier that is already on says nothing about its neighbours
        new = clip((p.busy - load(s, (at.CUSUM, f))) * p.busy_fade, 0.0, 1.0)
        z = load(s, (z_row, f))
        excess = where(z == 0, 0.0, minimum(z * z, 9.0) - 1)
        store(s, (_NEW, f), minimum(load(s, (now, f)), p.crowd_cap) * new)
        store(s, (_NEW_EXCESS, f), minimum(excess, p.crowd_cap + 1) * new)
        store(s, (_EXCESS, f), excess)
    for f in range(low, high, LANES):
        store(s, (_NEW_4, f), sum4(s, _NEW, f, ONE))
        store(s, (_NEW_EXCESS_4, f), sum4(s, _NEW_EXCESS, f, ONE))
    for f in range(low, high - LANES, LANES):
        store(s, (_NEW_16, f), sum4(s, _NEW_4, f, 4 * ONE))


@kernel
def score_part(s: Floats, start: int, stop: int, t: int, out: Floats, first: int, p: Tuning) -> None:
    """Write the scores of some channels to `out`, (score, channel), from its column `first` on."""
    z_row, now = at.Z + t % RING, at.EVIDENCE + t % RING
    n1, n2, n3, n4 = (t + 1) % RING, (t + 2) % RING, (t + 3) % RING, (t + 4) % RING
    e1, e2, e3, e4 = at.EVIDENCE + n1, at.EVIDENCE + n2, at.EVIDENCE + n3, at.EVIDENCE + n4
    b4, b3 = at.EVIDENCE + (t + 5) % RING, at.EVIDENCE + (t + 6) % RING
    b2, b1 = at.EVIDENCE + (t + 7) % RING, at.EVIDENCE + (t + 8) % RING
    for f in range(HALO + start, HALO + stop, LANES):
        column = first + f - HALO - start
        z, evidence = load(s, (z_row, f)), load(s, (now, f)) + TINY
        per_red_noise, per_shared_noise = load(s, (at.PER_RED_NOISE, f)), load(s, (at.PER_SHARED_NOISE, f))
        lower = median3(load(s, (z_row, f - 2)), load(s, (z_row, f - 4)), load(s, (z_row, f - 6)))
        upper = median3(load(s, (z_row, f + 2)), load(s, (z_row, f + 4)), load(s, (z_row, f + 6)))
        store(out, (_SAMPLE, column), z)
        store(out, (_NEIGHBOURS, column), z - (lower + upper) * 0.5)

        recent, lasting, cusum = load(s, (at.RECENT, f)), load(s, (at.LASTING, f)), load(s, (at.CUSUM, f))
        ahead = (load(s, (e1, f)) + load(s, (e2, f))) + (load(s, (e3, f)) + load(s, (e4, f)))
        store(out, (_RECENT, column), recent * 2.6 * per_red_noise)
        store(out, (_LASTING, column), lasting * 6.3 * per_red_noise)
        store(out, (_CUSUM, column), cusum)
        store(out, (_NEXT, column), ahead * 0.5 * per_red_noise)
        store(s, (at.RECENT, f), recent + (evidence - recent) * 0.25)
        store(s, (at.LASTING, f), lasting + (minimum(evidence, p.lasting_cap) - lasting) * p.lasting_rate)
        cusum += minimum(evidence * per_red_noise, p.cusum_step) - p.cusum_cost
        store(s, (at.CUSUM, f), clip(cusum, 0.0, p.cusum_cap))

        below, above = load(s, (_NEW_16, f - 16)), load(s, (_NEW_16, f + 1))
        wide = (load(s, (_NEW_16, f - 32)) + below) + (load(s, (_NEW_16, f)) + load(s, (_NEW_16, f + 16)))
        store(out, (_BELOW, column), below * 0.28 * per_shared_noise)
        store(out, (_ABOVE, column), above * 0.28 * per_shared_noise)
        store(out, (_WIDE, column), wide * 0.14 * per_shared_noise)

        area = load(s, (at.AREA, f))
        ahead = load(s, (at.BOX + n1, f)) + load(s, (at.BOX + n2, f))
        ahead += load(s, (at.BOX + n3, f)) + load(s, (at.BOX + n4, f))
        store(out, (_AREA_BEFORE, column), area * 2.9 * per_shared_noise)
        store(out, (_AREA_NEXT, column), ahead * 0.55 * per_shared_noise)
        store(s, (at.AREA, f), area + (load(s, (at.BOX + t % RING, f)) - area) * 0.25 + TINY)

        track = where(z == z, -np.inf, -np.inf)
        for d in -1, 1:  # each line counts as much as its weaker half, so that crossing a carrier is no track
            steep = minimum(
                load(s, (e1, f + d)) + load(s, (e2, f + 2 * d)) + load(s, (e3, f + 3 * d)),
                load(s, (b1, f - d)) + load(s, (b2, f - 2 * d)) + load(s, (b3, f - 3 * d)),
            )
            gentle = minimum(
                load(s, (e2, f + d)) + load(s, (e3, f + d)) + load(s, (e4, f + 2 * d)),
                load(s, (b2, f - d)) + load(s, (b3, f - d)) + load(s, (b4, f - 2 * d)),
            )
            track = maximum(track, maximum(steep, gentle))
        store(out, (_TRACK, column), track * per_shared_noise)

        variance, strength = load(s, (at.VARIANCE, f)), load(s, (at.STRENGTH, f))
        store(out, (_VARIANCE, column), variance * 4)
        store(
            out,
            (_ROW_VARIANCE, column),
            (sum4(s, _NEW_EXCESS_4, f - 16, 4 * ONE) + sum4(s, _NEW_EXCESS_4, f, 4 * ONE)) * 0.15 * per_shared_noise,
        )
        store(out, (_STANDING, column), 0 - load(s, (at.TO_BACKGROUND, f)) * load(s, (at.PER_SPREAD, f)))
        store(out, (_STRENGTH, column), strength)
        difference = minimum(load(s, (at.JUMP + t % RING, f)), load(s, (at.JUMP + n1, f)))
        store(out, (_DIFFERENCE, column), where(difference < np.inf, difference, 0.0))
        lifted, variance_cusum = z * load(s, (at.NOISE_RATIO, f)), load(s, (at.VARIANCE_CUSUM, f))
        step = minimum(lifted * lifted, 9.0) * p.variance_cusum_gain - p.variance_cusum_cost
        step = where(magnitude(z) > p.variance_cusum_outlier, -2.0, step)
        variance_cusum = where(z == 0, variance_cusum, clip(variance_cusum + step, 0.0, p.variance_cusum_cap))
        store(s, (at.VARIANCE_CUSUM, f), variance_cusum)
        store(out, (_VARIANCE_CUSUM, column), variance_cusum)
        store(s, (at.VARIANCE, f), variance + (load(s, (_EXCESS, f)) - variance) * 0.0625 + TINY)
        store(s, (at.STRENGTH, f), strength + (clip(magnitude(z), TINY, 8.0) - strength) * 0.4)
        store(out, (_BASELINE, column), load(s, (at.BASELINE + t % RING, f)))
        store(out, (_SHARED, column), load(s, (at.SHARED + t % RING, f)) * 4.9 * per_shared_noise)


@kernel
def score(s: Floats, n: int, t: int, p: Tuning) -> None:
    """Work out the `SAMPLE_SCORES` of row `t`, in the state. Rows up to `t + LOOK_AHEAD` have been observed."""
    prepare(s, n, t, p)
    score_part(s, 0 * ONE, n, t, s, HALO * ONE, p)
