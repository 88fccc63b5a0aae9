"""A task is what a recipe's network is for: its data, its loss and its score. The loop knows no more than this."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch

from sim.network import Network
from spikeflag_base.arrays import Array
from train.baselines import Baseline
from train.fused import Pass
from train.recipe import Recipe
from train.tasks.arrays import ArrayTask
from train.tasks.flagging import BandsTask, PatchesTask
from train.tasks.sequences import SequencesTask, classes_or_sequences


class Task(Protocol):
    coding: Any  # the recipe's, with its constants fitted on the training data

    def batch(self, rng: np.random.Generator, split: str = "train") -> tuple[Array, Array]:
        """Arrays of inputs, as `train.fused` or a non-spiking network takes them, and of targets."""

    def loss(self, result: Pass, targets: torch.Tensor) -> torch.Tensor: ...

    def validate(self, network: Network | Baseline) -> dict[str, Any]: ...

    def examples(self) -> list[Any]:
        """A few validation images or samples, to count activity on."""

    def reused_for(self, recipe: Recipe) -> "Task":
        """The same data, as it was scaled, for a recipe that differs in its network or its spikes."""


def task_for(recipe: Recipe) -> Task:
    tasks: dict[str, Callable[[Recipe], Task]] = {"bands": BandsTask, "patches": PatchesTask, "pooled": ArrayTask}
    tasks |= {"classes": classes_or_sequences, "sequences": SequencesTask}
    return tasks[recipe.coding.kind](recipe)
