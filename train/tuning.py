"""`spikeflag tune`: Optuna over a recipe's sizes, decay and exposure. Every score is from validation data.

A study lives in SQLite, so it survives a kill, and any number of processes can work on it at once.
"""

import contextlib
import sqlite3
import statistics
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import NullPool
from sqlalchemy.exc import DatabaseError

from coding.classes import Classes
from coding.patches import Patches
from spikeflag_base import outputs
from spikeflag_base.names import choose
from train.loop import Run, fingerprint_of, resolved
from train.recipe import Recipe
from train.tasks import task_for

ENERGY = "energy_j"
Energy = Callable[[Run], float]
_CHECKS, _BEFORE_PRUNING = 3, 4  # looks at a trial under way; trials that must have got as far before one is pruned
_HEARTBEAT_S = 10


def objectives_for(recipe: Recipe, named: Sequence[str]) -> list[str]:
    """By default the paper's four. The first decides pruning, and ties."""
    usual = (
        ["accuracy", "balanced_accuracy"]
        if recipe.coding.kind in ("classes", "sequences")
        else ["f1", "auprc", "auroc", "accuracy"]
    )
    chosen = [
        choose(name, [*usual, "energy", *["r2"] * (recipe.coding.kind == "sequences")], "objective").replace(
            "energy", ENERGY
        )
        for name in named
    ]
    if ENERGY in chosen and not recipe.spiking:
        raise ValueError("only a spiking network has an energy estimate; leave that objective out")
    scores = [name for name in dict.fromkeys(chosen) if name != ENERGY]
    return (scores or usual[: 1 if chosen else None]) + [ENERGY] * (ENERGY in chosen)


def suggested(recipe: Recipe, trial: optuna.trial.BaseTrial) -> Recipe:
    """A chain's dense hidden layers are replaced; convolutions and other graphs keep their shape."""
    space, layers = recipe.search, [layer.model_dump() for layer in recipe.layers]
    hidden = [layer for layer in layers[:-1] if layer["kind"] != "conv"]
    if hidden and not any(layer["name"] or layer["inputs"] for layer in layers):
        features = trial.suggest_categorical("features", space.features)
        depth = trial.suggest_int("hidden_layers", *space.hidden_layers)
        layers = [*layers[: -1 - len(hidden)], *[hidden[0] | {"features": features}] * depth, layers[-1]]
    coding, training = {}, {}
    if recipe.spiking:
        beta = trial.suggest_float("beta", *space.beta)
        layers = [layer | {"voltage_decay": round(1 - beta, 4)} for layer in layers]
        if isinstance(recipe.coding, Classes) or (
            isinstance(recipe.coding, Patches) and recipe.coding.spikes.has_exposure
        ):
            coding["exposure"] = trial.suggest_int("exposure", *space.exposure, log=True)
    if space.learning_rate:
        training["learning_rate"] = trial.suggest_float("learning_rate", *space.learning_rate, log=True)
    return recipe.changed(layers=layers, coding=coding, training=training)


def _is_study(path: Path) -> bool:
    """Another worker may be making its tables just now, and `studies` comes first."""
    with contextlib.closing(sqlite3.connect(path, 60)) as database:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
    return not tables or "studies" in tables


def open_study(path: Path, recipe: Recipe, objectives: list[str]) -> optuna.Study:
    """A trial whose process was killed stops beating, and is then run again."""
    outputs.check_output(path, outputs.Kind("a study", _is_study))
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    identity = {"recipe": recipe.model_dump(mode="json"), "objectives": objectives}
    with filelock.FileLock(path.with_name(path.name + ".lock")):  # two new workers would both make the tables
        try:
            storage = optuna.storages.RDBStorage(
                "sqlite://",
                {"creator": lambda: sqlite3.connect(path, 60, check_same_thread=False), "poolclass": NullPool},
                heartbeat_interval=_HEARTBEAT_S,
                heartbeat_stale_trial_callback=optuna.storages.RetryHeartbeatStaleTrialCallback(1),
            )
        except DatabaseError:
            raise ValueError(f"{path} is no Optuna study; name another file with --study") from None
        directions: Any = ["minimize" if name == ENERGY else "maximize" for name in objectives]
        sampler = optuna.samplers.TPESampler(multivariate=True, constant_liar=True)
        study = optuna.create_study(
            storage=storage, sampler=sampler, study_name="spikeflag", directions=directions, load_if_exists=True
        )
        if study.user_attrs.get("identity", identity) != identity:
            raise ValueError(f"{path} holds a study of another recipe or other objectives; name a new one with --study")
        if study.user_attrs.get("data_fingerprint", fingerprint := fingerprint_of(recipe)) != fingerprint:
            raise ValueError(f"{path} holds a study on other data than the files hold now; name a new one with --study")
        study.set_user_attr("identity", identity)
        study.set_user_attr("data_fingerprint", fingerprint)
    return study


def prune_if_behind(trial: optuna.Trial, step: int, score: float) -> None:
    """The median rule. Optuna's own pruners take one objective only."""
    key = f"score_at_{step}"
    others = [other.user_attrs[key] for other in trial.study.get_trials(deepcopy=False) if key in other.user_attrs]
    trial.set_user_attr(key, score)
    if len(others) >= _BEFORE_PRUNING and score < statistics.median(others):
        raise optuna.TrialPruned


def ended(study: optuna.Study) -> int:
    return len(study.get_trials(False, (TrialState.COMPLETE, TrialState.PRUNED)))


def search(study: optuna.Study, recipe: Recipe, trials: int, energy: Energy, told: Callable[[int], None]) -> None:
    """Work until the study has `trials` that ended."""
    objectives, recipe = study.user_attrs["identity"]["objectives"], resolved(recipe).model_copy(update={"start": None})
    checks = {recipe.training.steps * k // (_CHECKS + 1) for k in range(1, _CHECKS + 1)}
    first = task_for(recipe) if ended(study) < trials else None

    def objective(trial: optuna.Trial) -> list[float]:
        assert first is not None
        chosen = suggested(recipe, trial)
        run = Run(chosen, first.reused_for(chosen))

        def watch(step: int, _loss: float) -> None:
            if step in checks:
                prune_if_behind(trial, step, run.validate()[objectives[0]])

        scores = run.finish(watch).record["validation"]
        return [energy(run) if name == ENERGY else scores[name] for name in objectives]

    while ended(study) < trials:
        study.optimize(objective, 1)
        told(ended(study))


def best_trial(study: optuna.Study) -> FrozenTrial:
    """As in the paper: the one that leads in the most objectives, and of those the best in the first."""
    front = study.best_trials
    signs = [1 if direction.name == "MAXIMIZE" else -1 for direction in study.directions]
    values = np.array([trial.values for trial in front]) * signs
    return front[max(range(len(front)), key=lambda k: ((values[k] == values.max(0)).sum(), values[k, 0]))]
