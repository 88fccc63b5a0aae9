"""A task is what a recipe's network is for: its data, its loss and its score. The loop knows no more than this."""

from typing import Any, Protocol

import numpy as np
import torch

from sim.network import Network, Shape
from train.flagging import FlaggingTask
from train.fused import Pass
from train.recipe import Recipe


class Task(Protocol):
    @property
    def input_shape(self) -> Shape: ...

    def prepare(self) -> None:
        """Load or simulate the data. Until then a task is cheap."""

    def batch(self, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]: ...

    def loss(self, result: Pass, targets: torch.Tensor) -> torch.Tensor: ...

    def validate(self, network: Network) -> dict[str, Any]: ...


def task_for(recipe: Recipe) -> Task:
    return FlaggingTask(recipe)
