"""Feeds: how a task's batches reach the network."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch

from spikeflag_base.arrays import Array
from train.tasks import Task
from train.tasks.arrays import ArrayTask
from train.tasks.flagging import BandsTask


class Feed(Protocol):
    """The host draws a batch, and the device completes it. Every feed of a task gives the same batch for one `rng`."""

    def draw(self, rng: np.random.Generator) -> Sequence[Array]: ...

    def gather(self, drawn: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        """The inputs and the targets, from what was drawn. It may neither wait for the card nor copy from the host."""


class HostFeed:
    """The host makes the whole batch."""

    def __init__(self, task: Task, split: str) -> None:
        self._task, self._split = task, split

    def draw(self, rng: np.random.Generator) -> Sequence[Array]:
        return self._task.batch(rng, self._split)

    def gather(self, drawn: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        return drawn


class PackedFeed(HostFeed):
    """The same with 64 spikes to a word, as `train.thinned` takes them."""

    def draw(self, rng: np.random.Generator) -> Sequence[Array]:
        assert isinstance(self._task, BandsTask | ArrayTask)
        words, targets = self._task.packed(rng, self._split)
        return words.view(np.int64), targets
