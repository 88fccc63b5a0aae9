"""Carriers near the noise: a CUSUM of the log-likelihood that a channel's variance has doubled."""

import numpy as np

from coding.conditioning.reference.channels import Channels, padded, running_median
from coding.conditioning.state import REFRESH, RING
from coding.conditioning.tuning import Tuning


def follow(c: Channels, t: int, p: Tuning) -> None:
    z = c.z[np.arange(t - REFRESH, t) % RING]
    usual = np.maximum(running_median(c.variance, p.faint_stride) + p.faint_offset, p.faint_least_variance)
    step = p.faint_gain * np.minimum(z**2, 9).sum(0) * c.noise_ratio**2 / usual - p.faint_cost * (z != 0).sum(0)
    step[np.abs(z).max(0) > p.faint_outlier] = -4
    c.faint = np.clip(c.faint + step, 0, p.faint_cap)
    for odds, score, width in (c.pair_odds, c.faint_pair, 2), (c.four_odds, c.faint_four, 4):
        steps = padded(step + p.faint_cap, range(width)) - p.faint_cap  # none runs off the end of the band
        odds[:] = np.clip(odds + steps.sum(0), 0, p.faint_cap)
        score[:] = padded(odds, range(1 - width, 1)).max(0)
