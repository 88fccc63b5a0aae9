"""Flagging an array as its integrations arrive."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from coding.amplitude import amplitudes
from coding.pooling.baselines import Block
from coding.pooling.weights import Weigher, first_rows
from observations.frequencies import Protect, ranges_of
from runtime.arrays.detector import ArrayDetector, Band, Decider, add_detections, leading_gap
from runtime.arrays.memory import as_array_flags, band_of, check_visibilities
from runtime.detector import MAX_CHANNELS, Detector, checked_axes
from sim.model import Model
from spikeflag_base.arrays import Array, Booleans

_RING_BYTES = 256 << 20


class _Pooled:
    """The cross-correlations. An integration is pooled once the next has come, so the last few are kept in a ring."""

    def __init__(self, detector: ArrayDetector, band: Band) -> None:
        self._band, self._decider = band, Decider(detector, band)
        self._weigher, self._first = Weigher(len(band.baselines.crosses), len(band.cross)), first_rows(band.channels)
        shape = len(band.baselines.pairs), band.channels, len(band.cross)
        slots = int(np.clip(_RING_BYTES // (8 * np.prod(shape)), self._first, band.rows_at_once)) + 2
        self._vis, self._invalid = np.empty((slots, *shape), np.complex64), np.zeros((slots, *shape), bool)
        self._waiting: list[Booleans] = []  # the invalid samples of each integration that is not yet decided
        self._seen = self._pooled = 0

    def _advance(self, final: bool) -> list[Booleans]:
        band, (slots, count, *cell), start = self._band, self._vis.shape, self._pooled
        if not final and self._seen < max(self._first, start + 2):
            return []
        self._pooled = stop = self._seen - (not final)
        t, crosses = np.arange(start - 1, stop + 1)[:, None], band.baselines.crosses
        rows = np.where((t >= 0) & (t < self._seen), t % slots * count + crosses, -1)
        block, sums = Block(self._vis.reshape(-1, *cell), None, rows), band.new_sums(stop - start)
        weights = self._weigher.weigh(block._replace(rows=rows[1:]), start, stop - start)
        sums.add(block, weights, band.baselines.pairs[crosses], self._invalid.reshape(-1, *cell))
        self._waiting += [self._invalid[row % slots][None].copy() for row in range(start, stop)]
        decisions = self._decider.push(sums.finish(), final)
        ready, self._waiting = self._waiting[: len(decisions)], self._waiting[len(decisions) :]
        for row, flags in enumerate(ready):
            add_detections(decisions[row : row + 1], band.baselines.pairs, flags)
        return ready

    def push(self, vis: Array, mask: Booleans | None, final: bool) -> list[Booleans]:
        ready = []
        for t, integration in enumerate(vis):
            slot = self._seen % len(self._vis)
            with np.errstate(over="ignore"):
                self._vis[slot], self._invalid[slot] = integration, False
            if mask is not None and mask[t].any():
                np.copyto(self._vis[slot], np.nan, where=mask[t])
            self._seen += 1
            if self._seen - self._pooled == len(self._vis) - 1:
                ready += self._advance(False)
        return ready + self._advance(final)


class _Alone:
    """The baselines whose polarisations are each a stream."""

    def __init__(self, detector: Detector, count: int, band: Band) -> None:
        self._streams, self._protected = detector.abreast(band.channels, count, band.axes), band.protected

    def push(self, vis: Array, mask: Booleans | None, final: bool) -> list[Booleans]:
        times, count, channels, polarisations = vis.shape
        values = amplitudes(vis, mask).transpose(1, 3, 0, 2).reshape(count * polarisations, times, channels)
        verdicts = self._streams.push(values, None, final)
        return list(as_array_flags(verdicts.reshape(count, polarisations, *verdicts.shape[1:]), self._protected))


class VisibilityFlagger:
    """Flags a live array. The flags equal those of `spikeflag.flag_visibilities` on the whole observation.

    The first come after a warm-up of 17 integrations, and from then on they trail the data by 4 (on the Lava backends,
    by one more for each layer). The arguments are those of `flag_visibilities`.
    """

    def __init__(
        self,
        antenna1: ArrayLike,
        antenna2: ArrayLike,
        n_channels: int,
        n_polarisations: int,
        model: str | Path | Model | None = None,
        backend: str = "fast",
        sensitivity: float = 1,
        protect: Protect = (),
        polarisations: Sequence[str] | None = None,
        frequencies: ArrayLike | None = None,
        integration: float | None = None,
    ) -> None:
        for name, value, most in ("n_channels", n_channels, MAX_CHANNELS), ("n_polarisations", n_polarisations, 64):
            if not isinstance(value, int | np.integer) or not 1 <= value <= most:
                raise ValueError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}")
        self.n_channels, self.n_polarisations = int(n_channels), int(n_polarisations)
        axes = checked_axes(frequencies, integration, self.n_channels)
        self._band = band_of(
            antenna1, antenna2, self.n_channels, self.n_polarisations, polarisations, ranges_of(protect), axes
        )
        self._detector = ArrayDetector(model, backend, sensitivity)
        self._shape = 0, len(self._band.baselines.pairs), self.n_channels, self.n_polarisations
        self._pooled: _Pooled | None = None
        self._alone: _Alone | None = None
        self._ready: tuple[list[Booleans], list[Booleans]] = [], []
        self._singles = self._band.baselines.autos

    def _start(self, vis: Array, mask: Booleans | None) -> None:
        detector, band = self._detector, self._band
        pools, self._singles = detector.share_out(band, vis, mask)
        count = len(self._singles) * self.n_polarisations
        if pools + count > 1 and not detector.backend.parallel:
            raise ValueError(
                f"the {detector.backend.name} backend runs one network at a time, and {count} of these streams must be "
                "judged alone; use flag_visibilities, which takes them in turn, or the fast backend"
            )
        self._pooled = _Pooled(detector, band) if pools else None
        self._alone = _Alone(detector.streams, count, band) if count else None

    def _advance(self, vis: Array, mask: Booleans | None, final: bool) -> Booleans:
        pooled, alone = self._ready
        if self._pooled:
            pooled += self._pooled.push(vis, mask, final)
        if self._alone:
            alone += self._alone.push(vis[:, self._singles], None if mask is None else mask[:, self._singles], final)
        times = min([len(rows) for rows, part in ((pooled, self._pooled), (alone, self._alone)) if part], default=0)
        if not times:
            return np.zeros(self._shape, bool)
        self._ready = pooled[times:], alone[times:]
        if not self._pooled:
            return np.stack(alone[:times])
        flags = np.concatenate(pooled[:times]) if times > 1 else pooled[0]
        if self._alone:
            flags[:, self._singles] |= np.stack(alone[:times])
        return flags

    def push(self, vis: ArrayLike, mask: ArrayLike | None = None) -> Booleans:
        """Take (time, baseline, frequency, polarisation) visibilities, or one integration.

        Returns the flags of the integrations that are ready, which may be none.
        """
        array, old = check_visibilities(np.asanyarray(vis)[None] if np.ndim(vis) == 3 else vis, mask, self._band)
        if self._pooled or self._alone:
            return self._advance(array, old, False)
        lost = np.ones((gap := leading_gap(array, old), *self._shape[1:]), bool)
        if gap == len(array):
            return lost
        self._start(array[gap], None if old is None else old[gap])
        flags = self._advance(array[gap:], None if old is None else old[gap:], False)
        return np.concatenate([lost, flags]) if gap else flags

    def flush(self) -> Booleans:
        """End the observation, and return the rest of its flags. The next `push` starts a new one."""
        with self._detector:
            try:
                return self._advance(np.zeros(self._shape, np.complex64), None, True)
            finally:
                self._pooled, self._alone, self._ready = None, None, ([], [])
