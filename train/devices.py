"""Choosing between the CPU and a card. A card is used only after it has taken a first step as the CPU does."""

import warnings
from typing import NamedTuple

import numpy as np
import torch

from sim.cuda import cause_of
from spikeflag_base.extras import require
from train.learner import Learner, Place
from train.recipe import Recipe
from train.replay import WARM_UP, Batch, form_of
from train.tasks import Task

DEVICES = ("auto", "cpu", "cuda")
_ROUNDING = 0.02  # of a gradient's length; a CPU that multiplies in bfloat16 takes up a fifth of that


class _FirstStep(NamedTuple):
    spikes: list[torch.Tensor]
    gradient: torch.Tensor


def _batch(learner: Learner, number: int) -> Batch:
    return learner.draw(np.random.default_rng(number))


def _weights(learner: Learner) -> torch.Tensor:
    return torch.cat([parameter.detach().flatten() for parameter in learner.network.parameters()])


def _first_step(learner: Learner) -> _FirstStep:
    with learner.products():
        loss, result = learner.loss(_batch(learner, 0))
        gradients = torch.autograd.grad(loss, learner.optimiser.param_groups[0]["params"])
    return _FirstStep([s.detach().cpu() for s in result.spikes], torch.cat([g.flatten() for g in gradients]).cpu())


def _check_first_step(learner: Learner, wanted: _FirstStep) -> None:
    found = _first_step(learner)
    for number, pair in enumerate(zip(found.spikes, wanted.spikes, strict=True), 1):
        if not torch.equal(*pair):
            raise RuntimeError(f"the spikes of layer {number} differ from the CPU's")
    if not (found.gradient - wanted.gradient).norm() <= _ROUNDING * wanted.gradient.norm():
        raise RuntimeError("the gradients differ from the CPU's")


def _check_replay(learner: Learner) -> None:
    """A replayed step must see its own batch, and change the weights."""
    first = _batch(learner, 0)
    for number in range(WARM_UP + 1):
        learner.step(first, 0.01, number)
    others = (_batch(learner, number) for number in range(1, 64))
    batch, before = next((b for b in others if form_of(b) == form_of(first)), first), _weights(learner)
    with torch.no_grad(), learner.products():
        wanted = learner.objective(batch)
    if not torch.allclose(learner.step(batch, 0.01, 0), wanted, 1e-4) or torch.equal(_weights(learner), before):
        raise RuntimeError("a replayed step differs from a plain one")


def _has_card() -> bool:
    return torch.cuda.is_available()


def _card() -> Place:
    require("training on a GPU", "triton")
    from sim.cuda.card import INTERPRETED, find_card

    return Place("interpreter" if INTERPRETED else "cuda", find_card("train with --device cpu"))


def _checked(place: Place, recipe: Recipe, task: Task, wanted: _FirstStep) -> Place:
    _check_first_step(Learner(recipe, task, place), wanted)
    if place.name != "cuda":
        return place
    try:
        _check_replay(Learner(recipe, task, place._replace(replays=True)))
    except RuntimeError as error:
        warnings.warn(f"the steps run more slowly, as they cannot be a CUDA graph: {cause_of(error)}", stacklevel=3)
        _check_first_step(Learner(recipe, task, place), wanted)  # a failed recording can leave the card unusable
        return place
    return place._replace(replays=True)


def place_for(device: str, recipe: Recipe, task: Task) -> Place:
    """`auto` takes any card. If that fails its first step, `auto` warns and takes the CPU, and `cuda` raises."""
    if device not in DEVICES:
        raise ValueError(f"there is no device {device!r}; choose auto, cpu, or cuda for a GPU")
    if device == "cpu" or (device == "auto" and not _has_card()):
        return Place()
    card = _card() if device == "cuda" else None
    layers = [layer.model_copy(update={"dropout": 0.0}) for layer in recipe.layers]  # a card draws other numbers
    recipe = recipe.model_copy(update={"layers": layers}).changed(training={"thinning": 0})  # and it thins nothing
    wanted = _first_step(Learner(recipe, task, Place()))  # a fault of the recipe or the data shows here, as itself
    try:
        place = card or _card()
        if device == "auto" and place.name != "cuda":
            raise RuntimeError("TRITON_INTERPRET is set")
        return _checked(place, recipe, task, wanted)
    except Exception as error:  # Triton, its compilers and the driver each raise kinds of their own
        failure = f"the GPU failed a first step of training ({cause_of(error)})"
        if device == "cuda":
            raise RuntimeError(f"{failure}; train with --device cpu") from error
        warnings.warn(f"{failure}; training goes on with the CPU", stacklevel=2)
        return Place()
