"""Flagging arrays: a model, a backend and a sensitivity, on whole streams or live."""

import dataclasses
import functools
import math
import numbers
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from coding.bands import Bands
from coding.conditioning.axes import UNKNOWN, Axes
from coding.patches import Patches
from observations.frequencies import ranges_of, within
from runtime.backends import Backend, open_backend
from runtime.streams import BLOCK, FOUND, Abreast, Flags, Stream, Verdicts, as_flags
from sim.model import Model, load_model
from sim.network import Network
from sim.units import BIASES, SCALE
from spikeflag_base.arrays import Array

MAX_CHANNELS = 2**18
Protection = str | Iterable[str | tuple[int, int]]  # texts such as "1419-1422MHz", or (first, last) channels
_LOWEST_HZ = 1e5  # a band that ends below this was given in MHz or GHz
SENSITIVITIES = (1e-4, 1e4)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.lru_cache(16)
def with_sensitivity(network: Network, sensitivity: float) -> Network:
    """Training makes the output voltage the log of the odds of interference, so a bias multiplies those odds."""
    neuron = network.neuron(last := network.outputs[0].source)
    bias = np.clip(neuron.per_channel()["bias"] + round(SCALE * math.log(sensitivity)), *BIASES)
    return network.with_neuron(last, dataclasses.replace(neuron, bias=bias))  # type: ignore[call-arg]


def check_samples(data: ArrayLike, mask: ArrayLike | None) -> tuple[Array, Flags | None]:
    """`data` as (..., time, frequency) numbers, and the mask, with that of a masked array, in the same shape."""
    array = np.asarray(data)
    if array.dtype.kind not in "iufc":
        raise ValueError(f"the data must be real or complex numbers, not {array.dtype}")
    if array.ndim < 2:
        raise ValueError(f"the data has the shape {array.shape}; it needs (..., time, frequency), so add an axis")
    if array.shape[-1] > MAX_CHANNELS:
        raise ValueError(
            f"the data has {array.shape[-1]:,} channels, and the limit is {MAX_CHANNELS:,}; "
            "check that frequency is the last axis, or flag the band in parts"
        )
    if mask is not None:
        try:
            mask = np.broadcast_to(np.asarray(mask, bool), array.shape)
        except ValueError:
            raise ValueError(
                f"the mask has the shape {np.shape(mask)}, the data {array.shape}; make them agree"
            ) from None
    if np.ma.is_masked(data):
        mask = np.ma.getmaskarray(data) if mask is None else mask | np.ma.getmaskarray(data)
    return array, mask  # type: ignore[return-value]


def checked_axes(frequencies: ArrayLike | None, integration: float | None, channels: int) -> Axes:
    """What a caller says of the axes, in Hz and seconds or as Astropy quantities."""
    if hasattr(frequencies, "to_value"):
        frequencies = frequencies.to_value("Hz")  # type: ignore[union-attr]
    if hasattr(integration, "to_value"):
        integration = integration.to_value("s")  # type: ignore[union-attr]
    if frequencies is not None:
        frequencies = np.asarray(frequencies)
        if frequencies.shape != (channels,) or frequencies.dtype.kind not in "iuf":
            raise ValueError(
                f"frequencies must be one number in Hz for each of the {channels:,} channels, not {frequencies.dtype} "
                f"of the shape {frequencies.shape}"
            )
        frequencies = frequencies.astype(np.float64)
        if not (np.isfinite(frequencies) & (frequencies >= 0)).all():
            raise ValueError("some frequencies are negative or not finite; give each channel's frequency in Hz")
        if channels and frequencies.max() < _LOWEST_HZ:
            raise ValueError(
                f"the highest of the frequencies is {frequencies.max():g}, and they must be in Hz; multiply MHz by 1e6"
            )
    if integration is not None and not (isinstance(integration, numbers.Real) and 0 < integration < math.inf):
        raise ValueError(f"integration must be the seconds from one row to the next, above 0, not {integration!r}")
    return Axes(frequencies if channels else None, None if integration is None else float(integration))


def spare(verdicts: Verdicts, protected: Flags | None) -> Verdicts:
    """Withdraw the detections in protected channels."""
    if protected is not None and protected.any():
        verdicts &= np.where(protected, np.uint8(0xFF ^ FOUND), np.uint8(0xFF))
    return verdicts


