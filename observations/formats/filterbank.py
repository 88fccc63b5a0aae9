"""SIGPROC filterbank files. `your` reads the header alone: it would map the data whole, and takes 8 bits or more."""

import contextlib
import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from observations.formats.hdf5 import DAY_S
from observations.table import Choices, Flags, Observation, Rows, Table, runs
from spikeflag_base.extras import require

_MAX_HEADER = 4096
_DTYPES = {1: "u1", 2: "u1", 4: "u1", 8: "u1", 16: "<u2", 32: "<f4"}


def _header(path: Path) -> tuple[Any, int]:
    from your.formats.pysigproc import SigprocFile

    header = SigprocFile()
    header._type = header._type | {"nsamples": "int", "refdm": "double", "period": "double", "signed": "byte"}
    with path.open("rb") as file:
        start = io.BytesIO(file.read(_MAX_HEADER))
    header.read_header(start)
    if not header.nchans or header.nchans < 0 or header.nbits not in _DTYPES:
        raise ValueError(f"{path} has no filterbank header with channels of 1 to 32 bits; check that it is SIGPROC's")
    return header, start.tell()


class FilterbankTable(Table):
    def __init__(self, path: Path) -> None:
        header, self._offset = _header(path)
        self._path, self._bits = path, header.nbits
        self._dtype = np.dtype("i1" if header.nbits == 8 and getattr(header, "signed", 0) else _DTYPES[header.nbits])
        self.channels, self.polarisations, self.itemsize = header.nchans, header.nifs or 1, self._dtype.itemsize
        self._row_bytes, odd = divmod(self.channels * self.polarisations * self._bits, 8)
        self.rows, rest = divmod(path.stat().st_size - self._offset, max(self._row_bytes, 1))
        if rest or odd:
            raise ValueError(f"{path} is cut short: it ends {rest:,} bytes into a spectrum; copy it again")
        self.stream_length = self.rows
        self.shape = (self.rows, *[self.polarisations] * (self.polarisations > 1), self.channels)
        if header.fch1 is not None and header.foff is not None:
            self.frequencies = (header.fch1 + header.foff * np.arange(self.channels)) * 1e6
        if header.tstart and header.tsamp:
            self.span_s = header.tstart * DAY_S, header.tstart * DAY_S + self.rows * header.tsamp

    def samples(self, rows: Rows) -> NDArray[Any]:
        size = self._row_bytes
        pieces = [
            np.fromfile(self._path, "u1", (r.stop - r.start) * size, offset=self._offset + r.start * size)
            for r, _ in runs(rows)
        ]
        values = np.concatenate(pieces).view(self._dtype)
        if self._bits < 8:  # the first sample is in the lowest bits
            values = (values[:, None] >> np.arange(0, 8, self._bits, dtype=np.uint8)) & np.uint8(2**self._bits - 1)
        return values.reshape(-1, self.polarisations, self.channels).swapaxes(1, 2)

    def place(self, target: Any, start: int, flags: Flags) -> None:
        super().place(target, start, flags.swapaxes(1, 2))


def open_file(path: Path, choices: Choices, stack: contextlib.ExitStack) -> Observation:
    require(f"reading {path}", "your")
    return Observation(path, "filterbank", [FilterbankTable(path)])
