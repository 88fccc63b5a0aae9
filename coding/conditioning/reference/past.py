"""What the tracker has taken into its levels in the last tens of rows."""

import numpy as np

from coding.conditioning.reference.channels import Channels, mirrored, running_median
from coding.conditioning.reference.scores import Scores
from coding.conditioning.state import RING
from coding.conditioning.tuning import Tuning


def follow(c: Channels, p: Tuning) -> None:
    stride = int(np.clip(c.count // 12, 1, 12))
    c.common_slope, own = running_median(c.slope, stride), c.moved - running_median(c.moved, stride)
    scatter = mirrored(running_median(np.abs(own), stride), range(-2, 2)).mean(0)
    c.moved = own * np.where(own > 0, p.rise_kept, p.fall_kept)
    c.rise = np.where(c.line, 0, mirrored(c.moved, range(-2, 3)).mean(0) / (scatter + 0.1 * c.deviation))
    c.per_past = 1 / np.maximum(c.deviation, 2.5 * scatter)


def score(c: Channels, t: int) -> Scores:
    scores = {
        "past": c.over_past[t % RING],
        "past_mean": 3 * c.recent_past,
        "area_lasting": 6 * (c.lasting_area + 0.38) * c.per_shared_noise,  # the evidence in noise is below 0
        "previous": c.z[(t - 1) % RING],
        "following": c.z[(t + 1) % RING],
    }
    c.recent_past += (np.clip(c.over_past[t % RING], -3, 4) - c.recent_past) / 5
    c.lasting_area += (c.box[t % RING] - c.lasting_area) / 12
    return scores
