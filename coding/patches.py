"""The paper's path: a spectrogram is scaled, cut into patches, and shown to a dense network one patch at a time."""

import collections
import functools
from collections.abc import Callable, Iterable
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from coding.bands import Bands
from coding.conditioning.axes import UNKNOWN, Axes
from coding.conditioning.medians import median
from coding.conditioning.tuning import Tuning
from coding.schemes import Intensities, Scheme, Spikes, find_scheme
from coding.wires import Words
from spikeflag_base.arrays import Array
from spikeflag_base.settings import Settings

_LEVEL_ROWS, _REACH = 7, 16  # what the medians are taken over
_GAIN = np.float32(3)  # normalisation leaves a third of a steady band's edge; this brings it back to full scale
_LEAST_SPREAD = 0.003  # of the level
_STEP, _STEPS = 0.25, 20  # of an excess over the tracker's background


def _local_median(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Of (row, patch, channel) values, over the rows and then over every other one of the nearby channels."""
    spectra = np.pad(median(values), [(0, 0), (_REACH, _REACH)], "edge")
    return median(np.lib.stride_tricks.sliding_window_view(spectra, values.shape[2], 1)[:, ::2].swapaxes(0, 1))


def _excess(rows: NDArray[np.float32], before: NDArray[np.float32], height: int) -> NDArray[np.float32]:
    """log(1 + |amplitude - level| / spread), and 0 for an invalid sample.

    Level and spread are medians over nearby channels, and over the `height` rows that end with the sample's patch.
    """
    count = len(rows)
    ends = len(before) + np.minimum(np.arange(height, count + height, height), count)[:, None]
    picked = (ends - 1 - np.arange(_LEVEL_ROWS) * height // _LEVEL_ROWS) % ends
    recent = np.concatenate([before, rows])[picked.T]
    with np.errstate(all="ignore"):
        level = _local_median(recent)
        spread = _local_median(np.abs(recent - level)) + _LEAST_SPREAD * np.abs(level)
        x = np.abs(rows - np.repeat(level, height, 0)[:count]) / np.repeat(spread, height, 0)[:count]
    return np.asarray(np.log(np.fmax(x + 1, 1, out=x), out=x))


@functools.lru_cache(4)
def _ladder(tuning: Tuning) -> Bands:
    """A coding whose wires are the steps of log(1 + |deviations from the background|), on each side of it."""
    edges = np.expm1(_STEP * np.arange(1, _STEPS + 1)).tolist()
    return Bands(tuning=tuning, edges={"sample": [*(-edge for edge in edges[::-1]), *edges]})


def _tracked_excess(words: Words) -> NDArray[np.float32]:
    place = np.frexp(words.astype(np.float32))[1]  # of the one wire that spikes, from 1
    return np.where(place, np.abs(place - (_STEPS + 0.5)) + 0.5, 0).astype(np.float32) * np.float32(_STEP)


def divisively_normalised(x: Intensities, last: Intensities | None, share: float = 1) -> Intensities:
    """Equation 3, with a `share` of the mean of three channels of the row before, and no value below 0.

    A first row is taken to be steady.
    """
    before = np.concatenate([x[:1] if last is None else last[None], x[:-1]])
    before = np.concatenate([before[:, :1], before, before[:, -1:]], 1)
    out = np.maximum(x - (before[:, :-2] + before[:, 1:-1] + before[:, 2:]) / np.float32(3 / share), 0)
    if last is None:
        out[0] = x[0] * np.float32(1 - share)
    return np.asarray(out)


class Patches(Settings):
    """The coding's settings. `low` and `high` are the excesses over the background that map to 0 and 1."""

    fits_any_width: ClassVar[bool] = False

    kind: Literal["patches"] = "patches"
    scheme: str = "latency"
    exposure: int = Field(4, ge=1, le=1024)
    normalise: bool = True
    normalised_share: float = Field(1.0, gt=0, le=1)  # below 1, the inside of a wide and steady band stays in view
    tracker: Tuning | None = None  # with it, the background is that of the bundled detectors; without it, a median
    rows: int = Field(32, ge=1, le=1024)
    channels: int = Field(32, ge=1, le=4096)
    threshold: float = Field(0.1, gt=0, lt=1)
    logarithmic: bool = False
    low: float | None = None  # fitted on the training data, unless both are given
    high: float | None = None

    @model_validator(mode="after")
    def _check(self) -> "Patches":
        if not self.spikes.has_exposure and self.exposure != 1:
            raise ValueError(f"the {self.scheme} scheme takes one step for each integration; set exposure = 1")
        if (self.low is None) != (self.high is None) or (self.low or 0) >= (np.inf if self.high is None else self.high):
            raise ValueError("give both low and high, with low the lesser, or neither")
        return self

    @functools.cached_property
    def spikes(self) -> Scheme:
        return find_scheme(self.scheme)(self.exposure, self.threshold, self.logarithmic)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.spikes.inputs * self.channels,)

    def check_ends(self, takes: tuple[int, ...], gives: tuple[int, ...]) -> None:
        if self.low is None:
            raise ValueError("its coding has no low and high; train it with `spikeflag train`, which fits them")
        if (takes, gives) != (self.input_shape, (outputs := self.spikes.outputs * self.channels,)):
            raise ValueError(
                f"the {self.scheme} scheme needs a network from {self.input_shape[0]} inputs to {outputs} outputs, "
                f"not from {takes} to {gives}; end in a dense layer with {outputs} features"
            )

    def _whole_excess(self, image: NDArray[np.float32]) -> NDArray[np.float32]:
        if self.tracker is None:
            return _excess(image, image[:0], self.rows)
        return _tracked_excess(_ladder(self.tracker).codec(image.shape[1]).push(image, True))

    def scaled(self, excess: NDArray[np.float32], last: Intensities | None) -> tuple[Intensities, Intensities]:
        """Rows as intensities from 0 to 1, and the `last` that the rows after them need."""
        assert self.low is not None and self.high is not None
        x = np.clip((excess - np.float32(self.low)) * np.float32(1 / (self.high - self.low)), 0, 1)
        if not self.normalise:
            return x, x[-1]
        return np.minimum(divisively_normalised(x, last, self.normalised_share) * _GAIN, 1), x[-1]

    def intensities(self, image: NDArray[np.float32]) -> Intensities:
        """Of a whole stream."""
        return self.scaled(self._whole_excess(image), None)[0]

    def fitted(self, labelled: Iterable[tuple[NDArray[np.float32], Spikes]]) -> "Patches":
        """Intensities run from the strongest 0.2% of the clean samples to the faintest tenth of the interference."""
        if self.low is not None:
            return self
        ratios, masks = zip(*((self._whole_excess(x).ravel(), m.ravel()) for x, m in labelled), strict=True)
        ratio, mask = np.concatenate(ratios).clip(max=80), np.concatenate(masks)
        if mask.all() or not mask.any():
            raise ValueError("the training data must hold both flagged and unflagged samples; check its labels")
        low, high = float(np.quantile(ratio[~mask], 0.998)), float(np.quantile(ratio[mask], 0.1))
        return self.model_copy(update={"low": low, "high": max(high, low + 0.5)})

    def steps_for(self, channels: int) -> int:
        """The steps that one integration of a whole band takes."""
        return self.exposure * -(-channels // self.channels)

    def codec(self, channels: int, length: int | None = None, axes: Axes = UNKNOWN) -> "PatchCodec":
        """The paper's codings make no use of `axes`."""
        return PatchCodec(self, channels, length)


class PatchCodec:
    """Holds rows back until they fill a patch. With `length`, the rows are those of many streams in turn."""

    def __init__(self, coding: Patches, channels: int, length: int | None) -> None:
        self._coding, self._channels, self._length = coding, channels, length
        self._across = -(-channels // coding.channels)
        self.window = coding.rows * coding.exposure  # the network returns to rest between patches
        self._real_rows: collections.deque[int] = collections.deque()  # of each line of patches in the network
        self._output: list[Array] = []
        self._tracker = None if coding.tracker is None else _ladder(coding.tracker).codec(channels, length)
        self._restart()

    def _restart(self) -> None:
        self._held = self._before = np.zeros((0, self._channels), np.float32)
        self._last: Intensities | None = None
        self._seen, self._rng = 0, np.random.default_rng(0)

    def _encode(self, rows: NDArray[np.float32]) -> Spikes:
        height, width = self._coding.rows, self._coding.channels
        self._real_rows.extend(min(height, len(rows) - start) for start in range(0, len(rows), height))
        excess = rows if self._tracker else _excess(rows, self._before, height)
        (x, self._last), self._before = self._coding.scaled(excess, self._last), rows[-height:]
        if len(rows) % height or self._channels % width:  # a mirror image looks like more of the same sky
            x = np.pad(
                np.pad(x, [(0, 0), (0, -self._channels % width)], "symmetric"), [(0, -len(rows) % height), (0, 0)]
            )
        patches = x.reshape(-1, height, self._across, width).swapaxes(1, 2).reshape(-1, height, width)
        return self._coding.spikes.encode(patches, self._rng).reshape(-1, *self._coding.input_shape)

    def push(self, rows: NDArray[np.float32], final: bool = False) -> Spikes:
        """Take (time, frequency) amplitudes; return the (step, input) spikes of the patches that are complete."""
        spikes, rows = [], _tracked_excess(self._tracker.push(rows, final)) if self._tracker else rows
        while True:
            piece, rows = np.split(rows, [self._length - self._seen if self._length else len(rows)])
            self._held, self._seen = np.concatenate([self._held, piece]), self._seen + len(piece)
            ends = self._seen == self._length or (final and not len(rows))
            if count := len(self._held) - (0 if ends else len(self._held) % self._coding.rows):
                ready, self._held = np.split(self._held, [count])
                spikes.append(self._encode(ready))
            if ends:
                self._restart()
            if not len(rows):
                none = np.zeros((0, *self._coding.input_shape), bool)
                return spikes[0] if len(spikes) == 1 else np.concatenate([none, *spikes])

    def _stitch(self, output: Array, read: Callable[[Array], Array]) -> Array:
        coding, line = self._coding, self.window * self._across
        output = np.concatenate([*self._output, output]) if self._output else output
        lines = len(output) // line
        self._output = [output[lines * line :]] if len(output) % line else []
        shape = (lines * self._across, coding.rows, coding.exposure, coding.spikes.outputs, coding.channels)
        patches = read(output[: lines * line].reshape(shape)).reshape(lines, self._across, coding.rows, coding.channels)
        real = np.arange(coding.rows) < np.array([self._real_rows.popleft() for _ in range(lines)], int)[:, None]
        return np.asarray(patches.swapaxes(1, 2)[real].reshape(-1, self._across * coding.channels)[:, : self._channels])

    def decode(self, spikes: Spikes) -> Spikes:
        """Take (step, output) spikes; return the (time, frequency) flags that are complete."""
        return self._stitch(spikes, self._coding.spikes.decode)

    def score(self, margins: Array) -> Array:
        """Like `decode`, from voltages less the threshold to scores that are above 0 where a sample is flagged."""
        return self._stitch(margins, self._coding.spikes.score)
