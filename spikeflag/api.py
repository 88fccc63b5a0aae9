"""`spikeflag.flag`, for arrays and for the containers that astronomers keep them in."""

import dataclasses
import sys
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from observations.frequencies import UNITS, Range, ranges_of, within
from runtime.detector import Detector, Protection, check_samples, checked_axes
from sim.model import Model, load_model
from spikeflag_base.arrays import Booleans, Doubles

if TYPE_CHECKING:
    from dask.array import Array as DaskArray
    from pyuvdata import UVData
    from xarray import DataArray

Kept = TypeVar("Kept", "DataArray", "DaskArray")  # containers whose flags come in another of their kind

_SECONDS = {"us": 1e-6, "ms": 1e-3, "millisecond": 1e-3, "s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60}
_SECONDS |= {"h": 3600, "hour": 3600, "d": 86400, "day": 86400}


def _is(value: object, module: str, name: str) -> bool:
    """Without importing: a value of a library's type means that the library is loaded."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


@dataclasses.dataclass(frozen=True)
class _Call:
    model: Model | None
    backend: str
    sensitivity: float
    protect: list[Range]
    threads: int | None
    frequencies: ArrayLike | None
    integration: float | None

    def detector(self) -> Detector:
        return Detector(self.model, self.backend, self.sensitivity)

    def array(self, data: ArrayLike, mask: ArrayLike | None = None) -> Booleans:
        data, mask = check_samples(data, mask)
        axes = checked_axes(self.frequencies, self.integration, data.shape[-1])
        protected = within(self.protect, data.shape[-1], axes.frequencies) if self.protect else None
        with self.detector() as detector:
            return detector.flag(data, mask, protected, self.threads, axes)

    def dask(self, data: "DaskArray", mask: ArrayLike | None) -> "DaskArray | Booleans":
        import dask.array

        if data.ndim < 2:
            return self.array(np.empty(data.shape))
        checked_axes(self.frequencies, self.integration, data.shape[-1])
        data = data.rechunk(
            dict.fromkeys(range(data.ndim - 2), "auto") | {-2: -1, -1: -1} if max(data.numblocks[-2:]) > 1 else {}
        )
        masks = (
            [] if mask is None else [dask.array.broadcast_to(dask.array.asarray(mask), data.shape).rechunk(data.chunks)]
        )
        one_thread = dataclasses.replace(self, threads=1)
        return dask.array.map_blocks(one_thread.array, data, *masks, meta=np.empty((0,) * data.ndim, bool))

    def xarray(self, data: "DataArray", mask: ArrayLike | None) -> "DataArray":
        import xarray

        named = [
            [dim for dim in data.dims if any(word in str(dim).lower() for word in words)]
            for words in (["time"], ["freq", "chan"])
        ]
        others = [dim for dim in data.dims if [dim] not in named]
        if data.ndim < 2 or max(map(len, named)) > 1:
            raise ValueError(f"cannot tell time and frequency among the dimensions {data.dims}; rename them so")
        core = [dims[0] if dims else others.pop() for dims in named[::-1]][::-1]
        times, channels = (data[dim] if dim in data.coords else None for dim in core)
        call = dataclasses.replace(
            self,
            frequencies=_in_hertz(channels) if self.frequencies is None else self.frequencies,
            integration=_seconds_apart(times) if self.integration is None else self.integration,
        )
        within(self.protect, data.sizes[core[1]], checked_axes(call.frequencies, None, data.sizes[core[1]]).frequencies)
        if not (mask is None or isinstance(mask, xarray.DataArray)):
            mask = data.copy(data=np.broadcast_to(mask, data.shape))
        inputs = [data] if mask is None else [data, mask.broadcast_like(data)]
        flags: DataArray = xarray.apply_ufunc(
            call.any, *inputs, input_core_dims=[core] * len(inputs), output_core_dims=[core], dask="allowed"
        )
        return flags.transpose(*data.dims).rename("flags")

    def uvdata(self, data: "UVData", mask: ArrayLike | None) -> Booleans:
        from observations.formats.uvdata import from_uvdata
        from runtime.arrays.detector import ArrayDetector
        from runtime.files.observing import Selection, find

        if self.frequencies is not None or self.integration is not None:
            raise ValueError("a UVData knows its own frequencies and times; leave out frequencies and integration")
        observation = from_uvdata(data, mask=mask)
        selection = Selection(protect=self.protect, threads=self.threads)
        detector = ArrayDetector(self.model, self.backend, self.sensitivity)
        with detector, find(detector, [observation], selection) as findings:
            return np.concatenate([flags for _, _, flags in findings.blocks(observation.tables[0])])

    def any(self, data: "ArrayLike | UVData", mask: ArrayLike | None = None) -> "Booleans | DataArray | DaskArray":
        if _is(data, "pyuvdata", "UVData"):
            return self.uvdata(data, mask)
        if _is(data, "xarray", "DataArray"):
            return self.xarray(cast("DataArray", data), mask)
        return self.dask(cast("DaskArray", data), mask) if _is(data, "dask.array", "Array") else self.array(data, mask)


def _in_hertz(axis: "DataArray | None") -> Doubles | None:
    """An xarray coordinate, if its `units` say that it is a frequency or, with none, if it can only be in Hz."""
    if axis is None or axis.dtype.kind not in "iuf":
        return None
    unit = "".join(axis.attrs.get("units", "")).lower()
    values = np.asarray(axis.values, float) * UNITS.get(unit or "hz", np.nan)
    return values if len(values) and np.isfinite(values).all() and values.min() >= (1e5 if unit else 1e6) else None


def _seconds_apart(axis: "DataArray | None") -> float | None:
    """The usual step of an xarray coordinate that holds dates, durations, or numbers with `units` of time."""
    if axis is None or len(axis) < 2 or axis.dtype.kind not in "iufmM":
        return None
    steps = np.diff(axis.values)
    if axis.dtype.kind in "mM":
        seconds = np.median(steps / np.timedelta64(1, "s"))
    else:
        unit = "".join(axis.attrs.get("units", "")).lower().partition(" ")[0]
        seconds = np.median(steps) * _SECONDS.get(unit if len(unit) < 3 else unit.removesuffix("s"), np.nan)
    return float(seconds) if seconds > 0 else None


@overload
def flag(
    data: Kept, model: str | Path | Model | None = ..., backend: str = ..., mask: ArrayLike | None = ...,
    sensitivity: float = ..., protect: Protection = ..., threads: int | None = ...,
    frequencies: ArrayLike | None = ..., integration: float | None = ...,
) -> Kept: ...  # fmt: skip


@overload
def flag(
    data: "ArrayLike | UVData", model: str | Path | Model | None = ..., backend: str = ...,
    mask: ArrayLike | None = ..., sensitivity: float = ..., protect: Protection = ..., threads: int | None = ...,
    frequencies: ArrayLike | None = ..., integration: float | None = ...,
) -> Booleans: ...  # fmt: skip


def flag(
    data: "ArrayLike | UVData",
    model: str | Path | Model | None = None,
    backend: str = "fast",
    mask: ArrayLike | None = None,
    sensitivity: float = 1,
    protect: Protection = (),
    threads: int | None = None,
    frequencies: ArrayLike | None = None,
    integration: float | None = None,
) -> "Booleans | DataArray | DaskArray":
    """Flag (..., time, frequency) data, real or complex. Returns booleans of the same shape; `data` is not changed.

    Each leading index is a stream of its own. Samples under `mask`, NaN, infinity and exact zeros come back flagged,
    and affect no other. `sensitivity` multiplies the odds of interference: above 1 flags more. `protect` lists ranges
    that get no detections, as (first, last) channels or as text such as "1419-1422MHz".

    `frequencies` gives each channel's frequency in Hz, and `integration` the seconds from one row to the next. With
    them, dispersed pulses and the well-known spectral lines are recognised as sky, and kept.

    An xarray array keeps its labels, which supply those two, and a Dask array stays lazy. For a pyuvdata `UVData`
    the result has the shape of its `flag_array`, includes it, and has the polarisations flagged together.
    """
    chosen = None if model is None else load_model(model)
    return _Call(chosen, backend, sensitivity, ranges_of(protect), threads, frequencies, integration).any(data, mask)
