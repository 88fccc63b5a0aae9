"""Flagging an interferometer's table as whole arrays: each stretch of time, and each window, on its own."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from coding.amplitude import amplitudes
from coding.pooling.baselines import AIPS_NAMES, MIN_CHANNELS, cross_hands
from coding.pooling.weights import Weigher
from observations.scratch import pack
from observations.streams import Joined, numbers
from observations.table import Flags, Table
from runtime.arrays.detector import SKY_BASELINES, ArrayDetector, Band, Decider, repeated, spread
from runtime.arrays.overview import Overview
from runtime.files.grids import Chunk, Grid, Lane, Pooler, chunks_of, grid_of
from runtime.files.jobs import Result, Spectrum, Window
from spikeflag_base.arrays import Booleans, Floats, Indices

_READ_BYTES, _SEQUENTIAL_READ_BYTES = 24 << 20, 256 << 20
Pooled = tuple[list[Floats], list[Result]]
Pool = Callable[[Pooler, Iterable[Chunk], list[Weigher]], Iterator[Pooled]]  # gives each chunk's sums, in order


class Arrays(NamedTuple):
    """The parts of a table that can be pooled."""

    grids: list[Grid]
    windows: list[Window]
    rows: Flags  # the cross-correlations in those grids that need not be judged alone as well


def polarisation_names(table: Table) -> list[str] | None:
    codes = table.polarisation_codes
    return (
        [AIPS_NAMES[code] for code in codes] if codes and all(code and code in AIPS_NAMES for code in codes) else None
    )


def _swapped(table: Table) -> Indices:
    names = polarisation_names(table) or (
        ["XX", "XY", "YX", "YY"] if table.polarisations == 4 else [""] * table.polarisations
    )
    return np.array([names.index(n[::-1]) if n != n[::-1] and n[::-1] in names else p for p, n in enumerate(names)])


def grids_of(table: Joined, selected: Flags | None) -> list[Grid]:
    """The stretches of complex visibilities that have enough baselines to pool."""
    if not table.labels or table.read(np.arange(1), slice(0, 1))[0].dtype.kind != "c":
        return []
    grids = (grid_of(table.array_labels, numbers(rows)) for rows in table.streams(selected, by_baseline=False))
    return [grid for grid in grids if grid and grid.baselines.can_pool(MIN_CHANNELS, table.first.polarisations)]


def _needs_streams(table: Joined, spectrum: Spectrum, grid: Grid, windows: list[Window]) -> bool:
    """In any lane, at the first integration that holds data."""
    crosses = grid.baselines.crosses
    for rows in grid.rows[:, crosses[:: -(-len(crosses) // SKY_BASELINES)]]:
        if (rows >= 0).any():
            vis, mask = table.read(np.sort(rows[rows >= 0]), spectrum.band)
            lanes = [(x.band, np.s_[:, x.window, x.hands]) for x in _lanes(table.first, spectrum, grid, windows)]
            parts = [(band, vis[lane], None if mask is None else mask[lane]) for band, lane in lanes]
            if parts := [part for part in parts if not np.isnan(amplitudes(*part[1:])).all()]:
                return any(band.needs_streams(vis, mask) for band, vis, mask in parts)
    return False


def arrays_of(detector: ArrayDetector, table: Joined, spectrum: Spectrum, selected: Flags | None) -> Arrays:
    windows = [window for window in spectrum.windows if len(spectrum.protected[window]) >= MIN_CHANNELS]
    found = Arrays(
        grids_of(table, selected) if detector.coding and windows else [], windows, np.zeros(table.rows, bool)
    )
    for grid in found.grids:
        crosses = grid.rows[:, grid.baselines.crosses]
        found.rows[crosses[crosses >= 0]] = not _needs_streams(table, spectrum, grid, windows)
    return found


def _lanes(table: Table, spectrum: Spectrum, grid: Grid, windows: list[Window]) -> list[Lane]:
    cross = cross_hands(polarisation_names(table), table.polarisations)
    hands = [slice(None)] if spectrum.together else [slice(p, p + 1) for p in range(table.polarisations)]
    apart = len(hands) > 1
    return [
        Lane(window, own, Band(grid.baselines, len(protected), cross[own], protected, spectrum.axes_of(window), apart))
        for window in windows
        for protected in [spectrum.protected[window]]
        for own in hands
    ]


def _detections(spectrum: Spectrum, grid: Grid, lane: Lane, start: int, decisions: Booleans) -> Iterator[Result]:
    """The flags of one integration at a time, as bits."""
    for t in np.flatnonzero(decisions.any((1, 2, 3))):
        if (
            lane.band.channels == len(spectrum.protected)
            and spectrum.together
            and lane.window == slice(0, lane.band.channels, 1)
        ):
            cells = repeated(decisions[t], spectrum.polarisations)
        else:
            cells = np.zeros((*decisions.shape[1:3], len(spectrum.protected), spectrum.polarisations), bool)
            cells[:, :, lane.window, lane.hands] = decisions[t, ..., None]
        bits = pack(cells.reshape(2 * len(cells), -1)).reshape(1, len(cells), 2, -1)
        rows = grid.rows[start + t]
        there = np.sort(rows[rows >= 0])
        flags = np.zeros((len(there), bits.shape[3]), np.uint8)
        spread(bits, grid.baselines.pairs, np.where(rows >= 0, np.searchsorted(there, rows), -1)[None], flags)
        yield there, flags


def flag_arrays(
    detector: ArrayDetector,
    table: Joined,
    spectrum: Spectrum,
    arrays: Arrays,
    pool: Pool,
    overviews: list[Overview] | None,
) -> Iterator[Result | int]:
    """Yields flags to add, and now and then the number of rows that have been done since the last."""
    first = table.first
    row_bytes = len(spectrum.protected) * first.polarisations * first.itemsize
    views = {}
    if overviews is not None:
        times = np.concatenate([table.labels["time"][grid.rows.max(1)] for grid in arrays.grids])
        antennas = np.unique(np.concatenate([grid.baselines.antennas for grid in arrays.grids]))
        for number, window in enumerate(arrays.windows):
            channels = np.arange(first.channels)[spectrum.band][window]
            views[number] = Overview(times, antennas, channels, spectrum.axes_of(window).frequencies)
        overviews += views.values()
    for grid in arrays.grids:
        every = _lanes(first, spectrum, grid, arrays.windows)
        groups = [range(len(every))] if detector.backend.parallel else [range(k, k + 1) for k in range(len(every))]
        for group in groups:
            lanes = [every[k] for k in group]
            whole = lanes[0].band._replace(channels=sum(lane.band.channels for lane in lanes))
            step = max(whole.rows_at_once, *(lane.band.least_rows for lane in lanes))
            chunks = chunks_of(grid, step, row_bytes, _SEQUENTIAL_READ_BYTES if first.sequential else _READ_BYTES)
            weighers = [Weigher(len(grid.baselines.crosses), len(lane.band.cross)) for lane in lanes]
            times = table.labels["time"][grid.rows.max(1)]
            watchers = [
                views[k * len(views) // len(every)].watcher(times, grid.baselines.antennas) if views else None
                for k in group
            ]
            deciders = [Decider(detector, lane.band, watcher) for lane, watcher in zip(lanes, watchers, strict=True)]
            seen, done = 0, [0] * len(lanes)
            for sums, invalid in pool(Pooler(spectrum, lanes, _swapped(first)), chunks, weighers):
                yield from invalid
                yield np.count_nonzero(grid.rows[seen : (seen := seen + len(sums[0]))] >= 0) // len(groups)
                for k, lane in enumerate(lanes):
                    decisions = deciders[k].push(sums.pop(0), seen == len(grid.rows))
                    yield from _detections(spectrum, grid, lane, done[k], decisions)
                    done[k] += len(decisions)
