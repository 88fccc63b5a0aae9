"""Training crops, drawn most often where there is most to learn, and weighted so that the loss stays unbiased."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from coding.wires import Words
from observations.scenes.varied import FLAGGED, STRONG, UNSCORED
from spikeflag_base.arrays import Bytes, Floats, Indices
from spikeflag_base.kernels import kernel

_QUIET_SHARE = 0.004  # what a crop with no doubtful sample counts as holding
_SHORT, _MOST_EMPHASIS = 32, 4  # a stream of fewer rows counts for more than its samples, up to so many times


class Example(NamedTuple):
    words: Words  # (time, frequency, word)
    labels: Bytes  # (time, frequency)


class Batch(NamedTuple):
    words: Words  # (time, crop, frequency, word)
    labels: Bytes  # (time, crop, frequency)
    weights: Floats  # (crop,): how much less often it is drawn than an average one


@kernel
def _count_doubts(words: Words, labels: Bytes, height: int, width: int, counts: Indices) -> None:
    """In each cell: interference with few spikes, clean samples with several, and where interference begins or ends."""
    for t in range(len(labels)):
        for f in range(labels.shape[1]):
            spikes, label = 0, labels[t, f]
            for word in words[t, f]:
                while word:
                    spikes, word = spikes + 1, word & (word - np.uint64(1))
            flagged, before = label in (FLAGGED, STRONG), labels[max(t - 1, 0), max(f - 1, 0)]
            doubtful = spikes < 9 if flagged else spikes > 3 and label != UNSCORED
            border = flagged != (before in (FLAGGED, STRONG))
            counts[t // height, f // width] += doubtful + 2 * border


class Crops:
    """Every crop of a grid that advances by half a crop.

    The crops of a batch have one width. Padding a narrower stream would give it neurons that it does not have in use.
    """

    def __init__(self, examples: Iterable[Example], shape: tuple[int, int]) -> None:
        self.examples, self._shape = list(examples), shape
        self._cell = np.maximum(np.array(shape) // 2, 1)
        self.examples.sort(key=lambda example: min(example.labels.shape[1], shape[1]))
        places, doubts, emphasis, widths = [], [], [], []
        for number, (words, labels) in enumerate(self.examples):
            counts = np.zeros(np.maximum(-(-np.array(labels.shape) // self._cell), 2), np.int64)
            _count_doubts(words, labels, *self._cell, counts)
            counts = counts[1:, 1:] + counts[1:, :-1] + counts[:-1, 1:] + counts[:-1, :-1]
            channels = min(labels.shape[1], shape[1])
            places.append(np.column_stack([np.full(counts.size, number), *np.indices(counts.shape).reshape(2, -1)]))
            emphasis.append(np.full(counts.size, np.clip(_SHORT / len(labels), 1, _MOST_EMPHASIS)))
            doubts.append(counts.ravel() / (shape[0] * channels) * emphasis[-1])
            widths.append(np.full(counts.size, channels))
        self._places, self._widths = np.concatenate(places, dtype=np.int32), np.concatenate(widths, dtype=np.int32)
        self._channels = np.array([example.labels.shape[1] for example in self.examples])
        interest = (np.minimum(np.concatenate(doubts), 0.25) + _QUIET_SHARE) ** 0.75
        self._weights = (interest.mean() / interest * np.concatenate(emphasis)).astype(np.float32)
        self._bounds = np.append(0, np.cumsum(interest))

    def _chosen(self, rng: np.random.Generator, count: int, first: int, stop: int) -> Indices:
        return np.searchsorted(self._bounds, rng.uniform(self._bounds[first], self._bounds[stop], count), "right") - 1

    def corners(self, rng: np.random.Generator, count: int) -> tuple[Indices, int, Floats]:
        """Each crop's (example, time, frequency), their width and their weights. Narrow ones are more than `count`."""
        channels = int(self._widths[self._chosen(rng, 1, 0, len(self._widths))[0]])
        count *= min(self._shape[1] // channels, 16)
        chosen = self._chosen(rng, count, *self._widths.searchsorted(np.array([channels, channels + 1], np.int32)))
        corners, reach = self._places[chosen].astype(np.int64), self._cell // 4
        corners[:, 1:] = np.maximum(corners[:, 1:] * self._cell + rng.integers(-reach, reach + 1, (count, 2)), 0)
        corners[:, 2] = np.minimum(corners[:, 2], self._channels[corners[:, 0]] - channels)
        return corners, channels, self._weights[chosen]

    def draw(self, rng: np.random.Generator, count: int) -> Batch:
        corners, channels, weights = self.corners(rng, count)
        words = np.zeros((self._shape[0], len(corners), channels, self.examples[0].words.shape[2]), np.uint64)
        labels = np.full(words.shape[:3], UNSCORED)
        for k, (number, t, f) in enumerate(corners.tolist()):
            for into, source in zip((words, labels), self.examples[number], strict=True):
                piece = source[t : t + len(words), f : f + channels]
                into[: len(piece), k] = piece
        return Batch(words, labels, weights)
