"""Frequency ranges as people type them, such as `1419-1422MHz` or `100-120ch`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

UNITS = {"hz": 1.0, "khz": 1e3, "mhz": 1e6, "ghz": 1e9}
_NUMBER, _UNIT = r"(\d+\.?\d*(?:e\+?\d+)?|\.\d+)", r"([kmg]?hz|ch)"
_RANGE = re.compile(rf"{_NUMBER}{_UNIT}?(?:[-~:\N{{EN DASH}}]{_NUMBER})?{_UNIT}")


@dataclass(frozen=True)
class Range:
    """From `low` to `high`, both included, in Hz or in channels as the file numbers them from 0."""

    low: float
    high: float
    in_channels: bool = False

    @classmethod
    def parse(cls, text: str) -> "Range":
        if not (match := _RANGE.fullmatch("".join(text.lower().split()))):
            raise ValueError(f"cannot read the range {text!r}; write it with a unit, as 1419-1422MHz or 100-120ch")
        first, first_unit, second, unit = match.groups()
        if ((first_unit or unit) == "ch") != (unit == "ch"):
            raise ValueError(f"the range {text!r} mixes channels and frequencies; use one unit")
        ends = float(first) * UNITS.get(first_unit or unit, 1), float(second or first) * UNITS.get(unit, 1)
        return cls(min(ends), max(ends), unit == "ch")


def ranges_of(protect: Any) -> list[Range]:
    """From one text, or from a list of texts and (first, last) channels."""
    ranges = []
    for item in [protect] if isinstance(protect, str) else protect:
        if not isinstance(item, str) and (
            np.shape(item) != (2,) or np.asarray(item).dtype.kind not in "iu" or min(item) < 0
        ):
            raise ValueError(
                f"protect takes a list of (first, last) channels, or of texts like '1419-1422MHz'; not {item!r}"
            )
        ranges.append(Range.parse(item) if isinstance(item, str) else Range(min(item), max(item), True))
    return ranges


def within(ranges: Iterable[Range], channels: int, frequencies: NDArray[np.float64] | None) -> NDArray[np.bool_]:
    """The channels that overlap any range, so that a range narrower than a channel still counts."""
    inside = np.zeros(channels, bool)
    for span in ranges:
        if span.in_channels:
            if span.low >= channels:
                raise ValueError(f"cannot protect channel {span.low:.0f}: the data has channels 0 to {channels - 1}")
            centres, reach = np.arange(channels, dtype=float), 0.0
        elif frequencies is None:
            raise ValueError("this data has no frequency axis; give the range to protect in channels, as 100-120ch")
        else:
            centres, reach = (
                frequencies,
                0.499 * float(np.median(np.abs(np.diff(frequencies)))) if channels > 1 else 0.0,
            )
        inside |= (centres >= span.low - reach) & (centres <= span.high + reach)
    return inside