class Detector:
    """Use it in a `with` block, which ends the backend."""

    def __init__(
        self, model: str | Path | Model | None = None, backend: str | Backend = "fast", sensitivity: float = 1
    ) -> None:
        self.model = load_model("default" if model is None else model)
        if self.model.coding and self.model.coding.kind == "pooled":
            raise ValueError(f"{self.model.name} judges whole arrays; call flag_visibilities, or use 'default'")
        if not isinstance(self.model.coding, Bands | Patches):
            kind = "a classifier" if self.model.coding else "a bare network"
            raise ValueError(f"{self.model.name} is {kind}, with no coding for telescope data; use 'default'")
        if not SENSITIVITIES[0] <= sensitivity <= SENSITIVITIES[1]:
            raise ValueError(f"the sensitivity must be from 0.0001 to 10000, not {sensitivity}; 1 is the usual one")
        if sensitivity != 1 and not isinstance(self.model.coding, Bands):
            raise ValueError(f"{self.model.name} was not trained to give odds, so it has no sensitivity; leave it at 1")
        self.coding: Bands | Patches = self.model.coding
        self.sensitivity = sensitivity
        self.network = with_sensitivity(self.model.network, sensitivity)
        self.backend = open_backend(backend) if isinstance(backend, str) else backend

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *_: object) -> None:
        self.backend.close()

    def stream(self, channels: int, length: int | None = None, axes: Axes = UNKNOWN) -> Stream:
        return Stream(self.coding, self.network, self.backend, channels, length, axes)

    def abreast(self, channels: int, count: int, axes: Axes) -> Abreast:
        return Abreast(self.coding, self.network, self.backend, channels, count, axes)

    def judge(self, data: Array, mask: Flags | None = None, threads: int = 1, axes: Axes = UNKNOWN) -> Verdicts:
        """The verdicts on whole streams, (..., time, frequency)."""
        verdicts = np.empty(data.shape, np.uint8)
        if not data.size:
            return verdicts
        times, channels = data.shape[-2:]
        rows, out = data.reshape(-1, channels), verdicts.reshape(-1, channels)
        masks = None if mask is None else mask.reshape(-1, channels)

        def run(part: slice, helper: ThreadPoolExecutor | None = None) -> None:
            length = times if len(out[part]) > times else None
            self.stream(channels, length, axes).push(
                rows[part], None if masks is None else masks[part], True, out[part], helper
            )

        threads = min(threads, data.size // (2 * BLOCK)) if self.backend.parallel else 1
        streams = len(rows) // times
        if threads <= 1:
            run(slice(None))
        elif streams == 1:
            with ThreadPoolExecutor(1) as helper:
                run(slice(None), helper)
        else:
            step = times * min(-(-streams // threads), max(64 * BLOCK // (times * channels), 1))
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(run, [slice(start, start + step) for start in range(0, len(rows), step)]))
        return verdicts

    def flag(
        self,
        data: ArrayLike,
        mask: ArrayLike | None = None,
        protected: Flags | None = None,
        threads: int | None = None,
        axes: Axes = UNKNOWN,
    ) -> Flags:
        array, mask = check_samples(data, mask)
        return as_flags(spare(self.judge(array, mask, threads or cores(), axes), protected))


class Flagger:
    """Flags live streams of spectra. The flags equal those of `spikeflag.flag` on the whole stream.

    The first come after a warm-up of 16 rows, and from then on they trail the data by 4 rows (on the Lava backends, by
    one more for each layer; with a patch model, by up to a patch). The other arguments are those of
    `spikeflag.flag`.
    """

    def __init__(
        self,
        n_channels: int,
        model: str | Path | Model | None = None,
        backend: str = "fast",
        sensitivity: float = 1,
        protect: Protection = (),
        frequencies: ArrayLike | None = None,
        integration: float | None = None,
    ) -> None:
        if not isinstance(n_channels, int | np.integer) or not 1 <= n_channels <= MAX_CHANNELS:
            raise ValueError(f"n_channels must be a whole number from 1 to {MAX_CHANNELS:,}, not {n_channels!r}")
        self.n_channels = int(n_channels)
        self._axes = checked_axes(frequencies, integration, self.n_channels)
        self._protected = within(ranges_of(protect), n_channels, self._axes.frequencies)
        self._detector = Detector(model, backend, sensitivity)
        self._stream: Stream | Abreast | None = None
        self._leading: tuple[int, ...] = ()

    def _start(self, leading: tuple[int, ...]) -> Stream | Abreast:
        detector, self._leading = self._detector, leading
        if not leading:
            return detector.stream(self.n_channels, axes=self._axes)
        if not (count := math.prod(leading)):
            raise ValueError(f"the leading axes {leading} hold no stream; give at least one")
        return detector.abreast(self.n_channels, count, self._axes)

    def _flags(self, stream: Stream | Abreast, rows: Array, mask: Flags | None, final: bool) -> Flags:
        if not self._leading:
            return as_flags(spare(stream.push(rows, mask, final), self._protected))
        shape = math.prod(self._leading), *rows.shape[-2:]
        verdicts = stream.push(rows.reshape(shape), None if mask is None else mask.reshape(shape), final)
        return as_flags(spare(verdicts, self._protected)).reshape(*self._leading, *verdicts.shape[1:])

    def push(self, rows: ArrayLike, mask: ArrayLike | None = None) -> Flags:
        """Take (..., time, frequency) rows, or one spectrum. Return the flags that are ready, which may be none.

        Each leading index is a stream of its own. Those axes must stay the same until the next `flush`.
        """
        rows, mask = check_samples(np.atleast_2d(rows), mask)
        if rows.shape[-1] != self.n_channels or (self._stream and rows.shape[:-2] != self._leading):
            wanted = ", ".join(map(str, [*(self._leading if self._stream else ()), "time", self.n_channels]))
            raise ValueError(f"the rows have the shape {rows.shape}; this Flagger takes ({wanted})")
        self._stream = self._stream or self._start(rows.shape[:-2])
        return self._flags(self._stream, rows, mask, False)

    def flush(self) -> Flags:
        """End the streams, and return the rest of their flags. The next `push` starts new ones."""
        stream, self._stream = self._stream, None
        none = np.zeros((*self._leading, 0, self.n_channels), np.float32)
        with self._detector:
            return self._flags(stream, none, None, True) if stream else none.astype(bool)
