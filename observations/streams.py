"""Which rows form a stream: one baseline, field and scan, in order of time, with no gap. Files can be joined first."""

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from observations.damage import blaming
from observations.table import Flags, Labels, Observation, Rows, Table

GAP = 3.5  # times a stream's usual step; so two missing integrations are bridged, and three are not
StreamRows = Rows | range  # in order of time


class Joined:
    """The same table of consecutive files, with rows numbered straight through. It is safe for threads."""

    def __init__(self, observations: Sequence[Observation], index: int) -> None:
        first = observations[0].tables[index]
        for other in observations[1:]:
            if [_outline(table) for table in other.tables] != [_outline(table) for table in observations[0].tables]:
                raise ValueError(
                    f"{other.path} differs from {observations[0].path} in its channels, polarisations or windows, "
                    "so it cannot continue it; flag them apart"
                )
        self._observations, self.tables, self.first = observations, [o.tables[index] for o in observations], first
        self.starts = np.cumsum([0, *(table.rows for table in self.tables)])
        self.rows = int(self.starts[-1])

    def _gather(self, rows: Rows, read: Callable[[Table, Rows], Any]) -> Any:
        pieces = []
        for k, part in enumerate(np.split(rows, np.searchsorted(rows, self.starts[1:-1]))):
            if len(part):
                with self._observations[k].lock, blaming(self._observations[k].path):
                    pieces.append(read(self.tables[k], part - self.starts[k]))
        return pieces[0] if len(pieces) == 1 or pieces[0] is None else np.concatenate(pieces)

    def read(self, rows: Rows) -> tuple[NDArray[Any], Flags | None]:
        """Samples and old flags, (row, frequency, polarisation)."""
        return self._gather(rows, lambda t, part: t.samples(part)), self._gather(
            rows, lambda t, part: t.old_flags(part)
        )

    def streams(self, fields: Collection[int] | None = None) -> list[StreamRows]:
        if self.first.stream_length:
            return self._plain_streams()
        each = []
        for observation, table in zip(self._observations, self.tables, strict=True):
            with blaming(observation.path):
                each.append(table.labels(slice(None)) or {})
        shared = [name for name in each[0] if all(name in labels for labels in each)]
        return _labelled_streams(
            each[0] if len(each) == 1 else {n: np.concatenate([e[n] for e in each]) for n in shared}, fields
        )

    def _plain_streams(self) -> list[StreamRows]:
        """A file goes on from the one before, unless both know their times and those show a gap."""
        chains: list[list[int]] = [[0]]
        for k, (before, after) in enumerate(itertools.pairwise(self.tables), 1):
            if before.span_s and after.span_s:
                step = (before.span_s[1] - before.span_s[0]) / before.rows
                if abs(after.span_s[0] - before.span_s[1]) > max((GAP - 1) * step, 1e-5):
                    chains.append([])
            chains[-1].append(k)
        count = self.first.rows // self.first.stream_length
        if count == 1:
            return [range(self.starts[chain[0]], self.starts[chain[-1] + 1]) for chain in chains]
        parts = [(int(start), table.stream_length) for start, table in zip(self.starts, self.tables, strict=False)]
        each = ([range(start + s * n, start + (s + 1) * n) for start, n in parts] for s in range(count))
        return [pieces[0] if len(pieces) == 1 else np.concatenate(pieces) for pieces in each]


def _outline(table: Table) -> tuple[Any, ...]:
    frequencies = None if table.frequencies is None else table.frequencies.round().tolist()
    return table.cell, table.polarisation_codes, frequencies, table.stream_length and table.rows // table.stream_length


def _labelled_streams(labels: Labels, fields: Collection[int] | None) -> list[StreamRows]:
    times, one, other = (labels.pop(name) for name in ("time", "antenna1", "antenna2"))
    keys = [np.maximum(one, other), np.minimum(one, other), *(values for values in labels.values() if np.ptp(values))]
    order = np.lexsort([times, *keys])
    if fields is not None:
        order = order[np.isin(labels.get("field", np.zeros(len(times), int))[order], list(fields))]
    if not len(order):
        return []
    new = np.zeros(len(order) - 1, bool)
    for key in keys:
        new |= np.diff(key[order]) != 0
    steps = np.diff(times[order])
    starts = np.append(0, np.flatnonzero(new) + 1)
    inner = np.append(np.where(new | (steps <= 0), np.nan, steps), np.nan)
    for k in np.flatnonzero(np.fmax.reduceat(inner, starts) > GAP * np.fmin.reduceat(inner, starts)):
        own = slice(starts[k], starts[k + 1] - 1 if k + 1 < len(starts) else len(new))
        new[own] = inner[own] > GAP * np.nanquantile(inner[own], 0.5, method="lower")
    return list(np.split(order, np.flatnonzero(new) + 1))
