"""The researcher's commands: data, training, scoring and proof."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from spikeflag.commands import BackendName, BoardName, ModelArgument, Sensitivity, backend_for
from spikeflag_base import terminal

RecipeArgument = Annotated[str, Argument(metavar="RECIPE", help="A TOML file, or a bundled recipe's name.")]


def _show_scores(figures: dict[str, Any], console: Any) -> None:
    console.print(
        "  ".join(
            f"{name.replace('_', ' ')} {value:.4f}" for name, value in figures.items() if isinstance(value, float)
        )
    )


def simulate(
    kind: Annotated[str, Argument(metavar="KIND", help="hera, mixed, held-out or clean.")],
    output: Annotated[Path, Option("-o", "--output", help="A .npz of `data` and `mask`, (image, time, frequency).")],
    count: Annotated[int, Option(min=1)] = 8,
    times: Annotated[int, Option(min=2)] = 512,
    channels: Annotated[int, Option(min=2)] = 512,
    seed: Annotated[int, Option(min=0)] = 0,
    split: Annotated[str, Option(help="train, validation or test; no two share a scene.")] = "test",
    as_json: terminal.Json = False,
) -> None:
    """Simulate a labelled set."""
    from observations.labelled import write_set
    from observations.scenes import scene

    images = (scene(kind, split, seed, index, times, channels) for index in range(count))
    share = write_set(output, images, (count, times, channels))
    figures = {
        "set": str(output),
        "kind": kind,
        "split": split,
        "shape": [count, times, channels],
        "masked_share": share,
    }
    text = f"Wrote {output}: {count} {kind} {split} scenes of {times} x {channels}, {share:.2%} masked"
    terminal.report(figures, as_json, lambda _, console: console.print(text))


def train(
    recipe: RecipeArgument,
    output: Annotated[Path, Option("-o", "--output", help="The checkpoint; an unfinished one is resumed.")] = Path(
        "ckpt.pt"
    ),
    steps: Annotated[int | None, Option(min=1, help="Instead of the recipe's.")] = None,
    seed: Annotated[int | None, Option(min=0, help="Instead of the recipe's.")] = None,
    as_json: terminal.Json = False,
) -> None:
    """Train a SLAYER network."""
    from spikeflag_base.extras import require
    from train.recipe import load_recipe

    chosen = load_recipe(recipe).with_training(steps=steps, seed=seed)
    require("training", "torch", "lava")
    from train import loop

    with terminal.progress("training", chosen.training.steps) as update:
        record = loop.train(chosen, output, lambda step, loss: update(step, f"loss {loss:.4f}"))

    def show(figures: dict[str, Any], console: Any) -> None:
        console.print(
            f"Wrote {output} after {record['steps']:,} steps in {record['seconds']:.0f} s on the {record['device']}."
        )
        console.print("The integer network on validation data, on the fast backend:")
        _show_scores(record["validation"], console)

    terminal.report({"checkpoint": str(output), **record}, as_json, show)


def evaluate(
    model: ModelArgument,
    labelled: Annotated[
        Path, Argument(metavar="SET", help="From `simulate`, or any flagged file, with its flags as labels.")
    ],
    backend: BackendName = "fast",
    sensitivity: Sensitivity = 1.0,
    board: BoardName = None,
    as_json: terminal.Json = False,
) -> None:
    """Score a model, pooled over all valid samples."""
    from observations.labelled import labelled_groups
    from runtime.detector import Detector
    from runtime.scoring import score

    with Detector(model, backend_for(backend, board), sensitivity) as detector:
        scores = score(detector, (image for group in labelled_groups(labelled) for image in group))

    def show(figures: dict[str, Any], console: Any) -> None:
        console.print(f"{model} on {labelled}, {figures['samples']:,} samples, {backend} backend")
        _show_scores(figures, console)

    terminal.report({"model": model, "set": str(labelled), "backend": backend, **scores}, as_json, show)


def verify(
    model: ModelArgument,
    backend: Annotated[str, Option(help="lava or loihi2.")] = "lava",
    inputs: Annotated[Path | None, Option(help="A .npy of (time, *input) to compare on as well.")] = None,
    board: BoardName = None,
    as_json: terminal.Json = False,
) -> None:
    """Check that the reference, the fast simulator and Lava give equal spikes in every layer."""
    import sim
    from export.verify import verify
    from spikeflag_base.arrays import load_array
    from spikeflag_base.names import choose

    network, own = sim.load(model), load_array(inputs) if inputs else None
    with backend_for(choose(backend, ("lava", "loihi2"), "backend to verify on"), board) as running:
        figures = {"model": model, "backend": backend, **verify(network, running, own)}
    text = (
        f"{model}: {', '.join(figures['backends'])} agree in every layer over {figures['steps']} steps "
        f"({figures['seconds']:.1f} s). Spikes by layer: {', '.join(map(str, figures['spikes']))}"
    )
    terminal.report(figures, as_json, lambda _, console: console.print(text))


def convert(
    model: ModelArgument,
    output: Annotated[Path, Option("-o", "--output", help="A .onnx or a .nir file.")],
    channels: Annotated[int | None, Option(min=1, help="Another band width, for a convolutional flagger.")] = None,
) -> None:
    """Write a model for use without Lava: ONNX, which is proven exact, or NIR."""
    from export.convert import convert

    convert(model, output, channels)
    print(f"Wrote {output}")
