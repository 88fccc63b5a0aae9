"""The thesis's three systems. Every spiking figure is the exported integer network on the untouched test set."""

import functools
import itertools
import os
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import spikeflag
from benchmarks.common import data_folder, main, remembered, seconds, table, work
from export import conversion, crossvalidation
from export.checkpoints import export
from export.convert import export_checkpoint
from export.readers.onnx import Source
from hardware_profiles import load_profile
from observations.scores import class_summary, mean_and_deviation
from observations.sets.classified import Classified, load_classified
from runtime.classifier import coding_of, score_samples
from runtime.detector import cores
from runtime.lava.backend import LavaBackend
from runtime.workload import of_examples
from sim.cpu.simulator import Fast
from sim.model import Model, load_model
from spikeflag.costing import estimate_for
from spikeflag.reports.tables import si
from spikeflag_base.arrays import Array
from train import loop
from train.fused import rest
from train.network import SpikingNetwork, layers_of
from train.recipe import load_recipe

THESIS = {
    "thesis-feedforward-2": (97.09, 85.52),
    "thesis-feedforward-3": (96.63, 83.79),
    "thesis-recurrent-2": (96.33, 82.23),
    "thesis-recurrent-3": (92.62, 74.64),
}
_ON_LAVA = 200  # samples
_CHOSEN_ON = "subject1/session3"  # the `p300` recipe was chosen on these recordings, so they are not scored


def _folder(name: str) -> Path:
    fashion = os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist")  # Debian's package
    return data_folder() / "mnist" if name == "mnist" else Path(fashion)


def _checkpoint(recipe: str, name: str) -> Path:
    loop.train(load_recipe(recipe).changed(data={"files": [str(_folder(name))]}), path := work(f"{recipe}-{name}.pt"))
    return path


def _model(recipe: str, name: str) -> Model:
    if recipe == "fashion-mnist":
        return load_model(recipe)
    if not (path := work(f"{recipe}-{name}.net")).exists():
        export(_checkpoint(recipe, name), path, trust=True)
    return load_model(path)


def _scored(model: Model, name: str) -> list[str]:
    test = load_classified([_folder(name)], "test")
    cost = estimate_for(of_examples(model, test.samples[:100], ""), load_profile("kapoho-point")).per_exposure()
    energies = (si(cost[key]["typical"], "J") for key in ("dynamic_energy_j", "energy_j"))
    return [f"{np.mean(spikeflag.classify(test.samples, model) == test.labels):.2%}", *energies]


def thesis() -> None:
    rows = []
    for (recipe, published), (k, name) in itertools.product(THESIS.items(), enumerate(("mnist", "fashion-mnist"))):
        rows.append([f"`{recipe}`", name, f"{published[k]}%", *_scored(_model(recipe, name), name)])
    table("The thesis's networks", ["recipe", "set", "the thesis", "ours", "dynamic energy", "total"], rows)


def own() -> None:
    rows = []
    for name in "mnist", "fashion-mnist":
        model, samples = _model(name, name), load_classified([_folder(name)], "test").samples
        coding, stock = coding_of(model), SpikingNetwork(layers_of(model.network), model.network.input_shape)
        stock.adopt(model.network)
        levels = coding.levels(coding.checked(samples))
        spikes = (
            torch.from_numpy(coding.spikes(levels.reshape(len(levels), -1)))
            .transpose(1, 2)
            .unflatten(1, coding.input_shape)
        )

        def slayer(size: int, stock: SpikingNetwork = stock, spikes: torch.Tensor = spikes) -> None:
            with torch.no_grad():
                for batch in spikes.split(size):
                    rest(stock)
                    stock(batch.float().contiguous())

        torch.set_num_threads(cores())
        theirs = min(seconds(functools.partial(slayer, size), 1, time.perf_counter) for size in (50, 250))
        ours = seconds(functools.partial(spikeflag.classify, samples, model), 3, time.perf_counter)
        rows.append([f"`{name}`", *_scored(model, name), f"{ours:.2f}", f"{theirs / ours:.1f}"])
    table("Our networks", ["recipe", "accuracy", "dynamic energy", "total", "seconds for 10,000", "times SLAYER"], rows)


