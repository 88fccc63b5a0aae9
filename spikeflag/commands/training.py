"""The researcher's commands for making a model: data, training, tuning and cross-validation."""

import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from export.options import Rate, Smoothing
from spikeflag_base import terminal

if TYPE_CHECKING:
    from rich.console import Console

    from train.recipe import Recipe

RecipeArgument = Annotated[str, Argument(metavar="RECIPE", help="A TOML file, or a bundled recipe's name.")]
DataPaths = Annotated[list[Path] | None, Option("--data", help="Labelled data, instead of the recipe's. Repeatable.")]
Steps = Annotated[int | None, Option(min=1, help="Training steps, instead of the recipe's.")]
Seed = Annotated[int | None, Option(min=0, help="Instead of the recipe's.")]


def _recipe(
    name: str, data: list[Path] | None, steps: int | None, seed: int | None, start: str | None = None
) -> "Recipe":
    from spikeflag_base.extras import require
    from train.recipe import load_recipe

    sources = {"files": list(map(str, data)), "scenes": {}} if data else {}
    recipe = load_recipe(name).changed(data=sources, training={"steps": steps, "seed": seed}, start=start)
    require("training", "torch", "lava")
    return recipe


def simulate(
    kind: Annotated[
        str,
        Argument(
            metavar="KIND",
            help="For one stream, such as mixed, varied, hera, held-out or clean. Or array, array-held-out.",
        ),
    ],
    output: Annotated[Path, Option("-o", "--output", help="A .npz of `data`, or an array's `vis`, and `mask`.")],
    count: Annotated[int, Option(min=1)] = 8,
    times: Annotated[int | None, Option(min=2, help="[default: 512; 64 for an array]")] = None,
    channels: Annotated[int | None, Option(min=2, help="[default: 512; 256 for an array]")] = None,
    antennas: Annotated[int | None, Option(min=4, help="Of an array. [default: 16]")] = None,
    polarisations: Annotated[int | None, Option(help="Of an array: 1, 2 or 4. [default: 4]")] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    split: Annotated[str, Option(help="train, validation or test; no two share a scene.")] = "test",
    as_json: terminal.Json = False,
) -> None:
    """Simulate a labelled set."""
    from observations.scenes import KINDS, scene
    from observations.scenes.arrays import array_scene
    from observations.sets.arrays import write_array_set
    from observations.sets.labelled import write_set
    from spikeflag_base.names import choose

    shape: tuple[int, ...]
    if choose(kind, [*KINDS, "array", "array-held-out"], "kind of scene") in KINDS:
        if antennas or polarisations:
            raise ValueError(
                f"a {kind} scene is one stream; leave out --antennas and --polarisations, or simulate an array"
            )
        times, channels = times or 512, channels or 512
        shape = count, times, channels
        share = write_set(
            output, (scene(kind, split, seed, k, times, channels) for k in range(count)), (count, times, channels)
        )
    else:
        times, channels, antennas, polarisations = sizes = (
            times or 64,
            channels or 256,
            antennas or 16,
            polarisations or 4,
        )
        shape = count, times, antennas * (antennas - 1) // 2, channels, polarisations
        share = write_array_set(
            output, (array_scene(split, seed, k, *sizes, kind != "array") for k in range(count)), shape
        )
    figures = {
        "set": str(output),
        "kind": kind,
        "split": split,
        "shape": list(shape),
        "masked_share": share,
    }
    text = f"Wrote {output}: {count} {kind} {split} scenes of {times} x {channels}, {share:.2%} masked"
    terminal.report(figures, as_json, lambda _, console: console.print(text))


def train(
    recipe: RecipeArgument,
    output: Annotated[Path, Option("-o", "--output", help="An unfinished checkpoint is resumed.")] = Path("ckpt.pt"),
    data: DataPaths = None,
    start: Annotated[str | None, Option(metavar="MODEL", help="Fine-tune this model.")] = None,
    steps: Steps = None,
    seed: Seed = None,
    device: Annotated[str, Option(help="auto, cpu or cuda. auto takes a GPU that passes a first step.")] = "auto",
    as_json: terminal.Json = False,
) -> None:
    """Train a SLAYER network, or a non-spiking one."""
    chosen = _recipe(recipe, data, steps, seed, start)
    from spikeflag.evaluation import show_scores
    from train import loop

    with terminal.progress("training", chosen.training.steps) as update:
        record = loop.train(chosen, output, lambda step, loss: update(step, f"loss {loss:.4f}"), device)

    def show(figures: dict[str, Any], console: "Console") -> None:
        news = "Nothing to train: {checkpoint} was finished" if "already_finished" in figures else "Wrote {checkpoint}"
        where = {"cuda": "on the GPU", "interpreter": "in Triton's interpreter"}.get(figures["device"], "on the CPU")
        console.print((news + " after {steps:,} steps in {seconds:.0f} s ").format(**figures) + f"{where}.")
        which = "integer" if chosen.spiking else "non-spiking"
        console.print(f"The {which} network on validation data, on the {record['validation']['backend']} backend:")
        show_scores(record["validation"], console)

    terminal.report({"checkpoint": str(output), **record}, as_json, show)


