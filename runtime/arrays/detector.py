"""The array detector: from the sums by antenna to each antenna's decisions, and from those to flags on baselines."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from coding.amplitude import amplitudes
from coding.conditioning.axes import Axes, known_lines
from coding.pooling.baselines import Baselines
from coding.pooling.codec import AT_FAULT, SEES, Pooled, PooledCodec
from coding.pooling.sums import PLANES, Sums
from coding.pooling.weights import first_rows, is_outshone
from runtime.arrays.overview import Watcher
from runtime.detector import Detector, with_sensitivity
from sim.backend import Backend
from sim.cpu.layout import Packed
from sim.direct import for_band
from sim.model import Model, load_model
from spikeflag_base.arrays import Array, Booleans, Bytes, Floats, Indices
from spikeflag_base.kernels import kernel

SKY_BASELINES = 64  # from which the sky's brightness is judged
_NEARLY_ALL = 0.75  # of the antennas: what more than these see is taken to reach the rest too, only more faintly
_ROWS, _SAMPLES, _SUMS_BYTES = 16, 1 << 21, 432 << 20


class Band(NamedTuple):
    """One spectral window of an array, as it is flagged."""

    baselines: Baselines
    channels: int
    cross: Booleans  # for each polarisation, whether it is a cross hand
    protected: Booleans  # the channels that get no detections
    axes: Axes
    apart: bool = False  # whether it is one of several polarisations that are each judged on their own

    @property
    def rows_at_once(self) -> int:
        """Integrations to pool at a time: more where they are small, and fewer where their sums are large."""
        wanted = np.clip(_SAMPLES // (len(self.baselines.pairs) * self.channels * len(self.cross)), _ROWS, 256)
        room = _SUMS_BYTES // (4 * PLANES * len(self.baselines.antennas) * self.channels)
        return int(max(min(wanted, room), self.least_rows))

    @property
    def least_rows(self) -> int:
        return first_rows(self.channels)

    def needs_streams(self, vis: Array, mask: Booleans | None) -> bool:
        """Whether the sums could miss what a single stream shows, judged on some baselines of one integration.

        That is so where no polarisation is free of the sky: without cross hands, or where it outshines the noise.
        """
        return self.apart or not self.cross.any() or is_outshone(vis, mask)

    def new_sums(self, times: int) -> Sums:
        return Sums(times, len(self.baselines.antennas), self.channels, self.cross)


class ArrayDetector:
    """What a model's name means for an array. Use it in a `with` block, which ends the backend.

    A pooled model judges the cross-correlations together, and `default` judges the autocorrelations, and arrays too
    small to pool, one stream at a time. Without cross hands, or under a sky that outshines the noise in every
    polarisation, both look at the cross-correlations. Any other flagging model judges every stream alone.
    """

    def __init__(
        self, model: str | Path | Model | None = None, backend: str | Backend = "fast", sensitivity: float = 1
    ) -> None:
        self.model = load_model("array" if model is None else model)
        self.coding = self.model.coding if isinstance(self.model.coding, Pooled) else None
        self.streams = Detector("default" if self.coding else self.model, backend, sensitivity)
        self.backend, self.sensitivity = self.streams.backend, sensitivity
        self.network = with_sensitivity(self.model.network, sensitivity) if self.coding else self.streams.network

    def __enter__(self) -> "ArrayDetector":
        return self

    def __exit__(self, *_: object) -> None:
        self.backend.close()

    def share_out(self, band: Band, vis: Array, mask: Booleans | None) -> tuple[bool, Indices]:
        """Whether to pool, and the baselines to judge one stream at a time, from the first integration with data."""
        baselines, every = band.baselines, np.arange(len(vis))
        if self.coding is None or vis.dtype.kind != "c" or not baselines.can_pool(band.channels, len(band.cross)):
            return False, every
        some = baselines.crosses[:: -(-len(baselines.crosses) // SKY_BASELINES)]
        return True, every if band.needs_streams(vis[some], None if mask is None else mask[some]) else baselines.autos


def leading_gap(vis: Array, mask: Booleans | None) -> int:
    """The integrations at the start that hold no valid sample."""
    for t, integration in enumerate(vis):
        for b in range(0, len(integration), 64):
            if not np.isnan(amplitudes(integration[b : b + 64], None if mask is None else mask[t, b : b + 64])).all():
                return t
    return len(vis)


class Decider:
    """One array's sums on their way through the network, which runs for all the antennas side by side."""

    def __init__(self, detector: ArrayDetector, band: Band, watcher: Watcher | None = None) -> None:
        assert detector.coding is not None
        antennas, frequencies = len(band.baselines.antennas), band.axes.frequencies
        known = None if frequencies is None else known_lines(frequencies)
        self._codec, self._allowed = PooledCodec(detector.coding, antennas, band.channels, known), ~band.protected
        self._network = for_band(detector.coding, detector.network, band.channels)
        self._watcher = watcher
        self._none = np.zeros((0, antennas, 2, band.channels), bool)
        self._run = detector.backend.start(self._network, antennas)

    def push(self, sums: Floats, final: bool = False) -> Booleans:
        """Return the (time, antenna, output, frequency) decisions that are ready; `final` ends the stream."""
        fired = [
            self._run.push(Packed(words, self._network.input_shape)).output for words in self._codec.push(sums, final)
        ]
        fired += [self._run.finish().output] if final else []
        decisions = np.concatenate([self._none, *(each[:, :, :, 0].swapaxes(0, 1) for each in fired)])
        decisions = np.logical_and(decisions, self._allowed, order="C")
        sees = decisions[:, :, SEES]
        sees |= sees.sum(1, np.uint16, keepdims=True) > _NEARLY_ALL * sees.shape[1]
        if self._watcher:
            self._watcher(sums, decisions)
        return decisions


@kernel
def spread(decisions: Bytes, pairs: Indices, rows: Indices, flags: Bytes) -> None:
    """Flag the (time, baseline) `rows` whose antennas both see something, or of which either is at fault.

    `decisions` are (time, antenna, output, byte) and `flags` are (row, byte), both with a byte or a bit to a sample.
    """
    for t in range(len(rows)):
        for b in range(len(pairs)):
            if rows[t, b] >= 0 and pairs[b, 0] >= 0:
                one, two, line = decisions[t, pairs[b, 0]], decisions[t, pairs[b, 1]], flags[rows[t, b]]
                for i in range(np.uint64(len(line))):
                    line[i] |= (one[SEES, i] & two[SEES, i]) | one[AT_FAULT, i] | two[AT_FAULT, i]


def repeated(decisions: Booleans, polarisations: int) -> Booleans:
    """With each value along the last axis once for every polarisation."""
    if polarisations in (1, 2, 4, 8):  # a product is many times as quick as `repeat`
        return np.asarray(decisions * np.frombuffer(b"\1" * polarisations, f"u{polarisations}")).view(bool)
    return decisions.repeat(polarisations, -1)


def add_detections(decisions: Booleans, pairs: Indices, flags: Booleans) -> None:
    """Spread decisions over contiguous (time, baseline, frequency, polarisation) flags."""
    times, count, channels, polarisations = flags.shape
    rows, lines = np.arange(times * count).reshape(times, count), flags.reshape(-1, channels * polarisations)
    spread(repeated(decisions, polarisations).view(np.uint8), pairs, rows, lines.view(np.uint8))
