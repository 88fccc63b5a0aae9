"""The flagging tasks: labelled images, already conditioned, from which batches are cut."""

import copy
import functools
import itertools
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch.nn import functional

from coding.amplitude import amplitudes
from coding.bands import Bands
from coding.conditioning.axes import Axes
from coding.patches import Patches
from coding.wires import Words, wires_of
from observations import scenes
from observations.scenes.varied import CLEAN, FLAGGED, SKY, STRONG, UNSCORED, Annotated, is_flagged, with_slow_axes
from observations.scores import Curve
from observations.sets.labelled import Image, labelled_groups
from sim.direct import image_scores
from sim.network import Network
from spikeflag_base.arrays import Array, Bytes, Floats
from train.baselines import Baseline
from train.fused import Pass
from train.recipe import Recipe
from train.tasks.crops import Crops, Example

MAX_SAMPLES = 2**28  # held in memory; of files with more, a seeded share of the baselines or images is used
SKY_WEIGHT = 2.0  # a false alarm on a signal from the sky costs so many on noise
STRONG_WEIGHT = 2.0  # and a miss of strong interference so many of any other
_FITTED_ON = 32  # images
Same = TypeVar("Same", bound="FlaggingTask")


def split_files(files: list[str], share: float, seed: int) -> dict[str, list[Image]]:
    """Training and validation images. A baseline, an image of a set, or else a file, lies wholly in one of the two."""
    kept: dict[tuple[int, str], list[Image]] = {}
    size, cut = 0, 2**32
    for key, images in (group for file in files for group in labelled_groups(Path(file), "train")):
        if (rank := zlib.crc32(f"{key} {seed}".encode())) < cut:
            kept.setdefault((rank, str(key)), []).extend((amplitudes(data), mask) for data, mask in images)
            size += sum(mask.size for _, mask in images)
        while size > MAX_SAMPLES and len(kept) > 2:
            cut, size = max(kept)[0], size - sum(mask.size for _, mask in kept.pop(max(kept)))
    if len(kept) < 2:
        raise ValueError("the data has one baseline or image, so nothing could be kept for validation; give more")
    groups, count = [kept[key] for key in sorted(kept)], min(max(round(share * len(kept)), 1), len(kept) - 1)
    return {"validation": list(itertools.chain(*groups[:count])), "train": list(itertools.chain(*groups[count:]))}


def axes_of(example: Annotated) -> Axes:
    return Axes(example.frequencies, example.integration)


class FlaggingTask:
    """A subclass says how images become a batch, and what the loss is."""

    coding: Bands | Patches

    def __init__(self, recipe: Recipe) -> None:
        if not (recipe.data.scenes or recipe.data.files):
            raise ValueError("the recipe names no data; add scenes or files under [data], or give --data FILE")
        self._recipe, self.coding = recipe, recipe.coding  # type: ignore[assignment]
        data = recipe.data
        self._files = split_files(data.files, data.validation_share, recipe.training.seed) if data.files else {}
        self._kept: list[Annotated] = []

    def images(self, split: str) -> Iterator[Annotated]:
        """Amplitudes, with NaN where they are invalid. Those samples are not scored."""
        data, seed = self._recipe.data, self._recipe.training.seed
        drawn = (
            scenes.annotated(kind, split, seed, index, *sizes[index % len(sizes)])
            for kind, count in data.scenes.items()
            for sizes in [data.sizes_of.get(kind, data.sizes)]
            for index in range(count if split == "train" else max(round(count * data.validation_share), 1))
        )
        rng = np.random.default_rng(seed)
        timed = (with_slow_axes(rng, each) if rng.random() < data.axes_share else each for each in drawn)
        for example in itertools.chain(itertools.starmap(Annotated, self._files.get(split, ())), timed):
            yield example._replace(labels=np.where(np.isnan(example.image), UNSCORED, example.labels))

    def _split(self, split: str) -> Iterator[Annotated]:
        """Validation images are drawn once, and kept."""
        if split == "validation" and not self._kept:
            self._kept += self.images(split)
        return iter(self._kept) if split == "validation" else self.images(split)

    def costs(self, labels: Bytes) -> Floats:
        """What a mistake on each sample costs, in misses."""
        each, false_alarm = np.zeros(STRONG + 1, np.float32), self._recipe.training.false_alarm_weight
        each[[FLAGGED, STRONG, CLEAN, SKY]] = 1, STRONG_WEIGHT, false_alarm, false_alarm * SKY_WEIGHT
        return each[labels]

    def loss(self, result: Pass, targets: torch.Tensor) -> torch.Tensor:
        """Cross-entropy, with the output voltage's margin as the logit. `targets` holds the truth, then the costs."""
        truth, costs = targets[:2]
        return functional.binary_cross_entropy_with_logits(result.margin.reshape(truth.shape), truth, costs)

    def validate(self, network: Network | Baseline) -> dict[str, float]:
        """A non-spiking network's threshold is chosen here."""
        spiking, curve = isinstance(network, Network), Curve()
        scorer = (
            network.scores if isinstance(network, Baseline) else functools.partial(image_scores, self.coding, network)
        )
        for example in self._split("validation"):
            scored = example.labels != UNSCORED
            curve.add(scorer(example.image, axes=axes_of(example))[scored], is_flagged(example.labels[scored]))
        return curve.summary() if spiking else curve.summary(curve.best_threshold) | {"threshold": curve.best_threshold}

    def examples(self) -> list[Array]:
        images = [example.image for example in itertools.islice(self._split("validation"), _FITTED_ON)]
        return [image for image in images if image.shape[1] == images[0].shape[1]]

    def reused_for(self: Same, recipe: Recipe) -> Same:
        task = copy.copy(self)
        task._recipe = recipe
        fitted = {name: getattr(self.coding, name) for name in ("low", "high") if hasattr(self.coding, name)}
        task.coding = recipe.changed(coding=fitted).coding  # type: ignore[assignment]
        return task


