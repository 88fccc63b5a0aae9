"""Plain arrays of (..., time, frequency): .npy and .npz, and what the HDF5 and FITS readers build on."""

import contextlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from observations.table import Choices, Flags, Observation, Rows, Table, runs
from spikeflag_base.arrays import load_array, load_member, member_sizes
from spikeflag_base.names import suggest


class ArrayTable(Table):
    """`view` gives anything that can be sliced. It is called for each read, so that mapped pages are let go."""

    def __init__(
        self, path: Path, view: Callable[[], Any], shape: tuple[int, ...], dtype: Any, frequency_first: bool
    ) -> None:
        if np.dtype(dtype).kind not in "iufc":
            raise ValueError(f"{path} holds {np.dtype(dtype)}, not real or complex numbers; give the data itself")
        if len(shape) < 2 or (frequency_first and len(shape) > 2):
            needed = "(frequency, time)" if frequency_first else "(..., time, frequency)"
            raise ValueError(f"{path} has the shape {shape}, and flagging needs {needed}; save it in that shape")
        self._view, self._transposed, self.shape, self.itemsize = view, frequency_first, shape, np.dtype(dtype).itemsize
        self.stream_length, self.channels = shape[::-1] if frequency_first else shape[-2:]
        self.rows = math.prod(shape[:-2]) * self.stream_length

    def _pieces(self, stretch: slice) -> Iterator[tuple[Any, ...]]:
        """Indices into the array that cover a stretch of rows, in order."""
        row, length = stretch.start, self.stream_length
        while row < stretch.stop:
            stream, time = divmod(row, length)
            lead = np.unravel_index(stream, self.shape[:-2])
            whole = min((stretch.stop - row) // length, self.shape[-3] - lead[-1]) if lead and time == 0 else 0
            count = whole * length or min(stretch.stop - row, length - time)
            index = (*lead[:-1], slice(lead[-1], lead[-1] + whole)) if whole else (*lead, slice(time, time + count))
            yield (slice(None), *index) if self._transposed else index, count
            row += count

    def samples(self, rows: Rows) -> NDArray[Any]:
        view = self._view()
        pieces = [np.asarray(view[index]) for stretch, _ in runs(rows) for index, _ in self._pieces(stretch)]
        return np.concatenate([(piece.T if self._transposed else piece).reshape(-1, *self.cell) for piece in pieces])

    def place(self, target: Any, start: int, flags: Flags) -> None:
        for index, count in self._pieces(slice(start, start + len(flags))):
            piece, flags = flags[:count, :, 0], flags[count:]
            whole_streams = len(index) == len(self.shape) - 2
            target[index] = piece.T if self._transposed else piece.reshape(-1, *self.shape[-1 - whole_streams :])


def pick(path: Path, names: list[str], wanted: str | None) -> str:
    """The array to flag: the one named, the only one, or the one called `data`."""
    if wanted is not None and wanted.strip("/") not in names:
        raise ValueError(f"{path} holds no array {wanted!r}; {suggest(wanted, names)}")
    if wanted is None and len(names) != 1 and "data" not in names:
        raise ValueError(f"{path} holds {len(names)} arrays ({', '.join(names[:8])}); name one with --column")
    return wanted.strip("/") if wanted else names[0] if len(names) == 1 else "data"


def open_file(path: Path, choices: Choices, stack: contextlib.ExitStack) -> Observation:
    packed = path.suffix.lower() == ".npz"
    array = load_member(path, pick(path, list(member_sizes(path)), choices.column)) if packed else load_array(path)
    view = (lambda: array) if packed else (lambda: load_array(path))
    return Observation(path, "NumPy", [ArrayTable(path, view, array.shape, array.dtype, bool(choices.frequency_first))])