def tune(
    recipe: RecipeArgument,
    output: Annotated[Path, Option("-o", "--output", help="The best recipe; a .png goes beside it.")] = Path(
        "best.toml"
    ),
    study: Annotated[Path, Option(help="The SQLite study; an unfinished one is resumed.")] = Path("study.db"),
    trials: Annotated[int, Option(min=1, help="In the whole study.")] = 50,
    objective: Annotated[list[str] | None, Option(help="f1, auprc, auroc, accuracy or energy. Repeatable.")] = None,
    workers: Annotated[int, Option(min=1, max=256, help="Processes here. Others may join the same study.")] = 1,
    profile: Annotated[str, Option(help="The hardware profile for energy.")] = "loihi2",
    data: DataPaths = None,
    steps: Steps = None,
    seed: Seed = None,
    as_json: terminal.Json = False,
) -> None:
    """Search for a recipe's best width, depth, decay and exposure."""
    from hardware_profiles import load_profile
    from spikeflag_base.extras import require

    chosen, chip = _recipe(recipe, data, steps, seed), load_profile(profile)
    require("tuning", "optuna")
    if output.suffix != ".toml":
        raise ValueError(f"a recipe is a .toml file, and {output} is not named so; end the name in .toml")
    from spikeflag import tuning

    tuning.check_outputs(output, recipe, study)
    with terminal.progress("tuning", trials) as update:
        figures = tuning.tune(
            chosen, study, output, objective or [], trials, workers, chip, lambda n: update(n, "trials")
        )

    def show(figures: dict[str, Any], console: "Console") -> None:
        console.print("{complete} trials complete, {pruned} pruned. Wrote {recipe} and {plot}".format(**figures))
        for title, values in ("Best", figures["best"]), (f"Validation, {figures['backend']}", figures["validation"]):
            console.print(f"{title}: " + ", ".join(f"{name} {value:.4g}" for name, value in values.items()))
        if "energy_j" in figures["validation"]:
            console.print(f"The energy is an estimate for one exposure on {chip.name}.")

    terminal.report(figures, as_json, show)


def crossvalidate(
    recipe: RecipeArgument,
    data: DataPaths = None,
    splits: Annotated[str, Option(help="monte-carlo, k-fold, runs or single.")] = "monte-carlo",
    count: Annotated[int | None, Option(min=1, max=1000, help="Splits. [default: 30, 10, 5 or 1]")] = None,
    by: Annotated[str | None, Option(help="Treat each subject, or each sex, apart.")] = None,
    exposure: Annotated[int, Option(min=1, help="Steps for each sample, in a converted network.")] = 128,
    rate: Rate = 0.5,
    smoothing: Smoothing = None,
    steps: Steps = None,
    seed: Seed = None,
    as_json: terminal.Json = False,
) -> None:
    """Train, convert and score a classifier on repeated splits of a small set."""
    from spikeflag.reports.tables import print_rows
    from spikeflag_base.extras import require

    chosen = _recipe(recipe, data, steps, seed)
    if chosen.coding.kind != "classes":
        raise ValueError(f"{recipe} is no classifier; cross-validate a recipe such as p300-cnn")
    require("converting", "onnx", "onnxruntime")
    from export import crossvalidation
    from export.conversion import Conversion
    from train.tasks.classifying import load_data

    groups, how = crossvalidation.groups_of(load_data(chosen.data), by), Conversion(exposure, rate, smoothing)
    options = splits, count, chosen.data.validation_share, chosen.training.seed
    plans, done = (
        {name: list(crossvalidation.splits(part, *options)) for name, part in groups.items()},
        itertools.count(1),
    )
    with terminal.progress("cross-validating", sum(map(len, plans.values()))) as update:
        results = {
            name: crossvalidation.crossvalidate(chosen, groups[name], plan, how, lambda: update(next(done), "splits"))
            for name, plan in plans.items()
        }
    rows = [["group", "splits", "network", "backend", "accuracy", "balanced accuracy", "AUC"]]
    for (name, result), kind in itertools.product(results.items(), ("source", "spiking")):
        if found := result.get(kind):
            figures = (found.get(key) for key in ("accuracy", "balanced_accuracy", "auc"))
            cells = ["{mean:.3f} +- {deviation:.3f}".format(**figure) if figure else "" for figure in figures]
            rows.append([name, str(result["splits"]), kind, found["backend"], *cells])
    summary = {"recipe": recipe, "splits": splits, "groups": results}
    terminal.report(summary, as_json, lambda _, console: print_rows(rows, console))