class BandsTask(FlaggingTask):
    coding: Bands

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._crops: dict[str, Crops] = {}

    def _encoded(self, example: Annotated) -> Example:
        words = self.coding.codec(example.image.shape[1], None, axes_of(example)).push(example.image, final=True)
        return Example(words.reshape(*example.image.shape, -1), example.labels)

    def crops(self, split: str) -> Crops:
        if split not in self._crops:
            self._crops[split] = Crops(map(self._encoded, self._split(split)), self._recipe.data.crop)
        return self._crops[split]

    def packed(self, rng: np.random.Generator, split: str) -> tuple[Words, Floats]:
        """A batch whose spikes are (time, crop, frequency, word)."""
        words, labels, weights = self.crops(split).draw(rng, self._recipe.training.batch)
        return words, np.stack([is_flagged(labels), self.costs(labels) * weights[:, None]])

    def batch(self, rng: np.random.Generator, split: str = "train") -> tuple[Array, Floats]:
        words, targets = self.packed(rng, split)
        spikes = wires_of(words.reshape(*words.shape[:2], -1), self.coding.wires)
        if self._recipe.spiking:
            return spikes[:, :, None], targets
        return spikes.transpose(1, 3, 0, 2), targets.swapaxes(1, 2)


class PatchesTask(FlaggingTask):
    coding: Patches

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        first = itertools.islice(self.images("train"), _FITTED_ON)
        self.coding = self.coding.fitted((example.image, is_flagged(example.labels)) for example in first)
        self._patches: dict[str, tuple[Floats, Bytes]] = {}

    def _cut(self, values: Array, beyond: float) -> Array:
        """A (time, frequency) array as (patch, time, frequency)."""
        rows, channels = self.coding.rows, self.coding.channels
        padded = np.pad(values, [(0, -len(values) % rows), (0, -values.shape[1] % channels)], constant_values=beyond)
        return padded.reshape(len(padded) // rows, rows, -1, channels).swapaxes(1, 2).reshape(-1, rows, channels)

    def batch(self, rng: np.random.Generator, split: str = "train") -> tuple[Array, Floats]:
        if split not in self._patches:
            cut = [
                (self._cut(self.coding.intensities(image), 0), self._cut(labels, UNSCORED))
                for image, labels, _, _ in self._split(split)
            ]
            self._patches[split] = np.concatenate([x for x, _ in cut]), np.concatenate([labels for _, labels in cut])
        chosen = rng.integers(len(self._patches[split][0]), size=self._recipe.training.batch)
        x, labels = (values[chosen] for values in self._patches[split])
        if not self._recipe.spiking:
            return x.reshape(-1, self.coding.channels), np.stack([is_flagged(labels), self.costs(labels)])
        spikes = self.coding.spikes.encode(x, rng).reshape(len(x), -1, *self.coding.input_shape)
        wanted = self.coding.spikes.target(is_flagged(labels)).astype(np.float32)
        costs = np.broadcast_to(self.costs(labels)[:, :, None, None], wanted.shape)
        return np.ascontiguousarray(spikes.swapaxes(0, 1)), np.stack([wanted, costs])

    def loss(self, result: Pass, targets: torch.Tensor) -> torch.Tensor:
        if not self._recipe.spiking:
            return super().loss(result, targets)
        wanted, costs = targets
        errors = self.coding.spikes.loss(result.spikes[-1].transpose(0, 1).reshape(wanted.shape), wanted)
        return torch.mean(errors * costs[:, :, 0, 0])
