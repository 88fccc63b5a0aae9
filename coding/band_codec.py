"""The order of conditioning's stages, and the codec that runs them on a stream."""

from typing import NamedTuple

import numpy as np

from coding import wires
from coding.conditioning import faint, gain, past, saturation, scores, spectrum, sweeps, tracker, wander, wide_bands
from coding.conditioning import state as at
from coding.conditioning.axes import Axes, known_lines
from coding.conditioning.gain import Records
from coding.conditioning.state import HALO, LOOK_AHEAD, ONE, REFRESH, RING, WARM_UP
from coding.conditioning.sweeps import Pyramid
from coding.conditioning.tuning import Tuning
from coding.wires import Encoder, Words
from spikeflag_base.arrays import Array, Floats, Indices, Integers
from spikeflag_base.kernels import kernel
from spikeflag_base.lanes import LANES, aligned_zeros, store, whole_vectors

_SAMPLE, _SPECTRUM, _ROW, _BAND, _SWEEP, _QUANTISED = np.arange(len(at.GROUPS))
_PART = 64  # channels whose scores are encoded while they are still in the nearest cache
# Rows with data so far, rows conditioned (negative while running backwards), rows given, and the rows in each stream;
# then whether the band has known lines, coarse quantisation and wide bands.
_PROGRESS = np.dtype([(name, np.int64) for name in ("seen", "taken", "given", "length", "lines", "quantised", "bands")])


class _Memory(NamedTuple):
    """All that the stages keep about one stream or, with a first axis on each array, about several."""

    state: Floats
    first: Floats  # the rows of the warm-up; afterwards, the first holds the latest row
    work: Floats
    progress: Records
    regions: Records
    band: Records
    cells: Floats
    pyramid: Pyramid
    planes: Integers  # (4, plane, channel): no wires, then those of the spectrum scores, of the row scores, and of all


@kernel
def _begin(m: _Memory, n: int, p: Tuning) -> None:
    progress = m.progress[0]
    tracker.begin(m.state, m.first, progress.seen, n, m.work, p)
    store(m.state, (at.NARROW, HALO), 1 / n)
    for f in range(n):
        m.state[at.END, HALO + f] = 1 / min(f + 1, n - f)
    gain.begin(m.regions, m.band)
    sweeps.begin(m.pyramid)
    progress.taken, progress.bands = -progress.seen, False


@kernel
def _refresh(m: _Memory, n: int, t: int, encoder: Encoder, p: Tuning) -> None:
    s, progress = m.state, m.progress[0]
    forwards = progress.taken >= 0
    if p.know_quantisation and t % (2 * REFRESH) == 0:
        progress.quantised = spectrum.quantisation(s, n, t > 0)
    if len(m.regions) and t > 0 and not progress.quantised:
        gain.follow_noise(s, n, t, m.regions, m.band)
    spectrum.refresh(s, n, t % (2 * REFRESH) == 0, progress.seen < 4, progress.quantised != 0, progress.lines != 0, p)
    if p.keep_past:
        past.follow(s, n, p)
    if forwards:
        if p.find_wide_bands:
            progress.bands = wide_bands.find(s, n, m.cells, progress.bands != 0, p)
        if p.know_quantisation and t % (2 * REFRESH) == 0:
            saturation.find_top(s, n, progress.quantised != 0)
        if p.find_faint_carriers:
            faint.follow(s, n, t, p)
        if p.find_wander and t > 0 and t % wander.EVERY == 0:
            wander.follow(s, n, t)
        wires.encode(s, HALO * ONE, n, encoder, _SPECTRUM, m.planes[0], m.planes[1])


@kernel
def _observe(m: _Memory, x: Floats, n: int, t: int, p: Tuning) -> None:
    sudden = len(m.regions) > 0 and gain.follow(m.state, x, n, t, m.regions, m.band, p)
    tracker.observe(m.state, x, n, t, m.progress[0].quantised != 0, np.float32(not sudden), p)
    if len(m.pyramid.bins) and m.progress[0].taken >= 0:
        sweeps.follow(m.state, n, t, m.pyramid, np.float32(sweeps.FEW_BITS if m.progress[0].quantised else 1))


