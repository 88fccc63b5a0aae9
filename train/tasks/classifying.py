"""The classification task."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from coding.classes import Classes
from observations.scores import class_summary
from observations.sets.classified import Classified, load_classified
from sim.direct import sample_scores
from sim.network import Network
from spikeflag_base.arrays import Array, Indices
from train.baselines import Baseline
from train.fused import Pass
from train.recipe import Data, Recipe
from train.tasks.losses import Constant, class_loss

_EXAMPLES = 64


def _downloaded(name: str) -> Path:
    from torchvision import datasets

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "spikeflag")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return Path((datasets.MNIST if name == "mnist" else datasets.FashionMNIST)(cache, download=True).raw_folder)
    except (RuntimeError, OSError):
        raise ConnectionError(f"cannot download {name}; name a folder with its IDX files, with --data") from None


def load_data(data: Data, targets: bool = False) -> Classified:
    if not (data.files or data.download):
        raise ValueError("the recipe names no data; give --data PATH, or add files under [data]")
    return load_classified([Path(file) for file in data.files] or [_downloaded(data.download or "")], "train", targets)


def held_out(data: Classified, share: float, rng: np.random.Generator) -> NDArray[np.bool_]:
    """A share of the samples, in whole runs if there are several."""
    runs = data.groups.get("run", np.zeros(1))
    _, unit = np.unique(runs if len(np.unique(runs)) > 2 else np.arange(len(data)), return_inverse=True)
    count = unit.max() + 1
    if count < 2:
        raise ValueError("the data has one sample, so nothing could be kept for validation; give more")
    return np.asarray(rng.permutation(count)[unit] < np.clip(round(share * count), 1, count - 1))


def split(data: Classified, recipe: Recipe) -> tuple[Classified, Classified]:
    """Training and validation samples."""
    aside = held_out(data, recipe.data.validation_share, np.random.default_rng(recipe.training.seed))
    return data[~aside], data[aside]


class ClassifyingTask:
    """`parts` are the training and validation samples, in place of the recipe's data.

    `teacher` has logits for each training sample, to learn from in place of its label. Rare classes weigh more.
    """

    def __init__(
        self, recipe: Recipe, parts: tuple[Classified, Classified] | None = None, teacher: Array | None = None
    ) -> None:
        assert isinstance(recipe.coding, Classes)
        parts = parts or split(load_data(recipe.data), recipe)
        coding, classes = recipe.coding, max(int(part.labels.max()) for part in parts) + 1
        self.coding = coding if coding.classes else coding.fitted(parts[0].samples, classes)
        if classes > self.coding.classes:
            raise ValueError(f"the data has {classes} classes, and the model {self.coding.classes}; check the labels")
        self._recipe, self.teacher = recipe, teacher
        self.parts = {
            name: Classified(self.coding.checked(part.samples), part.labels)
            for name, part in zip(("train", "validation"), parts, strict=True)
        }
        counts = np.bincount(parts[0].labels, minlength=self.coding.classes)
        self._weights = Constant(counts.mean() / counts.clip(1) if teacher is None else counts * 0 + 1)
        self._step_weights = Constant(self.coding.step_weights / self.coding.step_weights.sum())

    def draw(self, rng: np.random.Generator, split: str) -> Indices:
        """A row with a batch's samples and, if they are to be shifted, one for each axis with how far."""
        part, count, shift = self.parts[split], self._recipe.training.batch, self._recipe.data.shift
        reaches = shift if split == "train" and part.samples.ndim == 4 and any(shift) else ()
        return np.stack([rng.integers(size, size=count) for size in (len(part), *(2 * reach + 1 for reach in reaches))])

    def _varied(self, samples: Array, moves: list[Indices]) -> Array:
        data, count = self._recipe.data, len(samples)
        if moves:
            padded = np.pad(samples, [(0, 0), (0, 0), *((reach, reach) for reach in data.shift)])
            views = np.lib.stride_tricks.sliding_window_view(padded, samples.shape[2:], (2, 3))  # type: ignore[call-overload]
            down, along = moves
            samples = views[np.arange(count), :, down, along]
        if data.mirror:
            samples[::2] = samples[::2, ..., ::-1]
        return samples

    def batch(self, rng: np.random.Generator, split: str = "train") -> tuple[Array, Array]:
        part, training = self.parts[split], split == "train"
        chosen, *moves = self.draw(rng, split)
        samples = self._varied(part.samples[chosen], moves) if training else part.samples[chosen]
        targets = self.teacher[chosen] if training and self.teacher is not None else part.labels[chosen]
        if not self._recipe.spiking:
            return samples, targets
        levels = np.moveaxis(self.coding.levels(samples), 1, -1)
        return self.coding.spikes(levels.reshape(1, -1)).reshape(-1, *levels.shape), targets

    def loss(self, result: Pass, targets: torch.Tensor) -> torch.Tensor:
        logits = result.margin
        if self._recipe.spiking:
            weights = self._step_weights.on(logits.device)
            rates = torch.tensordot(weights, result.spikes[-1], 1).unflatten(1, (self.coding.classes, -1)).mean(2)
            logits = rates * self._recipe.training.sharpness
        wanted = targets.softmax(1) if targets.ndim == 2 else targets
        return class_loss(logits, wanted, self._weights, self._recipe.training.label_smoothing)

    def scores(self, network: Network | Baseline, samples: Array) -> Array:
        if isinstance(network, Baseline):
            return network.scores(samples)
        return sample_scores(self.coding, network, self.coding.checked(samples))

    def examples(self) -> list[Array]:
        return list(self.parts["validation"].samples[:_EXAMPLES])

    def reused_for(self, recipe: Recipe) -> "ClassifyingTask":
        return ClassifyingTask(recipe, (self.parts["train"], self.parts["validation"]))

    def validate(self, network: Network | Baseline) -> dict[str, Any]:
        part = self.parts["validation"]
        summary = class_summary(self.scores(network, part.samples), part.labels)
        return {name: value for name, value in summary.items() if name != "confusion"}
