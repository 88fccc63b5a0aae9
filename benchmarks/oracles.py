"""How far the detectors' inputs could go, with larger networks, or trained on the very kind of data that is scored.

Each has what a bundled detector may not, so its score shows where a limit lies and is no result. None of them is kept.
"""

from collections.abc import Callable, Iterator

import numpy as np

from benchmarks import array, detector
from benchmarks.common import main, table, work
from benchmarks.peers import Case, counts
from export.checkpoints import export
from observations.scenes import scene
from observations.scenes.varied import UNSCORED, Annotated
from sim.model import Model
from train.loop import Run, resolved, train
from train.recipe import load_recipe
from train.tasks.flagging import BandsTask

_HIDDEN = {"kind": "conv", "weight_scale": 2, "bias_range": [-2.5, 0.5], "surrogate_width": 0.3}
LARGE = [
    _HIDDEN | {"features": 128, "kernel": 3},
    _HIDDEN | {"features": 64, "kernel": 5, "current_decay": 0.5},
    _HIDDEN | {"features": 32, "kernel": 5, "dilation": 3, "current_decay": 0.5},
    {"kind": "conv", "features": 1, "kernel": 5, "threshold": 6},
]


def _trained(cases: list[Case], large: bool) -> Model:
    class Told(BandsTask):
        def images(self, split: str) -> Iterator[Annotated]:
            for image, truth, scored in cases:
                yield Annotated(image, np.where(scored & ~np.isnan(image), truth, UNSCORED))

    recipe = load_recipe("default").changed(training={"spike_cost": 0.01})
    if large:
        recipe = recipe.changed(layers=LARGE, data={"crop": [12, 64]}, training={"steps": 2500, "batch": 48})
    else:
        recipe = recipe.model_copy(update={"start": "default"})
        recipe = resolved(recipe.changed(training={"steps": 2000, "learning_rate": 0.004}))
    run = Run(recipe, Told(recipe), "cpu")
    while not run.done:
        run.step()
    return run.model()


def _compare(title: str, cases: list[Case], score: Callable[[Model], float]) -> None:
    names = {False: "`default`, trained further", True: "a large network"}
    table(title, ["oracle", "score"], ([name, score(_trained(cases, large))] for large, name in names.items()))


def held_out() -> None:
    cases = detector.whole(scene("held-out", "train", 0, k, 256, 256) for k in range(900))
    tests = detector.test_sets()["held-out kinds"]
    _compare("F1 on the held-out kinds", cases, lambda model: counts(tests, detector.flags_of(model, tests)).f1)


def real_backgrounds() -> None:
    """The same files, with other draws of the interference."""
    cases = [case for seed in range(4) for each in detector.real_cases(seed).values() for case in each]
    tests = detector.real_cases().values()
    _compare(
        "Mean recall at 4 deviations on real files",
        cases,
        lambda model: float(np.mean([counts(each, detector.flags_of(model, each)).recall for each in tests])),
    )


def large_array() -> None:
    """The array's recipe, with a network of three times the weights. It does not see the yardstick."""
    recipe = load_recipe("array")
    first, middle, last = (layer.model_dump() for layer in recipe.layers)
    layers = [first | {"features": 128}, middle | {"features": 48}, middle | {"features": 32, "dilation": 3}, last]
    train(recipe.changed(layers=layers), work("large-array.pt"))
    export(work("large-array.pt"), path := work("large-array.net"), trust=True)
    flaggers, peer = {"large": array.pooled(model=str(path))}, array.peer_scores("plain")
    rows = [
        array.summary(f"{sky} times the noise", array.scores_of(flaggers, sky=sky)["large"], peer) for sky in (1, 30)
    ]
    table("A large array network", ["sky", "times fainter", "clean data flagged", "the line flagged"], rows)


if __name__ == "__main__":
    main(held_out, real_backgrounds, large_array)
