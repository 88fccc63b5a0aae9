"""What every file format is read as: tables whose rows each hold one integration, as (frequency, polarisation)."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]  # in rising order
Flags = NDArray[np.bool_]
Labels = dict[str, NDArray[Any]]
MAX_WHOLE_BYTES = 4 << 30  # for a format that its library can only load whole


@dataclass(frozen=True)
class Choices:
    """What to read from a file, where it offers a choice."""

    column: str | None = None  # a Measurement Set's column, or the array in an HDF5 or .npz file
    frequency_first: bool | None = None  # for a 2-D array or FITS image


def runs(rows: Rows) -> Iterator[tuple[slice, slice]]:
    """Each stretch of consecutive rows: where it is in the file, and where in `rows`."""
    ends = [0, *(np.flatnonzero(np.diff(rows) != 1) + 1).tolist(), len(rows)] if len(rows) else []
    for start, stop in itertools.pairwise(ends):
        yield slice(int(rows[start]), int(rows[start]) + stop - start), slice(start, stop)


def take(dataset: Any, rows: Rows) -> NDArray[Any]:
    """Rows of an HDF5 dataset, which reads stretches far faster than a list."""
    pieces = [dataset[stretch] for stretch, _ in runs(rows)]
    return np.asarray(pieces[0] if len(pieces) == 1 else np.concatenate(pieces))


def check_whole(path: Path, size: int, remedy: str) -> None:
    if size > MAX_WHOLE_BYTES:
        raise ValueError(
            f"{path} holds {size:,} bytes, and this format can only be loaded whole, up to 4 GiB; {remedy}"
        )


class Table:
    """A reader sets the attributes, and overrides `samples` and whatever else its format has."""

    shape: tuple[int, ...]  # of the file's own data
    rows: int
    channels: int
    polarisations = 1
    itemsize = 8  # bytes in a sample as read
    name = "0"
    frequencies: NDArray[np.float64] | None = None  # Hz
    window_ids: NDArray[Any] | int = 0  # each channel's spectral window
    file_rows: Rows | None = None  # where its rows are, if the file has several tables
    polarisation_codes: tuple[int, ...] = ()  # as AIPS numbers them
    sequential = False  # whether scattered rows are much slower to read than consecutive ones
    # A table without `labels` holds streams of this length, one after another; it may know when it starts and ends.
    stream_length = 0
    span_s: tuple[float, float] | None = None
    # Stands in for the stored flags, once an earlier run of ours has changed them.
    original_flags: Callable[[Rows], Flags] | None = None

    def labels(self, rows: slice) -> Labels | None:
        """`time` in seconds, `antenna1`, `antenna2`, `field`, and whatever else tells streams apart."""
        return None

    def samples(self, rows: Rows) -> NDArray[Any]:
        """(row, frequency, polarisation)."""
        raise NotImplementedError

    def stored_flags(self, rows: Rows) -> Flags | None:
        return None

    def row_flags(self, rows: Rows) -> Flags | None:
        """Flags on whole rows, which some formats keep apart."""
        return None

    def store_flags(self, start: int, flags: Flags) -> None:
        """Only within `Observation.editing`."""
        raise NotImplementedError

    def place(self, target: Any, start: int, flags: Flags) -> None:
        """Put flags from row `start` on into an array of the table's `shape`."""
        target[start : start + len(flags)] = flags.reshape(len(flags), *self.shape[1:])

    def old_flags(self, rows: Rows) -> Flags | None:
        """All that was flagged before us."""
        flags, whole = (self.original_flags or self.stored_flags)(rows), self.row_flags(rows)
        return flags if flags is None or whole is None or not whole.any() else flags | whole[:, None, None]

    @property
    def cell(self) -> tuple[int, int]:
        return self.channels, self.polarisations

    def blocks(self, samples: int = 1 << 22) -> Iterator[Rows]:
        """All rows in order, a bounded number at a time."""
        step = max(samples // max(self.channels * self.polarisations, 1), 1)
        return (np.arange(start, min(start + step, self.rows)) for start in range(0, self.rows, step))


@dataclass
class Observation:
    """An open file. Its readers are not safe for threads: hold `lock` around them."""

    path: Path
    format: str
    tables: list[Table]
    antenna_names: dict[int, str] = field(default_factory=dict)
    field_names: dict[int, str] = field(default_factory=dict)
    editing: Callable[[], contextlib.AbstractContextManager[Any]] | None = None  # makes `store_flags` work
    lock: threading.Lock = field(default_factory=threading.Lock)
    source: Path = field(init=False)  # what is really read, which differs from `path` for an archive

    def __post_init__(self) -> None:
        self.source = self.path
