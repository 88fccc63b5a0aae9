"""The training loop. A batch depends on the seed and the step alone, so a resumed run equals an unbroken one."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sim.model import Model
from spikeflag_base.files import check_writable
from train import checkpoint, fused
from train.network import SpikingNetwork
from train.quantise import quantise
from train.recipe import Recipe, Training
from train.tasks import task_for

SAVE_EVERY_S = 20.0
Progress = Callable[[int, float], None]  # told the steps done and the recent loss


def _rate(training: Training, step: int) -> float:
    """A short warm-up, then half a cosine."""
    done = step / training.steps
    return training.learning_rate * min((step + 1) / (0.02 * training.steps), 1) * (1 + math.cos(math.pi * done)) / 2


def _earlier_run(recipe: Recipe, path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    saved = checkpoint.load(path, trust=True)
    if checkpoint.recipe_of(saved, path) != recipe:
        raise ValueError(f"{path} holds a run of another recipe; remove it, or name a new file with -o")
    return saved


def train(recipe: Recipe, path: Path, progress: Progress = lambda step, loss: None) -> dict[str, Any]:
    """Train into the checkpoint at `path`, going on from it if it exists. Returns the record of the run."""
    training, task = recipe.training, task_for(recipe)
    check_writable(path)
    torch.manual_seed(training.seed)
    network = SpikingNetwork(recipe.layers, task.input_shape)
    Model(quantise(network.blocks, task.input_shape).network, recipe.coding)  # refuses what could not be deployed
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    network.to(device)
    optimiser = torch.optim.Adam([p for p in network.parameters() if p.requires_grad], betas=(0.9, 0.99))
    record: dict[str, Any] = {"steps": 0, "seconds": 0.0, "loss": 0.0, "device": device.type}
    if saved := _earlier_run(recipe, path):
        if "validation" in saved["record"]:
            return dict(saved["record"])
        network.load_state_dict(saved["state_dict"])
        optimiser.load_state_dict(saved["optimiser"])
        record = saved["record"]

    def save() -> None:
        checkpoint.save(path, recipe, state_dict=network.state_dict(), optimiser=optimiser.state_dict(), record=record)

    task.prepare()
    saved_at = time.monotonic()
    for step in range(record["steps"], training.steps):
        started = time.monotonic()
        inputs, targets = task.batch(np.random.default_rng([training.seed, step]))
        result = fused.forward(network, inputs.to(device))
        loss = task.loss(result, targets.to(device))
        if training.spike_cost:
            loss = loss + training.spike_cost * sum(spikes.mean() for spikes in result.spikes[:-1])
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.param_groups[0]["lr"] = _rate(training, step)
        optimiser.step()
        network.clamp()
        record["loss"] += (loss.item() - record["loss"]) * max(1 / (step + 1), 0.005)
        record["steps"], record["seconds"] = step + 1, record["seconds"] + time.monotonic() - started
        progress(step + 1, record["loss"])
        if time.monotonic() - saved_at > SAVE_EVERY_S:
            save()
            saved_at = time.monotonic()
    save()
    record["validation"] = {"backend": "fast", **task.validate(quantise(network.blocks, task.input_shape).network)}
    save()
    return record
