"""Measurement Sets, through python-casacore. Each data description, a window with its polarisations, is one table."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from observations.table import Choices, Flags, Labels, Observation, Rows, Table
from spikeflag_base.extras import require
from spikeflag_base.files import sync
from spikeflag_base.names import suggest

_LABELS = {
    "time": "TIME", "antenna1": "ANTENNA1", "antenna2": "ANTENNA2", "field": "FIELD_ID", "scan": "SCAN_NUMBER",
    "observation": "OBSERVATION_ID", "array": "ARRAY_ID", "feed1": "FEED1", "feed2": "FEED2",
}  # fmt: skip
_AIPS_CODES = {1: 1, 2: 2, 3: 3, 4: 4, 5: -1, 6: -3, 7: -4, 8: -2, 9: -5, 10: -7, 11: -8, 12: -6}


def _open(path: Path, **options: Any) -> Any:
    from casacore.tables import table

    return table(str(path), ack=False, **{"lockoptions": "usernoread", **options})


class WindowTable(Table):
    def __init__(self, main: Any, column: str, file_rows: Rows | None) -> None:
        self.main, self._column, self.file_rows = main, column, file_rows
        self.rows = main.nrows() if file_rows is None else len(file_rows)
        cell = main.getcell(column, 0 if file_rows is None else int(file_rows[0]))
        (self.channels, self.polarisations), self._dtype, self.itemsize = cell.shape, cell.dtype, cell.itemsize
        self.shape = (self.rows, *cell.shape)

    @contextlib.contextmanager
    def _select(self, rows: Rows) -> Iterator[tuple[Any, int, int]]:
        """A table, and the first row and the number of rows to use in it."""
        rows = rows if self.file_rows is None else self.file_rows[rows]
        if rows[-1] - rows[0] == len(rows) - 1:
            yield self.main, int(rows[0]), len(rows)
        else:
            with self.main.selectrows(rows) as selection:
                yield selection, 0, len(rows)

    def _cells(self, column: str, rows: Rows, dtype: Any) -> NDArray[Any]:
        out = np.empty((len(rows), *self.cell), dtype)
        with self._select(rows) as (table, first, count):
            table.getcolnp(column, out, first, count)
        return out

    def _scalars(self, column: str, rows: Rows) -> NDArray[Any]:
        with self._select(rows) as (table, first, count):
            return np.asarray(table.getcol(column, first, count))

    def labels(self, rows: slice) -> Labels:
        numbers, present = np.arange(*rows.indices(self.rows)), self.main.colnames()
        labels = {}
        for ours, theirs in _LABELS.items():
            if theirs in present:
                values = self._scalars(theirs, numbers)
                labels[ours] = values if np.ptp(values) else np.broadcast_to(values[0], values.shape)
        return labels

    def samples(self, rows: Rows) -> NDArray[Any]:
        return self._cells(self._column, rows, self._dtype)

    def stored_flags(self, rows: Rows) -> Flags:
        return self._cells("FLAG", rows, bool)

    def row_flags(self, rows: Rows) -> Flags:
        return self._scalars("FLAG_ROW", rows)

    def store_flags(self, start: int, flags: Flags) -> None:
        with self._select(np.arange(start, start + len(flags))) as (table, first, count):
            table.putcol("FLAG", flags, first, count)


def _cells_of(path: Path, subtable: str, column: str) -> list[Any]:
    with _open(path / subtable) as table:
        return [table.getcell(column, row) for row in range(table.nrows())]


def _check_whole_tiles(path: Path, main: Any, column: str) -> None:
    """casacore reads zeros, or worse, past the end of a tiled column's file."""
    for manager in main.getdminfo().values():
        if {column, "FLAG"} & set(manager["COLUMNS"]) and manager["TYPE"].startswith("Tiled"):
            cubes = manager["SPEC"].get("HYPERCUBES", {}).values()
            tiles = [
                np.prod(-(-cube["CubeShape"] // cube["TileShape"]), dtype=np.int64) * cube["BucketSize"]
                for cube in cubes
            ]
            files = list(path.glob(f"table.f{manager['SEQNR']}_TSM*"))
            if files and (found := sum(file.stat().st_size for file in files)) < sum(tiles):
                raise ValueError(
                    f"{path} is cut short: {manager['COLUMNS'][0]} has {found:,} bytes of {sum(tiles):,}; copy it again"
                )


def open_file(path: Path, choices: Choices, stack: contextlib.ExitStack) -> Observation:
    require(f"reading {path}", "casacore")
    main = stack.enter_context(_open(path))
    names = main.colnames()
    if not {"FLAG", "ANTENNA1", "DATA_DESC_ID"} <= set(names):
        raise ValueError(f"{path} is a casacore table, but no Measurement Set; name the set's top folder")
    columns = [name for name in names if "DATA" in name and not main.isscalarcol(name)]
    column = choices.column or ("FLOAT_DATA" if "DATA" not in columns and "FLOAT_DATA" in columns else "DATA")
    if column not in names:
        raise ValueError(f"{path} has no column {column}; with --column, {suggest(column.upper(), columns)}")
    _check_whole_tiles(path, main, column)

    windows, setups = (_cells_of(path, "DATA_DESCRIPTION", name) for name in ("SPECTRAL_WINDOW_ID", "POLARIZATION_ID"))
    frequencies, products = (
        _cells_of(path, "SPECTRAL_WINDOW", "CHAN_FREQ"),
        _cells_of(path, "POLARIZATION", "CORR_TYPE"),
    )
    descriptions = main.getcol("DATA_DESC_ID") if main.nrows() else np.zeros(0, int)
    tables, used = [], np.unique(descriptions).tolist()
    for number in used:
        table = WindowTable(main, column, np.flatnonzero(descriptions == number) if len(used) > 1 else None)
        table.name, table.window_ids, table.frequencies = str(number), windows[number], frequencies[windows[number]]
        table.polarisation_codes = tuple(_AIPS_CODES.get(code, 0) for code in products[setups[number]].tolist())
        tables.append(table)

    @contextlib.contextmanager
    def editing() -> Iterator[None]:
        """FLAG's cells keep their size, so casacore overwrites them where they lie, and a kill leaves a sound set."""
        with _open(path, readonly=False) as writable:
            writable.lock(write=True, nattempts=2)
            if not writable.haslock(write=True):
                raise BlockingIOError(f"{path} is locked by another program; run again when that has finished")
            for table in tables:
                table.main = writable
            yield
            writable.flush()
        for file in path.glob("table.*"):
            sync(file)

    antennas, fields = (dict(enumerate(_cells_of(path, name, "NAME"))) for name in ("ANTENNA", "FIELD"))
    return Observation(path, "Measurement Set", list(tables), antennas, fields, editing)
