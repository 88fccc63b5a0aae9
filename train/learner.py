"""A recipe's network with its optimiser, on the CPU or on a card: one batch in, one step taken."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from coding.bands import Bands
from sim.model import load_model
from train import fused
from train.analog import AnalogNetwork
from train.baselines import Baseline
from train.feeds import Feed, HostFeed, PackedFeed
from train.network import SpikingNetwork
from train.recipe import Recipe
from train.replay import Batch, Replay
from train.tasks import Task
from train.thinned.network import Thinned


class Place(NamedTuple):
    """Where a network learns. Triton's interpreter runs the card's code on the CPU's tensors."""

    name: str = "cpu"  # or "cuda", or "interpreter"
    device: torch.device = torch.device("cpu")
    replays: bool = False  # whether a step becomes a CUDA graph


def _keep_freed_memory() -> None:
    """glibc would give each step's tensors back to the system, and faulting them in again takes half of a step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, mallopt = -1, -3, ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 1 << 30)
        mallopt(mmap_threshold, 1 << 30)


@torch.no_grad()
def _lay_own_paths(network: torch.nn.Module, channels: int, gain: float) -> None:
    """Without them, a dense network spends most of its training learning which input is which output."""
    for name, weight in network.named_parameters():
        if name.endswith("weight") and weight.ndim > 1 and "recurrent" not in name:
            outputs, inputs = (torch.arange(size) % channels for size in weight.shape[:2])
            own = (outputs[:, None] == inputs).float()
            paths = own / own.sum(1, keepdim=True).clamp(min=1) * gain * (0.25 + 1.5 * torch.rand(own.shape))
            weight.mul_(0.25).add_(paths.reshape(weight.shape))


def _new_network(recipe: Recipe, task: Task) -> SpikingNetwork | AnalogNetwork:
    """Made on the CPU, so that every device starts from the same weights."""
    torch.manual_seed(recipe.training.seed)
    network: SpikingNetwork | AnalogNetwork
    if recipe.spiking:
        network = SpikingNetwork(recipe.layers, task.coding.input_shape, getattr(task.coding, "takes_values", False))
        if recipe.start:
            network.adopt(load_model(recipe.start).network)
    else:
        network = Baseline.new(recipe.layers, task.coding).network
    if recipe.training.own_paths and not recipe.start:
        _lay_own_paths(network, task.coding.channels, 1.6 if recipe.spiking else 1)
    return network


def _learn_only_from(network: torch.nn.Module, wires: list[int]) -> None:
    """Let no gradient reach a parameter, but the first layer's weights from these input wires."""
    first = network.get_parameter("blocks.0.synapse.weight")
    for parameter in network.parameters():
        if parameter.requires_grad:
            free = torch.zeros_like(parameter)
            if parameter is first:
                free[:, wires] = 1
            parameter.register_hook(free.mul)


class Learner:
    def __init__(self, recipe: Recipe, task: Task, place: Place) -> None:
        self.place, self._training, self._task, self._on_card = place, recipe.training, task, place.name != "cpu"
        _keep_freed_memory()
        self.network = _new_network(recipe, task).to(place.device)
        if recipe.training.only_scores and isinstance(task.coding, Bands):
            _learn_only_from(self.network, task.coding.wires_of(recipe.training.only_scores))
        self._thinned: Thinned | None = None
        if recipe.thins and not self._on_card and isinstance(self.network, SpikingNetwork):
            self._thinned = Thinned(self.network, recipe.training.thinning)
        feed = PackedFeed if self._thinned else HostFeed
        self._feeds: dict[str, Feed] = {split: feed(task, split) for split in ("train", "validation")}
        if self._on_card:
            from train.resident import resident_feed

            self._feeds["train"] = resident_feed(task, recipe, place.device)
        self.optimiser = torch.optim.AdamW(
            [parameter for parameter in self.network.parameters() if parameter.requires_grad],
            lr=torch.zeros((), device=place.device) if place.replays else 0.0,  # a graph must read it from the card
            betas=(0.9, 0.99),
            weight_decay=recipe.training.weight_decay,
            fused=self._on_card or torch.__version__ >= "2.4" or None,  # lava-dl pins 2.3, which fuses on a GPU only
            capturable=place.replays and place.device.type == "cuda",
        )
        self._replay = Replay(self._learn, place.device) if place.replays else None

    @contextlib.contextmanager
    def products(self) -> Iterator[None]:
        """The CPU may multiply in bfloat16, in which plain spikes and 8-bit weights stay exact. A card avoids TF32."""
        exact = self._on_card or (isinstance(self.network, SpikingNetwork) and bool(self.network.graded))
        before = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("highest" if exact else "medium")
        try:
            yield
        finally:
            torch.set_float32_matmul_precision(before)

    def draw(self, rng: np.random.Generator, split: str = "train") -> Batch:
        """On the host: the examples themselves, or where the card finds them."""
        return [torch.from_numpy(array) for array in self._feeds[split].draw(rng)]

    def loss(self, batch: Batch, split: str = "train") -> tuple[torch.Tensor, fused.Pass]:
        inputs, targets = self._feeds[split].gather([tensor.to(self.place.device) for tensor in batch])
        if self._thinned:
            result = self._thinned(inputs)
        elif isinstance(self.network, SpikingNetwork):
            result = fused.forward(self.network, inputs, self._on_card)
        else:
            result = fused.Pass([], self.network(inputs))
        return self._task.loss(result, targets), result

    def objective(self, batch: Batch) -> torch.Tensor:
        """The task's loss, and the cost of the hidden layers' spikes."""
        (loss, result), network, cost = self.loss(batch), self.network, self._training.spike_cost
        if cost and isinstance(network, SpikingNetwork):
            hidden = zip(network.sources, result.spikes[:-1], strict=False)
            sizes = (sent.abs() if name in network.graded else sent for name, sent in hidden)
            loss = loss + cost * sum(
                size.sum() / size.numel() for size in sizes
            )  # quicker to go back through than mean
        return loss

    def _learn(self, batch: Batch) -> torch.Tensor:
        network, loss = self.network, self.objective(batch)
        self.optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        self.optimiser.step()
        if isinstance(network, SpikingNetwork):
            network.clamp()
        return loss.detach()

    def step(self, batch: Batch, rate: float, seed: int) -> torch.Tensor:
        """Learn from a batch, with dropout drawn from `seed`. Returns the loss, without waiting for a card."""
        torch.default_generator.manual_seed(seed)
        if self.place.name == "cuda":
            torch.cuda.manual_seed(seed)
        with self.products():
            if self._replay is None:
                self.optimiser.param_groups[0]["lr"] = rate
                return self._learn(batch)
            self.optimiser.param_groups[0]["lr"].fill_(rate)
            return self._replay(batch)
