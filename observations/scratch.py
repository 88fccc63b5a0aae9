"""Rows kept on disk while a file is flagged, so that memory does not grow with its length."""

import math
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from observations.table import Flags, Rows, runs


def pack(flags: Flags) -> NDArray[np.uint8]:
    """Each row of flags as bits."""
    return np.packbits(flags.reshape(len(flags), -1), axis=1)


def unpack(packed: NDArray[np.uint8], cell: tuple[int, int]) -> Flags:
    return np.unpackbits(packed, axis=1, count=math.prod(cell)).view(bool).reshape(-1, *cell)


class RowFile:
    """A nameless file of equal rows, all zero at first. Threads may read and write different rows at once."""

    def __init__(self, folder: Path | None, rows: int, cell: tuple[int, ...], dtype: Any) -> None:
        self._cell, self._dtype, self._size = cell, dtype, math.prod(cell) * np.dtype(dtype).itemsize
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._file.truncate(rows * self._size)

    def read(self, rows: Rows) -> NDArray[Any]:
        out = np.empty((len(rows), *self._cell), self._dtype)
        for stretch, part in runs(rows):
            os.preadv(self._file.fileno(), [out[part]], stretch.start * self._size)  # type: ignore[list-item]
        return out

    def write(self, rows: Rows, values: NDArray[Any]) -> None:
        for stretch, part in runs(rows):
            data, offset = np.ascontiguousarray(values[part]).data.cast("B"), stretch.start * self._size
            while len(data):  # a short write is followed by one that raises the cause
                written = os.pwrite(self._file.fileno(), data, offset)
                data, offset = data[written:], offset + written

    def close(self) -> None:
        self._file.close()
