"""What the reference knows of each channel, and its few windows along frequency."""

from collections.abc import Sequence

import numpy as np

from coding.conditioning import state
from spikeflag_base.arrays import Floats

RINGS = ("z", "evidence", "box", "jump", "sample", "baseline", "over_past", "shared")


class Channels:
    """A view of a state by name: `c.level` is its row `LEVEL`, which `coding.conditioning.state` describes.

    Each is (channel,), except that those in `RINGS` are (row % RING, channel). Assigning to one writes the state.
    """

    count: int

    def __init__(self, values: Floats, count: int) -> None:
        vars(self).update(_values=values[:, state.HALO : state.HALO + count], count=count)

    def __getattr__(self, name: str) -> Floats:
        row = getattr(state, name.upper())
        return self._values[row : row + state.RING] if name in RINGS else self._values[row]

    def __setattr__(self, name: str, values: Floats | float) -> None:
        getattr(self, name)[...] = values


def mirrored(values: Floats, offsets: Sequence[int]) -> Floats:
    """(offset, channel): the values at so many channels from each, reflected once at the band's edges."""
    count = len(values)
    places = np.add.outer(offsets, np.arange(count))
    places = np.where(places < 0, -1 - places, np.where(places >= count, 2 * count - 1 - places, places))
    return values[places.clip(0, count - 1)]


def padded(values: Floats, offsets: Sequence[int]) -> Floats:
    """The same with zeros beyond the edges."""
    reach = max(map(abs, offsets))
    return np.pad(values, reach)[np.add.outer(offsets, np.arange(len(values))) + reach]


def nine(stride: int) -> range:
    return range(-4 * stride, 5 * stride, stride)


def running_median(values: Floats, stride: int) -> Floats:
    """Of nine channels, `stride` apart."""
    return np.median(mirrored(values, nine(stride)), 0)