@kernel
def _encode(m: _Memory, n: int, t: int, encoder: Encoder, words: Words, first: int, keep: bool, p: Tuning) -> None:
    s, planes = m.state, m.planes
    gain.score(s, t, m.regions, m.band)
    wires.encode(s, HALO * ONE, ONE, encoder, _ROW, planes[0], planes[2])
    scores.prepare(s, n, t, p)
    for start in range(0, n, _PART):
        stop = min(start + _PART, n)
        out, column = (s, HALO + start) if keep else (m.work, 0)
        scores.score_part(s, start, stop, t, out, column, p)
        if p.keep_past:
            past.score_part(s, start, stop, t, out, column)
        wires.encode_part(out, column, start, stop, encoder, _SAMPLE, planes[1], planes[3])
    if m.progress[0].bands:
        wide_bands.score(s, n, t)
        wires.encode(s, HALO * ONE, n, encoder, _BAND, planes[3], planes[3])
    if len(m.pyramid.bins):
        wires.encode(s, HALO * ONE, n, encoder, _SWEEP, planes[3], planes[3])
    if m.progress[0].quantised:
        saturation.score(s, n, t)
        wires.encode(s, HALO * ONE, n, encoder, _QUANTISED, planes[3], planes[3])
    wires.pack(planes[3], planes[2], n, words, first)


@kernel
def _feed(rows: Floats, final: bool, m: _Memory, tuning: Records, encoder: Encoder, words: Words, kept: Floats) -> int:
    """Condition and encode `rows`; return how many rows of `words` were written.

    The tracker starts from medians of the warm-up rows and runs backwards through them, so that it reaches the first
    row settled and with the right slope.
    """
    p, n, s, now = tuning[0], rows.shape[1], m.state, m.progress[0]
    i, done, row_words = 0, 0, n * m.planes.shape[1] // 2
    while i < len(rows) or final or now.given == now.length:
        ending = i == len(rows) or now.given == now.length
        if not ending:
            source, line, usable = rows[i], m.first[now.seen if now.seen < WARM_UP else 0], 0
            i, now.given = i + 1, now.given + 1
            for f in range(np.uint64(n)):
                line[f] = source[f]
            for f in range(np.uint64(n * (now.seen == 0))):
                usable += source[f] == source[f]
            if now.seen == 0 and usable == 0:  # the warm-up waits for the first row with any data
                for f in range(0, row_words, LANES):
                    store(words, done * row_words + f, 0)
                done += 1
                continue
            now.seen += 1
        seen = now.seen
        if now.taken == 0 and seen > 0 and (ending or seen == WARM_UP):
            _begin(m, n, p)
        while (now.taken != 0 or seen >= WARM_UP or (ending and seen > 0)) and now.taken < seen + LOOK_AHEAD * ending:
            taken = now.taken
            t = taken if taken >= 0 else seen + taken
            if taken == 0:
                tracker.turn(s, n)
            if taken >= seen:
                tracker.coast(s, n, t)
                m.band[0].step[t % RING] = 0
            else:
                if t % REFRESH == 0:
                    _refresh(m, n, t, encoder, p)
                _observe(m, m.first[-1 - taken if taken < 0 else taken * (taken < WARM_UP)], n, t, p)
            if taken < 0:
                scores.score(s, n, t, p)
            if taken >= LOOK_AHEAD:
                _encode(m, n, t - LOOK_AHEAD, encoder, words, done * row_words, len(kept) > 0, p)
                for k in range(kept.shape[1]):
                    for f in range(n):
                        kept[done, k, f] = s[k, HALO + f * (not at.NARROW <= k <= at.GAIN_PACE)]
                done += 1
            now.taken += 1
        if ending:
            now.seen, now.taken, now.given = 0, 0, 0
            if i == len(rows):
                break
    return done


