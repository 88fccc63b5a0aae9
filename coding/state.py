"""What conditioning remembers about a stream, and the constants that steer it.

All state is one float32 array of (quantity, channel), with `HALO` spare channels on each side. Only differences and
ratios of the data are used, so scaling by a power of two changes no bit. NaN marks a sample that is masked or invalid:
it scores zero and teaches nothing.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from coding.lanes import LANES, aligned_zeros, kernel, load, maximum, minimum, whole_vectors
from spikeflag_base.settings import Settings

WARM_UP = 16  # rows held back at the start of a stream
LOOK_AHEAD = 4  # rows seen before a row is scored
HALO = 80
RING = 2 * LOOK_AHEAD + 1

State = NDArray[np.float32]

# The rows of the state. They are NumPy integers because Numba would compile a helper anew for each plain one.
_rows = iter(np.arange(128))
LEVEL = next(_rows)  # the channel's expected next sample
SLOPE = next(_rows)  # its change per row
NOISE = next(_rows)  # the deviation of samples about the level
TRUST = next(_rows)  # how many samples the level rests on; 0 if the channel has had none
LAST, STEP = next(_rows), next(_rows)  # the last sample, and the least change seen: the step of quantised data
STRAY = next(_rows)  # grows while samples stay far from the level, which gives way at 1
QUICK, LAG = next(_rows), next(_rows)  # short means of the channel's residual, and of the residual it shares
SWAY, SURGE = next(_rows), next(_rows)  # how much those two move, as a multiple of what white noise would do
OFFSET = next(_rows)  # the background less the level: nonzero where the neighbours speak for the channel
PER_NOISE, PER_SPREAD = next(_rows), next(_rows)  # reciprocal deviations about the level, and about the background
PER_SWAY, PER_SURGE, OWN_GAIN, SHARED_GAIN = (next(_rows) for _ in range(4))
RAISED, RAISED_SPREAD = next(_rows), next(_rows)  # for a band that stands above the spectrum
FLOOR = next(_rows)  # the noise of the wider spectrum, which no band of interference lifts
NOISY = next(_rows)  # the channel's own noise over that
LIFT = next(_rows)  # the deviation that its scores are in, over that of its neighbours
KINK = next(_rows)  # how sharply the level bends here, against how much it does nearby
PROMINENCE = next(_rows)  # how far a raised band stands out, against the wider spectrum's roughness
RECENT, LASTING, ONSET, AREA, RESTLESS, STRENGTH, SMOULDER = (next(_rows) for _ in range(7))  # sums over past rows
A, B, C, D, E, F, G, H = (next(_rows) for _ in range(8))  # scratch
Z = next(_rows)  # four rings, each of the last `RING` rows: scores against the background,
EVIDENCE = Z + RING  # the evidence of interference in each sample,
BOX = EVIDENCE + RING  # its sum over eight channels,
JUMP = BOX + RING  # and the size of the change from the row before, or infinity where unknown
N_QUANTITIES = JUMP + RING


class Tuning(Settings):
    """Conditioning's constants, in deviations of the noise or as rates per row. A model file stores its own."""

    # Evidence is `linear * z + square * (z**2 - 1)`, with z capped.
    z_cap: float = 6.75
    linear: float = 0.273
    square: float = 0.393
    crowd_cap: float = 2.63  # the most that one sample adds to a sum over channels
    lasting_rate: float = 0.0559
    lasting_cap: float = 4.5
    onset_cost: float = 1.06
    onset_step: float = 3.92
    onset_cap: float = 13.7
    smoulder_cap: float = 9.0
    smoulder_strong: float = 6.0  # a sample beyond this is no faint carrier's, and counts against one
    # The tracker's gains, and how they grow when residuals are not white.
    own_gain: float = 0.0286
    own_gain_growth: float = 0.267
    shared_gain: float = 0.146
    shared_gain_growth: float = 0.331
    shared_gain_cap: float = 0.85
    own_slope: float = 0.258
    shared_slope: float = 0.351
    slope_decay: float = 0.025
    sway_allowance: float = 1.24
    surge_allowance: float = 1.12
    sway_rate: float = 0.0222
    # What the tracker declines to learn from.
    outlier: float = 8.75
    outlier_fade: float = 0.817
    busy: float = 10.6
    busy_fade: float = 0.479
    busy_own_weight: float = 0.198
    busy_shared_weight: float = 0.642
    jump: float = 1.13
    jump_fade: float = 2.31
    jump_weight: float = 0.156
    lag_rate: float = 0.334
    # When it gives way to a level that has moved.
    stray: float = 8.21
    stray_decay: float = 0.419
    fall_urgency: float = 0.32
    quiet: float = 3.13  # the largest change from row to row in a sample that may be background
    loud_fall_urgency: float = 0.0822
    home_urgency: float = 0.725
    rise_urgency: float = 0.00537
    crowd_urgency: float = 0.138
    adopted_trust: float = 10.3
    first_trust: float = 3.56
    trust_decay: float = 0.0461
    # The noise.
    noise_rate: float = 0.00664
    noise_cap: float = 3.93
    noise_scale: float = 1.67
    noise_rise_weight: float = 0.0796
    noise_fall_weight: float = 0.926
    own_noise_share: float = 0.516
    own_noise_cap: float = 1.22
    floor_cap: float = 1.19
    kept_noise_cap: float = 4.81
    step_noise: float = 0.611
    # When neighbours speak for a channel, or the wider spectrum for a band.
    rough_allowance: float = 0.0927
    rough_allowance_early: float = 2.5
    odd: float = 6.9
    dip: float = 2.92  # a channel further below its neighbours than this keeps its own level
    odd_spread: float = 1.73
    kink_noise: float = 0.113
    raised_roughness: float = 7.61
    raised_noise: float = 0.914
    raised_spread: float = 2.5

    def record(self) -> NDArray[Any]:
        """The constants as a one-element record array, which kernels read by name."""
        values = self.model_dump()
        return np.array([tuple(values.values())], [(name, np.float32) for name in values])


def new_state(channels: int) -> State:
    width = whole_vectors(channels) + 2 * HALO
    width += LANES * (width // LANES % 2 == 0)  # an odd number of cache lines keeps the rows in different sets
    return aligned_zeros(int(N_QUANTITIES), width)


@kernel
def median3(a: Any, b: Any, c: Any) -> Any:
    return maximum(minimum(a, b), minimum(maximum(a, b), c))


@kernel
def sum4(s: State, row: int, f: int, stride: int) -> Any:
    """The sum of four channels, from `f` upwards."""
    first = load(s, (row, f)) + load(s, (row, f + stride))
    return first + (load(s, (row, f + 2 * stride)) + load(s, (row, f + 3 * stride)))


@kernel
def mirror(s: State, row: int, n: int, reach: int) -> None:
    """Fill `reach` channels of each halo by reflection about the band's edges."""
    line = s[row]
    low, high = np.uint64(HALO), np.uint64(HALO + n - 1)
    for i in range(reach):
        k, inward = np.uint64(i + 1), np.uint64(min(i, n - 1))
        line[low - k] = line[low + inward]
        line[high + k] = line[high - inward]
