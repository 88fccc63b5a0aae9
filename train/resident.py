"""Feeds that keep a task's training data on the card. For each batch the host draws only where its examples lie."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch

from observations.scenes.varied import STRONG, UNSCORED, is_flagged
from sim.cuda.card import upload
from sim.cuda.classes import Encoder
from sim.cuda.inputs import unpacked
from spikeflag_base.arrays import Array
from train.feeds import Feed, HostFeed
from train.recipe import Recipe
from train.tasks import Task
from train.tasks.classifying import ClassifyingTask
from train.tasks.flagging import BandsTask
from train.tasks.sequences import SequencesTask

_AT_ONCE = 1 << 24  # values that the host converts in one piece


class NoRoomError(Exception):
    """The data would take more than half of the card's free memory."""


def free_bytes(card: torch.device) -> float:
    return torch.cuda.mem_get_info(card)[0] if card.type == "cuda" else math.inf


def _room_for(rows: int, like: Array, card: torch.device) -> torch.Tensor:
    """For so many rows `like` these."""
    if rows * like[0].nbytes > free_bytes(card) / 2:
        raise NoRoomError
    return upload(like[:0], card).new_empty(rows, *like.shape[1:])


def _converted(samples: Array, convert: Callable[[Array], Array], card: torch.device) -> torch.Tensor:
    kept, step = _room_for(len(samples), convert(samples[:1]), card), max(_AT_ONCE // samples[0].size, 1)
    for start in range(0, len(samples), step):
        kept[start : start + step] = upload(convert(samples[start : start + step]), card)
    return kept


class _Crops:
    """Every sample of every image is one row: the bytes of its packed spikes, and then its label."""

    def __init__(self, task: BandsTask, recipe: Recipe, card: torch.device) -> None:
        self._crops, self._recipe = task.crops("train"), recipe
        self._sizes = np.array([example.labels.shape for example in self._crops.examples])
        self._starts = np.cumsum([0, *self._sizes.prod(1)])
        for (words, labels), start in zip(self._crops.examples, self._starts, strict=False):
            rows = np.column_stack(
                [np.ascontiguousarray(words).view(np.uint8).reshape(labels.size, -1), labels.ravel()]
            )
            if not start:
                self._rows = _room_for(int(self._starts[-1]), rows.astype(np.uint8), card)
            self._rows[start : start + len(rows)] = upload(rows, card)
        labels = np.arange(STRONG + 1, dtype=np.uint8)
        self._truths, self._costs = (
            upload(is_flagged(labels).astype(np.float32), card),
            upload(task.costs(labels), card),
        )

    def draw(self, rng: np.random.Generator) -> Sequence[Array]:
        """The rows that begin each crop, the distance to its next rows, how many it has of those, and its weight."""
        corners, width, weights = self._crops.corners(rng, self._recipe.training.batch)
        number, t, f = corners.T[..., None]
        times, channels = np.moveaxis(self._sizes[number], -1, 0)
        return self._starts[number] + t * channels + f + np.arange(width), channels, times - t, weights[:, None]

    def gather(self, drawn: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        first, stride, times, weights = drawn
        t = torch.arange(self._recipe.data.crop[0], device=first.device)[:, None, None]
        rows = self._rows[(first + t * stride) * (t < times)] * (t < times)[..., None]
        spikes, labels = unpacked(rows[..., :-1]).bool(), rows[..., -1].long().masked_fill(t >= times, int(UNSCORED))
        targets = torch.stack([self._truths[labels], self._costs[labels] * weights])
        if self._recipe.spiking:
            return spikes[:, :, None], targets
        return spikes.permute(1, 3, 0, 2), targets.transpose(1, 2)


class _Images:
    def __init__(self, task: ClassifyingTask, recipe: Recipe, card: torch.device) -> None:
        part, self._task, self._data = task.parts["train"], task, recipe.data
        self._encoder = Encoder(task.coding, part.samples.dtype, card) if recipe.spiking else None
        self._samples, self._size = _converted(part.samples, self._stored, card), part.samples.shape[2:]
        self._targets = upload(part.labels if task.teacher is None else task.teacher, card)

    def _stored(self, samples: Array) -> Array:
        """With the margins that a shift brings in."""
        if samples.ndim == 4:
            samples = np.pad(samples, [(0, 0), (0, 0), *((reach, reach) for reach in self._data.shift)])
        return self._encoder.codes(samples) if self._encoder else samples.astype(np.float32)

    def draw(self, rng: np.random.Generator) -> Sequence[Array]:
        return [self._task.draw(rng, "train")]

    def gather(self, drawn: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        chosen, *moves = drawn[0]
        samples = self._samples[chosen]
        for axis, size, move in zip((2, 3), self._size, moves, strict=False):
            places = (move[:, None] + torch.arange(size, device=move.device))[:, None, None].movedim(3, axis)
            samples = samples.take_along_dim(places, axis)
        if self._data.mirror:
            samples[::2] = self._mirrored(samples[::2])
        return self._encoder.spikes(samples) if self._encoder else samples, self._targets[chosen]

    def _mirrored(self, samples: torch.Tensor) -> torch.Tensor:
        """A flat sample's wires lie along its one axis too, and keep their order."""
        if samples.ndim > 2:
            return samples.flip(-1)
        return samples.unflatten(1, (self._task.coding.image_shape[0], -1)).flip(1).flatten(1)


class _Sequences:
    """Values are kept as the 8-bit integers that reach the network."""

    def __init__(self, task: SequencesTask, recipe: Recipe, card: torch.device) -> None:
        part, self._coding, self._batch = task.parts["train"], task.coding, recipe.training.batch
        self._samples = _converted(part.samples, self._stored, card)
        self._targets = upload(part.labels if task.coding.classes else task.coding.scaled_targets(part.labels), card)

    def _stored(self, samples: Array) -> Array:
        given = (self._coding.encode(samples) * 32).astype(np.int8) if self._coding.takes_values else samples != 0
        return np.moveaxis(given.reshape(*given.shape[:2], *self._coding.input_shape), 2, -1)

    def draw(self, rng: np.random.Generator) -> Sequence[Array]:
        return [rng.integers(len(self._samples), size=self._batch)]

    def gather(self, drawn: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        inputs = self._samples[drawn[0]].transpose(0, 1).contiguous()
        return inputs / 32 if self._coding.takes_values else inputs, self._targets[drawn[0]]


def resident_feed(task: Task, recipe: Recipe, card: torch.device) -> Feed:
    """The host feeds a task of any other kind, and one whose data does not fit."""
    try:
        if isinstance(task, BandsTask):
            return _Crops(task, recipe, card)
        if isinstance(task, ClassifyingTask):
            return _Images(task, recipe, card)
        if isinstance(task, SequencesTask):
            return _Sequences(task, recipe, card)
    except NoRoomError:
        pass
    return HostFeed(task, "train")
