"""The array task: simulated arrays, pooled and encoded, from which a few antennas' inputs and labels are kept."""

import copy
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from coding.pooling.baselines import Baselines, cross_hands
from coding.pooling.codec import AT_FAULT, SEES, Pooled, PooledCodec
from coding.pooling.sums import COUNTS, CROSS, PARALLEL, pool_whole
from coding.wires import Words, wires_of
from observations.scenes.arrays import ArrayScene, array_scene
from observations.scores import Counts
from sim.cpu.layout import Packed
from sim.cpu.simulator import Fast
from sim.direct import for_band
from sim.network import Network
from spikeflag_base.arrays import Booleans, Bytes, Indices
from train.baselines import Baseline
from train.fused import Pass
from train.recipe import Recipe

_KEPT = 2  # antennas of each scene; the others would repeat the array's wires
_EDGE_SHARE = 0.6  # of the crops: centred where interference begins or ends
_UNIT = 8  # of a label's weight


class Example(NamedTuple):
    """One antenna."""

    words: Words  # (time, frequency, word)
    labels: Bytes  # (time, frequency, output): the weight times two, plus 1 where the output should fire
    edges: Indices  # flat places where a label changes


def _labels(sees: Booleans, at_fault: Booleans, valid: Booleans) -> Bytes:
    """Thin interference weighs more, or a network would learn little but the wide bands that hold most samples."""
    truth = np.stack([sees, at_fault], -1)
    padded = np.pad(truth, [(2, 2), (4, 4), (0, 0)], "edge").astype(np.float32)
    density = (
        np.lib.stride_tricks.sliding_window_view(sum(padded[k : k + len(truth)] for k in range(5)), 9, 1).sum(-1) / 45
    )
    weights = _UNIT * (1 + truth * 3 * (1 - 2.5 * density).clip(0)) * valid[..., None]
    weights[..., AT_FAULT] *= 1 + 0.5 * at_fault
    weights[..., SEES] *= sees | ~at_fault  # an antenna at fault is flagged whatever it sees
    return (2 * weights.astype(np.uint8) + truth).astype(np.uint8)


def examples_of(coding: Pooled, scene: ArrayScene, rng: np.random.Generator) -> list[Example]:
    """An antenna at fault is always among them, as it is rare."""
    baselines, (times, _, channels, count) = Baselines.of(scene.antenna1, scene.antenna2), scene.vis.shape
    sums = pool_whole(scene.vis, baselines, cross_hands(scene.polarisations, count))
    words = PooledCodec(coding, len(baselines.antennas), channels).whole(sums)
    sees, at_fault = scene.sees[baselines.antennas], scene.at_fault[baselines.antennas]
    chosen = rng.permutation(len(words))[:_KEPT]
    unusual = at_fault.sum((1, 2)) + (sees & (sees.sum(0) == 2)).sum((1, 2))
    if unusual.any():
        chosen[0] = rng.choice(len(words), p=unusual**0.25 / (unusual**0.25).sum())
    found = []
    for a in np.unique(chosen):
        valid, hit = sums[:, a, [COUNTS + CROSS, COUNTS + PARALLEL], :channels].any(1), sees[a] | at_fault[a]
        edges = np.flatnonzero((hit != np.roll(hit, 1, 0)) | (hit != np.roll(hit, 1, 1)))
        found.append(Example(words[a].reshape(times, channels, -1).copy(), _labels(sees[a], at_fault[a], valid), edges))
    return found


class ArrayTask:
    coding: Pooled

    def __init__(self, recipe: Recipe) -> None:
        if set(recipe.data.scenes) != {"array"} or recipe.data.files or not recipe.spiking:
            raise ValueError(
                "an array model spikes, and learns from simulated arrays alone; set scenes = { array = 1000 }"
            )
        assert isinstance(recipe.coding, Pooled)
        self._recipe, self.coding = recipe, recipe.coding
        self._examples: dict[str, list[Example]] = {}

    def _scenes(self, split: str) -> list[tuple[str, int, int, int, int]]:
        data, seed = self._recipe.data, self._recipe.training.seed
        count = (
            data.scenes["array"] if split == "train" else max(round(data.scenes["array"] * data.validation_share), 1)
        )
        return [(split, seed, index, *data.sizes[index % len(data.sizes)]) for index in range(count)]

    def _split(self, split: str) -> list[Example]:
        if split not in self._examples:
            self._examples[split] = [
                example
                for index, scene in enumerate(self._scenes(split))
                for example in examples_of(self.coding, array_scene(*scene), np.random.default_rng(index))
            ]
        return self._examples[split]

    def packed(self, rng: np.random.Generator, split: str) -> tuple[Words, Bytes]:
        """A batch whose spikes are (time, crop, frequency, word)."""
        examples, (times, channels), count = self._split(split), self._recipe.data.crop, self._recipe.training.batch
        words = np.zeros((times, count, channels, self.coding.wires // 64), np.uint64)
        labels = np.zeros((times, count, channels, 2), np.uint8)
        for k, (which, style, place, early, low) in enumerate(rng.random((count, 5)).tolist()):
            example = examples[int(which * len(examples))]
            (rows, width, _), at_edge = example.labels.shape, len(example.edges) and style < _EDGE_SHARE
            places = example.edges if at_edge else range(rows * width)
            t, f = divmod(int(places[int(place * len(places))]), width)
            t, f = (
                max(min(t - int(early * times), rows - times), 0),
                max(min(f - int(low * channels), width - channels), 0),
            )
            for into, source in (words, example.words), (labels, example.labels):
                piece = source[t : t + times, f : f + channels]
                into[: len(piece), k, : piece.shape[1]] = piece
        return words, labels

    def batch(self, rng: np.random.Generator, split: str = "train") -> tuple[Booleans, Bytes]:
        words, labels = self.packed(rng, split)
        return wires_of(words.reshape(*words.shape[:2], 1, -1), self.coding.wires), labels

    def loss(self, result: Pass, labels: torch.Tensor) -> torch.Tensor:
        """Cross-entropy, with each output's voltage margin as its logit."""
        truth = (labels & 1).float()
        weights = (labels >> 1) * (truth + (1 - truth) * self._recipe.training.false_alarm_weight) / _UNIT
        return functional.binary_cross_entropy_with_logits(result.margin.reshape(labels.shape), truth, weights)

    def validate(self, network: Network | Baseline) -> dict[str, float]:
        """Of single antennas: whether either output fires."""
        assert isinstance(network, Network)
        counts = Counts()
        for words, labels, _ in self._split("validation"):
            own = for_band(self.coding, network, words.shape[1])
            fired = Fast().run(own, Packed(words.reshape(len(words), -1), own.input_shape)).output
            counts += Counts.of(fired.any((1, 2)), (labels & 1).any(2), labels[..., AT_FAULT] > 1)
        return counts.summary()

    def examples(self) -> list[ArrayScene]:
        return [array_scene("validation", self._recipe.training.seed, 0, 48, 128, 16, 4)]

    def reused_for(self, recipe: Recipe) -> "ArrayTask":
        task = copy.copy(self)
        task._recipe = recipe
        return task