@kernel
def _feed_all(
    rows: Floats, final: bool, m: _Memory, tuning: Records, encoder: Encoder, words: Words, ready: Indices, kept: Floats
) -> None:
    """`_feed` for each stream. Its row of `words` already holds `ready` rows of spikes, and that count grows."""
    for k in range(len(rows)):
        pyramid = Pyramid(m.pyramid.bins[k], m.pyramid.starts, m.pyramid.finest, m.pyramid.rising)
        own = _Memory(
            m.state[k], m.first[k], m.work, m.progress[k], m.regions[k], m.band[k], m.cells, pyramid, m.planes[k]
        )
        free = words[k, ready[k] * rows.shape[2] * m.planes.shape[2] // 2 :]
        ready[k] += _feed(rows[k], final, own, tuning, encoder, free, kept)


def _copies(array: Array, count: int) -> Array:
    copies = aligned_zeros(count, array.size, array.dtype).reshape(count, *array.shape)
    copies[:] = array
    return copies


class BandCodec:
    """Turns amplitudes into input spikes, packed 64 wires to a word. NaN marks an invalid sample.

    With `length`, the rows are those of many streams in turn, each that long. With `batch`, so many streams run side by
    side, and rows and spikes have a first axis for them.
    """

    def __init__(
        self, tuning: Records, encoder: Encoder, channels: int, length: int | None, axes: Axes, batch: int | None
    ) -> None:
        self.window = length  # steps after which the network returns to rest
        p, width, planes, count = tuning[0], whole_vectors(channels), encoder.ends.shape[1] - 1, batch or 1
        state, lines = at.new_state(channels, count), p["know_lines"] and axes.frequencies is not None
        if lines:
            state[:, at.KNOWN_LINE, HALO : HALO + channels] = known_lines(axes.frequencies)  # type: ignore[arg-type]
        pyramid = sweeps.new_pyramid(channels, axes if p["find_sweeps"] else Axes())
        regions, band = (_copies(part, count) for part in gain.new_regions(channels if p["follow_gain"] else 0))
        self._memory = _Memory(
            state,
            _copies(np.full((WARM_UP, width), np.nan, np.float32), count),
            aligned_zeros(max(WARM_UP, len(at.GROUPS[_SAMPLE])), _PART),
            np.full((count, 1), np.array((0, 0, 0, length or -1, state[0, at.KNOWN_LINE].any(), 0, 0), _PROGRESS)),
            regions,
            band,
            wide_bands.new_cells(),
            pyramid._replace(bins=_copies(pyramid.bins, count)),
            aligned_zeros(count * 4 * planes, width + LANES, np.int32).reshape(count, 4, planes, -1),
        )
        self._channels, self._row_words, self._settings = channels, channels * planes // 2, (tuning, encoder)
        self._batched, self._no_scores = batch is not None, np.empty((0, 0, 0), np.float32)
        # A stream whose first rows held no data is out of step with the rest, so the spikes that are ahead wait.
        self._ahead, self._ready = np.zeros((count, 0), np.uint64), np.zeros(count, np.int64)

    def _run(self, rows: Floats, final: bool, kept: Floats) -> Words:
        ahead, each = self._ahead.shape[1], self._row_words
        words = np.empty((len(rows), ahead + (rows.shape[1] + WARM_UP) * each + 2 * LANES), np.uint64)  # with overhang
        if ahead:
            words[:, :ahead] = self._ahead
        _feed_all(rows, final, self._memory, *self._settings, words, self._ready, kept)
        done = self._ready.min() if self._batched else self._ready[0]
        self._ready -= done
        if self._batched:
            self._ahead = words[:, done * each : (done + self._ready.max()) * each].copy()
        return words[:, : done * each].reshape(len(rows), done, each)

    def push(self, rows: Floats, final: bool = False) -> Words:
        """Take (time, frequency) rows; return the (time, frequency * word) spikes that are ready."""
        return (
            self._run(rows, final, self._no_scores)
            if self._batched
            else self._run(rows[None], final, self._no_scores)[0]
        )

    def decode(self, output: Array) -> Array:
        """The network's (time, 1, 1, frequency) output as (time, frequency)."""
        return output[..., 0, 0, :]

    score = decode

    def conditioned(self, image: Floats) -> Floats:
        """The `SCORES` behind the spikes of one complete stream, as (time, score, frequency)."""
        kept = np.zeros((len(image), len(at.SCORES), self._channels), np.float32)
        self._run(image[None], True, kept)
        return kept
