"""The search for conditioning's constants and the edges of its bands.

A trained network stays as it is. Each trial changes a few numbers at random, and is kept if that network's loss falls.
Training on the result and searching again improves both.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from coding.bands import Bands
from coding.conditioning.tuning import STAGES
from observations.scenes.varied import Annotated, is_flagged
from sim.direct import image_scores
from sim.model import Model
from sim.units import SCALE
from train.recipe import Recipe
from train.tasks.flagging import FlaggingTask, axes_of

STEP = 0.25  # the deviation of a change, in the logarithm of the number
_FIXED = (*STAGES, "fall_as_jump", "faint_stride")
_RATES = ("rate", "decay", "share", "weight", "own_gain", "shared_gain", "gain_cap", "kept")  # these may not pass 1
_FIRST_LOOK = 4  # a trial that is no better on one in so many images is dropped there


class Fit(NamedTuple):
    coding: Bands
    loss_before: float
    loss: float
    kept: int  # trials


def varied(coding: Bands, rng: np.random.Generator) -> Bands:
    """The coding with one to three constants or edges changed. An edge keeps its sign and its place among the rest."""
    tuning = {name: value for name, value in coding.tuning.model_dump().items() if name not in _FIXED}
    edges = {name: list(values) for name, values in coding.edges.items()}
    for _ in range(rng.integers(1, 4)):
        factor = float(np.exp(STEP * rng.normal()))
        if rng.random() < 0.7:
            name = str(rng.choice(list(tuning)))
            tuning[name] = float(f"{min(tuning[name] * factor, 0.98 if name.endswith(_RATES) else np.inf):.3g}")
        elif values := edges[str(rng.choice(list(edges)))]:
            k = rng.integers(len(values))
            moved = float(f"{values[k] * factor**0.5:.3g}")
            if all(edge < moved for edge in values[:k]) and all(moved < edge for edge in values[k + 1 :]):
                values[k] = moved
    return Bands(tuning=coding.tuning.model_copy(update=tuning), edges=edges)


def fit(model: Model, recipe: Recipe, trials: int, progress: Callable[[int, float], None]) -> Fit:
    """Search on the recipe's validation images, which the network was not trained on.

    The loss is the sum over images of the root of each one's cross-entropy, so that a few hopeless ones do not decide.
    """
    if not isinstance(model.coding, Bands) or not isinstance(recipe.coding, Bands):
        which = "the recipe" if isinstance(model.coding, Bands) else model.name
        raise ValueError(f"{which} does not use the bands coding, so it has no conditioning to fit; use 'default'")
    task = FlaggingTask(recipe)

    def losses(coding: Bands, examples: Sequence[Annotated]) -> float:
        total = 0.0
        for example in examples:
            logits = image_scores(coding, model.network, example.image, axes=axes_of(example)) / np.float32(SCALE**2)
            wrong = np.where(is_flagged(example.labels), -logits, logits).astype(np.float32).ravel()
            counted = np.flatnonzero(wrong > -4)  # the rest add little, and are most of the samples
            total += float(task.costs(example.labels.ravel()[counted]) @ np.logaddexp(0, wrong[counted])) ** 0.5
        return total

    examples, rng = list(task.images("validation")), np.random.default_rng(recipe.training.seed)
    first, rest = examples[::_FIRST_LOOK], [example for k, example in enumerate(examples) if k % _FIRST_LOOK]
    best, kept = model.coding, 0
    least = losses(best, first), losses(best, rest)
    before = sum(least)
    for trial in range(trials):
        candidate = varied(best, rng)
        if (glance := losses(candidate, first)) < least[0] and glance + (other := losses(candidate, rest)) < sum(least):
            best, least, kept = candidate, (glance, other), kept + 1
        progress(trial + 1, sum(least) / len(examples))
    return Fit(best, before / len(examples), sum(least) / len(examples), kept)
