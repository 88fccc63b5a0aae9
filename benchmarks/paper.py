"""The HERA table of Pritchard et al., on our simulated set. Stop it at any time, and run it again to go on."""

import functools
import itertools
import sys
from pathlib import Path

import numpy as np

from benchmarks import peers
from benchmarks.common import remembered, table, work
from coding.patches import Patches
from coding.schemes import SCHEMES
from export.checkpoints import export
from hardware_profiles import load_profile
from observations.scenes import scene
from observations.scenes.mixed import Scene
from observations.scores import Curve, curve_of, mean_and_deviation
from runtime.detector import Detector
from runtime.scoring import score
from runtime.workload import of_examples
from sim.model import load_model
from spikeflag.costing import estimate_for
from train.baselines import Baseline
from train.loop import Run
from train.recipe import Recipe, load_recipe
from train.tasks import Task, task_for

SEEDS = range(3)
BUDGET = {"steps": int(sys.argv[1]) if sys.argv[1:] else 1200, "batch": 12}
SCENES = {"scenes": {"hera": 200}, "validation_share": 0.04}
FIGURES = ("accuracy", "auroc", "auprc", "f1")


@functools.cache
def _test_set() -> list[Scene]:
    return [scene("hera", "test", 0, k, 256, 512) for k in range(32)]


def _recipe(scheme: str | None, normalise: bool, seed: int) -> Recipe:
    base = load_recipe("paper-latency" if scheme else "paper-ann")
    coding, layers = {"normalise": normalise}, [layer.model_dump() for layer in base.layers]
    if scheme:
        coding |= {"scheme": scheme, "exposure": 4 if SCHEMES[scheme].has_exposure else 1}  # type: ignore[dict-item]
        layers[-1]["features"] *= SCHEMES[scheme].outputs
    base = base.model_copy(update={"coding": Patches()})  # every row has the median background and the whole of DN
    return base.changed(coding=coding, layers=layers, data=SCENES, training=BUDGET | {"seed": seed})


@functools.lru_cache(1)
def _data(normalise: bool, seed: int) -> Task:
    return task_for(_recipe("latency", normalise, seed))


def _spiking(source: str | Path) -> dict[str, float]:
    model, images = load_model(source), [image for image, _ in _test_set()[:4]]
    each = estimate_for(of_examples(model, images, ""), load_profile("loihi2")).per_exposure()
    costs = {"spikes": each["spikes"] / 512, "nj": 1e9 * each["dynamic_energy_j"]["typical"] / 512}
    return score(Detector(model), _test_set()) | costs


def _trained(scheme: str | None, normalise: bool, seed: int) -> dict[str, float]:
    recipe = _recipe(scheme, normalise, seed)
    run = Run(recipe, _data(normalise, seed).reused_for(recipe)).finish()
    if isinstance(network := run.deployable(), Baseline):
        return curve_of(network.scores, _test_set()).summary(run.record["validation"]["threshold"])
    run.save(work("paper.pt"))
    export(work("paper.pt"), work("paper.net"), trust=True)
    return _spiking(work("paper.net"))


def _aoflagger() -> dict[str, float]:
    flags, _ = peers.best([(image, truth, True) for image, truth in _test_set()])
    return Curve().add(np.array(flags, np.int8), np.array([truth for _, truth in _test_set()])).summary()


def _row(name: str, runs: list[dict[str, float]]) -> list[str]:
    summary = mean_and_deviation(runs)
    cells = [("{mean:.3f} ± {deviation:.3f}" if len(runs) > 1 else "{mean:.3f}").format(**summary[f]) for f in FIGURES]
    return [name, *cells, *(f"{summary[cost]['mean']:.1f}" if cost in summary else "" for cost in ("spikes", "nj"))]


if __name__ == "__main__":
    runs: dict[tuple[str | None, bool], list[dict[str, float]]] = {
        key: [] for key in itertools.product([*SCHEMES, None], (False, True))
    }
    for seed, normalise, scheme in itertools.product(SEEDS, (False, True), [*SCHEMES, None]):
        name = f"paper-{scheme}-{normalise}-{seed}-{BUDGET['steps']}"
        runs[scheme, normalise].append(remembered(name, functools.partial(_trained, scheme, normalise, seed)))
    rows = [_row((scheme or "ANN") + " + DN" * normalise, found) for (scheme, normalise), found in runs.items()]
    rows += [_row("AOFlagger at its best", [remembered("paper-aoflagger", _aoflagger)])]
    rows += [_row(f"bundled `{name}`", [_spiking(name)]) for name in ("paper-latency", "default")]
    header = ["coding", "accuracy", "AUROC", "AUPRC", "F1", "spikes", "nJ, estimated"]
    table(f"{BUDGET['steps']} steps of {BUDGET['batch']} patches; costs are for each visibility", header, rows)
