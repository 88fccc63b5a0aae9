"""Rows on their way through conditioning, encoding, the network and decoding, a cache-sized block at a time."""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from coding.amplitude import amplitudes
from coding.bands import Bands
from coding.conditioning.axes import Axes
from coding.kinds import FlaggingCoding
from sim.backend import Backend
from sim.cpu.layout import Packed
from sim.direct import Passage, for_band
from sim.network import Network
from spikeflag_base.arrays import Array

BLOCK = 1 << 16  # samples
# A verdict on each sample. The two reasons for a flag are kept apart, as only a detection spreads across polarisations.
CLEAN, INVALID, FOUND = 0, 1, 2
Verdicts = NDArray[np.uint8]
Flags = NDArray[np.bool_]


def as_flags(verdicts: Verdicts) -> Flags:
    """Turn verdicts into flags, in the same memory."""
    return np.minimum(verdicts, 1, out=verdicts).view(bool)


class Stream:
    """One stream of unknown length or, with `length`, many in turn that are each so long."""

    def __init__(
        self, coding: FlaggingCoding, network: Network, backend: Backend, channels: int, length: int | None, axes: Axes
    ) -> None:
        self._passage = Passage(coding, network, backend, channels, length, axes=axes)
        self._waiting = np.zeros((0, channels), np.uint8)
        self._rows = max(BLOCK // channels, 1)

    def push(
        self,
        rows: Array,
        mask: Flags | None = None,
        final: bool = False,
        out: Verdicts | None = None,
        helper: ThreadPoolExecutor | None = None,
    ) -> Verdicts:
        """Return the verdicts on the rows that are ready; `final` ends the stream.

        `out` has room for all the rows that wait. With a `helper`, the network runs there while the next block is
        conditioned here.
        """
        waiting, done = len(self._waiting), 0
        verdicts = np.empty((waiting + len(rows), rows.shape[1]), np.uint8) if out is None else out
        verdicts[:waiting] = self._waiting

        def mark(fired: Flags) -> None:
            nonlocal done
            ready = verdicts[done : done + len(fired)]
            ready += (fired > ready.view(bool)).view(np.uint8) * np.uint8(FOUND)
            done += len(fired)

        def advance(spikes: Packed | Array) -> None:
            if len(spikes):
                mark(self._passage.decode(spikes))

        running: Future[None] | None = None
        for start in range(0, max(len(rows), 1), self._rows):
            block = slice(start, start + self._rows)
            values = amplitudes(rows[block], None if mask is None else mask[block])
            np.isnan(values, out=verdicts[waiting:][block].view(bool))
            spikes = self._passage.encode(values, final and block.stop >= len(rows))
            if running:
                running.result()
            running = helper.submit(advance, spikes) if helper else advance(spikes)  # type: ignore[func-returns-value]
        if running:
            running.result()
        if final:
            mark(self._passage.finish())
        self._waiting = verdicts[done:].copy()
        return verdicts[:done]


class Abreast:
    """Many live streams of one width, which each `push` takes together as (stream, time, frequency)."""

    def __init__(
        self, coding: FlaggingCoding, network: Network, backend: Backend, channels: int, count: int, axes: Axes
    ) -> None:
        self._streams: list[Stream] = []
        if not isinstance(coding, Bands):
            self._streams = [Stream(coding, network, backend, channels, None, axes) for _ in range(count)]
            self._early = [np.zeros((0, channels), np.uint8)] * count  # verdicts that wait for a later stream's
            return
        self._codec, self._shape = coding.codec(channels, None, axes, count), (coding.wires, 1, channels)
        self._run = backend.start(for_band(coding, network, channels), count)
        self._invalid = np.zeros((count, 0, channels), bool)  # of the rows that wait
        self._rows = max(BLOCK // channels, 1)

    def push(self, rows: Array, mask: Flags | None = None, final: bool = False) -> Verdicts:
        if self._streams:
            masks = [None] * len(rows) if mask is None else mask
            each = zip(self._early, self._streams, rows, masks, strict=True)
            verdicts = [np.concatenate([early, stream.push(x, m, final)]) for early, stream, x, m in each]
            done = min(map(len, verdicts))
            self._early = [own[done:] for own in verdicts]
            return np.stack([own[:done] for own in verdicts])
        fired, invalid = [self._invalid[:, :0]], [self._invalid]
        for start in range(0, max(rows.shape[1], 1), self._rows):
            block = np.s_[:, start : start + self._rows]
            values = amplitudes(rows[block], None if mask is None else mask[block])
            invalid.append(np.isnan(values))
            if (words := self._codec.push(values, final and start + self._rows >= rows.shape[1])).size:
                fired.append(self._codec.decode(self._run.push(Packed(words, self._shape)).output))
        if final:
            fired.append(self._codec.decode(self._run.finish().output))
        found = np.concatenate(fired, 1)
        ready, self._invalid = np.split(np.concatenate(invalid, 1), [found.shape[1]], 1)
        return ready + (found > ready) * np.uint8(FOUND)
