"""The flagging task: labelled scenes, already encoded, from which batches are cut."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from coding.bands import WIRES, Encoder
from observations import scenes
from observations.scores import Counts
from sim.fast import Simulator
from sim.network import Network
from train.fused import Pass
from train.recipe import Recipe

CLEAN, FLAGGED, UNSCORED = 0, 1, 2
VALIDATION_SHARE = 0.1


class Example(NamedTuple):
    words: NDArray[np.uint64]  # (time, frequency)
    labels: NDArray[np.uint8]


class FlaggingTask:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self.input_shape = (WIRES, 1, recipe.data.crop[1])
        self._examples: list[Example] = []

    def _encoded(self, split: str, share: float = 1.0) -> Iterator[Example]:
        recipe = self._recipe
        for kind, count in recipe.data.scenes.items():
            for index in range(max(round(count * share), 1)):
                size = recipe.data.sizes[index % len(recipe.data.sizes)]
                image, mask = scenes.scene(kind, split, recipe.training.seed, index, *size)
                words = Encoder(recipe.coding, size[1]).push(image, final=True)
                yield Example(words, np.where(np.isnan(image), np.uint8(UNSCORED), mask))

    def prepare(self) -> None:
        self._examples = list(self._encoded("train"))
        self._ends = np.cumsum([np.maximum(e.words.shape, self._recipe.data.crop).prod() for e in self._examples])

    def batch(self, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        """Spikes, (time, batch, 1, frequency, wire), and their labels. Every sample is as likely as any other."""
        (times, channels), count = self._recipe.data.crop, self._recipe.training.batch
        words = np.zeros((times, count, 1, channels, 1), np.uint64)
        labels = np.full(words.shape, UNSCORED, np.uint8)
        for b, index in enumerate(np.searchsorted(self._ends, rng.integers(self._ends[-1], size=count), "right")):
            example = self._examples[index]
            t, f = (
                max(min(rng.integers(size) - crop // 2, size - crop), 0)
                for size, crop in zip(example.words.shape, (times, channels), strict=True)
            )
            for into, source in zip((words, labels), example, strict=True):
                piece = source[t : t + times, f : f + channels]
                into[: len(piece), b, 0, : piece.shape[1], 0] = piece
        spikes = np.unpackbits(words.view(np.uint8), axis=-1, bitorder="little").view(bool)
        return torch.from_numpy(spikes), torch.from_numpy(labels)

    def loss(self, result: Pass, labels: torch.Tensor) -> torch.Tensor:
        """Cross-entropy, with the output voltage's margin as the logit."""
        flagged = (labels == FLAGGED).float()
        weight = flagged + (labels == CLEAN) * self._recipe.training.false_alarm_weight
        return functional.binary_cross_entropy_with_logits(result.margin, flagged, weight)

    def validate(self, network: Network) -> dict[str, float]:
        """Score the integer network on validation scenes."""
        counts = Counts()
        for words, labels in self._encoded("validation", VALIDATION_SHARE):
            simulator = Simulator(network.with_width(words.shape[1]))
            flags = simulator.layouts[-1].unpack(simulator.advance(words)[-1])[:, 0, 0]
            counts += Counts.of(flags, labels == FLAGGED, labels != UNSCORED)
        return counts.summary()
