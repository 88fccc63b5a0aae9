"""What can be proved, for every possible input, about a layer's 24-bit state."""

from typing import NamedTuple

import numpy as np

from sim.network import SCALE, STATE_LIMIT, UNITY, Layer


class Bounds(NamedTuple):
    """The largest sizes that any input can bring about; infinite where nothing decays."""

    current: float
    voltage: float

    @property
    def safe(self) -> bool:
        return max(self) < STATE_LIMIT - 1


def bounds(layer: Layer) -> Bounds:
    weights = layer.fan_in()
    with np.errstate(divide="ignore", invalid="ignore"):  # 0 / 0 is a neuron that nothing drives that way
        up = np.nan_to_num(SCALE * weights.clip(min=0).sum(1) / (layer.current_decay / UNITY), posinf=np.inf)
        down = np.nan_to_num(SCALE * -weights.clip(max=0).sum(1) / (layer.current_decay / UNITY), posinf=np.inf)
        sinking = np.nan_to_num((down - SCALE * layer.bias).clip(min=0) / (layer.voltage_decay / UNITY), posinf=np.inf)
    rising = up + SCALE * (layer.bias + layer.threshold)  # a spike resets the voltage, so it never climbs further
    return Bounds(float(max(up.max(), down.max())), float(max(sinking.max(), rising.max())))
