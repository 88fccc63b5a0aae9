"""The constants that steer conditioning, and the switches of its optional stages."""

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from spikeflag_base.settings import Settings

# What version 1 of the model file called some constants, and how it behaved where it had no setting.
_RENAMED = {
    "onset_cost": "cusum_cost",
    "onset_step": "cusum_step",
    "onset_cap": "cusum_cap",
    "smoulder_gain": "variance_cusum_gain",
    "smoulder_cost": "variance_cusum_cost",
    "smoulder_cap": "variance_cusum_cap",
    "smoulder_strong": "variance_cusum_outlier",
    "sway_allowance": "red_noise_allowance",
    "surge_allowance": "shared_noise_allowance",
    "sway_rate": "red_noise_rate",
}
STAGES = (
    "follow_gain",
    "find_wide_bands",
    "find_sweeps",
    "find_wander",
    "find_faint_carriers",
    "know_lines",
    "know_quantisation",
    "keep_past",
    "know_returns",
    "skip_bands",
)
# Version 2 stored every setting but these.
_VERSION_2 = {
    "keep_past": False,
    "know_returns": False,
    "skip_bands": False,
    "rise_kept": 0.0,
    "fall_kept": 0.0,
    "band_contrast": 0.6,
    "faint_stride": 2,
    "faint_offset": 0.85,
    "faint_least_variance": 1.0,
}
_VERSION_1 = _VERSION_2 | dict.fromkeys(STAGES, False) | {"fall_as_jump": 1.0}


class Tuning(Settings):
    """Sizes are in deviations of the noise, and rates are for each row. A model file stores its own values."""

    # The optional stages.
    follow_gain: bool = True
    find_wide_bands: bool = True
    find_sweeps: bool = True
    find_wander: bool = True
    find_faint_carriers: bool = True
    know_lines: bool = True
    know_quantisation: bool = True
    keep_past: bool = True
    know_returns: bool = True
    skip_bands: bool = True
    # Evidence is `linear * z + square * (z**2 - 1)`, with z capped.
    z_cap: float = 6.24
    linear: float = 0.192
    square: float = 0.388
    crowd_cap: float = 2.01  # the most that one sample adds to a sum over channels
    lasting_rate: float = 0.0424
    lasting_cap: float = 4.5
    cusum_cost: float = 1.32
    cusum_step: float = 3.87
    cusum_cap: float = 14.1
    variance_cusum_gain: float = 0.403
    variance_cusum_cost: float = 0.424
    variance_cusum_cap: float = 8.51
    variance_cusum_outlier: float = 6.06  # a sample beyond this is no faint carrier's, and counts against one
    # The tracker's gains, and how they grow when residuals are not white.
    own_gain: float = 0.0344
    own_gain_growth: float = 0.268
    shared_gain: float = 0.09
    shared_gain_growth: float = 0.6
    shared_gain_cap: float = 0.578
    own_slope: float = 0.121
    shared_slope: float = 0.212
    slope_decay: float = 0.0423
    red_noise_allowance: float = 1.18
    shared_noise_allowance: float = 1.19
    red_noise_rate: float = 0.025
    # What the tracker declines to learn from.
    outlier: float = 4.78
    outlier_fade: float = 1.06
    busy: float = 12.6
    busy_fade: float = 0.252
    busy_own_weight: float = 0.248
    busy_shared_weight: float = 0.506
    jump: float = 0.72
    jump_fade: float = 3.54
    jump_weight: float = 0.129
    fall_as_jump: float = -1.0  # -1 if a sudden fall that channels share counts as a jump, and 1 if it does not
    lag_rate: float = 0.229
    # When it gives way to a level that has moved.
    stray: float = 4.02
    stray_decay: float = 0.796
    fall_urgency: float = 0.162
    quiet: float = 4.18  # the largest change from row to row in a sample that may be background
    loud_fall_urgency: float = 0.126
    lone_fall_urgency: float = 0.012
    home_urgency: float = 0.403
    rise_urgency: float = 0.00974
    crowd_urgency: float = 0.0496
    adopted_trust: float = 5.06
    first_trust: float = 1.67
    trust_decay: float = 0.0437
    # The noise.
    noise_rate: float = 0.00567
    noise_cap: float = 2.88
    noise_scale: float = 1.61
    noise_rise_weight: float = 0.104
    noise_fall_weight: float = 0.87
    own_noise_share: float = 0.801
    own_noise_cap: float = 1.17
    floor_cap: float = 1.18
    kept_noise_cap: float = 2.88
    step_noise: float = 0.504
    # When neighbours speak for a channel, or the wider spectrum for a band.
    rough_allowance: float = 0.0706
    rough_allowance_early: float = 2.26
    odd: float = 6.34
    dip: float = 2.6  # a channel further below its neighbours than this keeps its own level
    odd_spread: float = 1.94
    kink_noise: float = 0.0861
    raised_roughness: float = 7.98
    raised_noise: float = 0.613
    raised_spread: float = 2.9

    # When a change that a region of channels shares is the receiver's gain or the sky.
    gain_least: float = 0.22
    gain_least_near_noise: float = 0.5  # where the level is less than `gain.BRIGHT` times the noise
    gain_limit: float = 0.39
    gain_limit_growth: float = 2.05
    gain_pace_decay: float = 0.816
    gain_jitter_allowance: float = 4.0
    gain_jitter_rate: float = 0.03
    # The log-odds of a faint carrier grow by `faint_gain * z**2 - faint_cost` in each row.
    faint_gain: float = 0.254
    faint_cost: float = 0.39
    faint_cap: float = 16.7
    faint_outlier: float = 5.5
    faint_stride: int = Field(4, ge=1, le=16)  # between the nine neighbours whose median variance is the usual one
    faint_offset: float = 1.0  # turns their excess variance into a variance
    faint_least_variance: float = 0.352
    # The shares of a rise and of a fall of the level that are still remembered 8 rows later.
    rise_kept: float = 0.92
    fall_kept: float = 0.467
    # When a step in the spectrum is the edge of a band.
    edge_roughness: float = 2.55
    edge_noise: float = 0.656
    band_contrast: float = 0.3  # the least product of a band's sharpness and its height over the level beside it

    @model_validator(mode="before")
    @classmethod
    def _from_earlier_versions(cls, values: object) -> object:
        if isinstance(values, dict) and values.keys() & _RENAMED:
            return _VERSION_1 | {_RENAMED.get(name, name): value for name, value in values.items()}
        if isinstance(values, dict) and values.keys() == cls.model_fields.keys() - _VERSION_2:
            return _VERSION_2 | values
        return values

    def record(self) -> NDArray[np.void]:
        """The constants as a one-element record array, which kernels read by name."""
        values = self.model_dump()
        return np.array([tuple(values.values())], [(name, np.float32) for name in values])
