"""The work of `spikeflag tune`: workers, the energy objective, and what is written at the end."""

import contextlib
import multiprocessing
from collections.abc import Callable
from pathlib import Path

import optuna
import torch

from hardware_profiles import Profile
from runtime.arrays.workload import is_pooled, of_scene
from runtime.detector import cores
from runtime.workload import of_examples
from spikeflag import costing
from spikeflag.reports import plots
from spikeflag_base import outputs
from train import tuning
from train.loop import Run, resolved
from train.recipe import RECIPE, Recipe

PLOT = outputs.starting("a plot", rb"\x89PNG.*Software\0spikeflag")


def check_outputs(output: Path, *inputs: str | Path) -> None:
    outputs.check_output(output, RECIPE, *inputs)
    outputs.check_output(output.with_suffix(".png"), PLOT)


def _work(
    path: Path,
    recipe: Recipe,
    objectives: list[str],
    trials: int,
    profile: Profile,
    threads: int,
    told: Callable[[int], None] | None,
) -> None:
    def energy(run: Run) -> float:
        """The typical total for one exposure, on validation data."""
        model, examples, about = run.model(), run.task.examples(), "validation data"
        work = of_scene(model, examples[0], about) if is_pooled(model) else of_examples(model, examples, about)
        return float(costing.estimate_for(work, profile.with_any_chips()).energy_j[:, 1].mean())

    torch.set_num_threads(threads)
    tuning.search(tuning.open_study(path, recipe, objectives), recipe, trials, energy, told or (lambda done: None))


def tune(
    recipe: Recipe, path: Path, output: Path, named: list[str], trials: int, workers: int, profile: Profile,
    told: Callable[[int], None],
) -> dict[str, object]:  # fmt: skip
    objectives = tuning.objectives_for(resolved(recipe), named)
    study = tuning.open_study(path, recipe, objectives)
    job = path, recipe, objectives, trials, profile, max(cores() // workers, 1)
    with contextlib.ExitStack() as stack:
        helpers = []
        if workers > 1:
            pool = stack.enter_context(multiprocessing.get_context("spawn").Pool(workers - 1))
            helpers = [pool.apply_async(_work, (*job, None)) for _ in range(workers - 1)]
        _work(*job, told)
        for helper in helpers:
            helper.get()
    best, complete = tuning.best_trial(study), study.get_trials(False, [optuna.trial.TrialState.COMPLETE])
    fresh = resolved(recipe).model_copy(update={"start": None})
    tuning.suggested(fresh, optuna.trial.FixedTrial(best.params)).save(output)
    values = ([trial.values for trial in some] for some in (complete, study.best_trials, [best]))
    with outputs.writing(plot := output.with_suffix(".png"), PLOT) as draft:
        plots.trade_off(objectives, *values).savefig(draft, dpi=110, metadata={"Software": "spikeflag"})
    return {
        "recipe": str(output),
        "plot": str(plot),
        "study": str(path),
        "backend": "fast" if recipe.spiking else "torch",
        "complete": len(complete),
        "pruned": tuning.ended(study) - len(complete),
        "best": best.params,
        "validation": dict(zip(objectives, best.values, strict=True)),
    }