def _converted(name: str) -> Model:
    if not (path := work(f"converted-{name}.net")).exists():
        export_checkpoint(_checkpoint("relu-cnn", name), source := work(f"relu-cnn-{name}.onnx"), trust=True)
        conversion.export(source, path, _folder(name), conversion.Conversion())
    return load_model(path)


def converted() -> None:
    rows = []
    for name in "mnist", "fashion-mnist":
        model, test = _converted(name), load_classified([_folder(name)], "test")
        source = Source(work(f"relu-cnn-{name}.onnx")).run(test.samples[:, None]).argmax(1)
        rows.append([name, f"{np.mean(source == test.labels):.2%}", *_scored(model, name)])
    table("`relu-cnn`, converted at 128 steps", ["set", "onnxruntime", "spiking", "dynamic energy", "total"], rows)


def _discriminant(data: Classified, plan: list[crossvalidation.Split]) -> dict[str, dict[str, dict[str, float]]]:
    """With shrinkage, on every sample that the networks may train or validate on."""
    x, results = data.samples.reshape(len(data), -1), []
    for split in plan:
        seen = np.union1d(split.train, split.validation)
        fitted = LinearDiscriminantAnalysis("lsqr", "auto", priors=[0.5, 0.5]).fit(x[seen], data.labels[seen])
        results.append(class_summary(fitted.predict_log_proba(x[split.test]), data.labels[split.test]))
    return {"source": mean_and_deviation(results)}


def eeg() -> None:
    rows, how = [], conversion.Conversion()
    sessions = [path for path in sorted(data_folder().glob("eeg/**/subject*/session*")) if not path.match(_CHOSEN_ON)]
    subjects = crossvalidation.groups_of(load_classified(sessions, "train"), "subject")
    runs = [(name, "runs") for name in ("LDA", "p300", "p300-cnn", "bnci-cnn", "bnci-lstm")]
    for (subject, data), (name, scheme) in [
        *itertools.product(subjects.items(), runs),
        (("subject1", subjects["subject1"]), ("p300-cnn", "monte-carlo")),
    ]:
        recipe = load_recipe("p300" if name == "LDA" else name)
        plan = list(crossvalidation.splits(data, scheme, None, recipe.data.validation_share, 0))
        job = functools.partial(crossvalidation.crossvalidate, recipe, data, plan, how)
        found = _discriminant(data, plan) if name == "LDA" else remembered(f"eeg-{subject}-{name}-{scheme}", job)
        cells = [
            found[k][f]["mean"] if k in found else ""
            for f in ("auc", "balanced_accuracy")
            for k in ("source", "spiking")
        ]
        rows.append([subject, f"{len(plan)} {scheme}", name, *cells])
    table("P300", ["subject", "splits", "model", "AUC", "spiking", "balanced accuracy", "spiking"], rows)


def on_lava() -> None:
    images = {name: load_classified([_folder(name)], "test").samples for name in ("mnist", "fashion-mnist")}
    tasks = {name: (_model(name, name), samples) for name, samples in images.items()}
    tasks["converted on fashion-mnist"] = _converted("fashion-mnist"), images["fashion-mnist"]
    epochs = load_classified([data_folder() / "eeg"], "train").samples
    loop.train(load_recipe("p300").changed(data={"files": [str(data_folder() / "eeg")]}), work("p300.pt"))
    export_checkpoint(work("p300.pt"), work("p300.onnx"), trust=True)
    tasks["converted on P300"] = (
        conversion.convert(work("p300.onnx"), epochs, conversion.Conversion())[0],
        epochs[:, None],
    )
    with LavaBackend() as lava:

        def same(model: Model, samples: Array) -> int:
            fast, theirs = (score_samples(model, samples[:_ON_LAVA], backend) for backend in (Fast(), lava))
            return int((fast == theirs).all(1).sum())

        table(
            f"Equal scores on fast and lava, of {_ON_LAVA}",
            ["task", "samples"],
            ([n, same(*t)] for n, t in tasks.items()),
        )


if __name__ == "__main__":
    main(thesis, own, converted, eeg, on_lava)
