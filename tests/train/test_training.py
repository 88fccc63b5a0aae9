"""Recipes, the loop and tuning, through the commands."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import optuna
import pytest
import torch

import sim
import spikeflag
from runtime.detector import Detector
from sim.model import load_model
from tests import telescopes
from tests.coding.test_schemes import SCHEMES
from tests.observations.test_sets import write_idx
from train import checkpoint, loop, tuning
from train.recipe import BUNDLED, load_recipe
from train.tasks.flagging import split_files

SMALL = """
[coding]
kind = "patches"
channels = 8
rows = 8

[data]
scenes = { mixed = 8 }
sizes = [[48, 64]]

[training]
steps = 12
own_paths = true

[search]
features = [8, 16]
hidden_layers = [1, 2]
exposure = [2, 4]

[[layers]]
kind = "dense"
features = 16

[[layers]]
kind = "dense"
features = 8
"""


@pytest.fixture
def small(cli):
    Path("small.toml").write_text(SMALL)
    return load_recipe("small.toml")


@pytest.mark.parametrize("path", sorted(BUNDLED.glob("*.toml")), ids=lambda path: path.stem)
def test_bundled_recipes_survive_saving(path, tmp_path):
    (recipe := load_recipe(path.stem)).save(tmp_path / "again.toml")
    assert load_recipe(tmp_path / "again.toml") == recipe


@pytest.mark.parametrize("name", ["default", "frugal", "array", "paper-latency", "fashion-mnist"])
def test_bundled_models_came_from_their_recipes(name):
    recipe = load_recipe("finish" if name in ("default", "frugal") else name)
    made = recipe.changed(**load_model(name).training["recipe"])
    assert (made.changed(data={"files": []}).data, made.training) == (recipe.data, recipe.training)
    assert recipe.start or (made.layers, made.coding) == (recipe.layers, recipe.coding)
    assert name not in ("default", "frugal") or load_model(name).coding == load_recipe(name).coding


def test_a_windows_editors_recipe_equals_a_clean_one(small):
    Path("ma recette é.toml").write_bytes(SMALL.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_recipe("ma recette é.toml") == small


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        ("steps =", "stepz =", "training: unknown key 'stepz'; did you mean 'steps'"),
        ("rows = 8", 'scheme = "latencey"', "did you mean 'latency'"),
        ("rows = 8", "exposur = 2", "coding: unknown key 'exposur'; did you mean 'exposure'"),
        ("rows = 8", 'scheme = "delta"', "set exposure = 1"),
        ("features = 16", "features = 16\nvoltage_decay = 10", "voltage_decay"),
        ("features = 16", "features = 16\nthreshold = 64", "threshold"),
        ("features = 16", "features = 16\nbatch_norm = true", "layer 1: batch_norm cannot be deployed"),
        ("features = 8\n", "features = 9\n", "end in a dense layer with 8 features"),
        ('"dense"', '"conv"', "layer 1: a conv layer needs an image"),
        ("steps =", 'only_scores = ["narrow"]\nsteps =', "only_scores needs a start"),
        ("mixed = 8", "held-out = 8", "no kind of training scene"),
    ],
)
def test_a_bad_recipe_is_refused_before_training(cli, old, new, text):
    Path("bad.toml").write_text(SMALL.replace(old, new, 1))
    assert text in cli.refusal("train", "bad.toml")
    assert not Path("ckpt.pt").exists()


@pytest.mark.parametrize("spiking", [True, False])
def test_a_resumed_run_equals_an_unbroken_one(small, monkeypatch, spiking):
    layers = [layer.model_dump() | {"dropout": 0.3 * (not spiking)} for layer in small.layers]
    recipe = small.changed(spiking=spiking, layers=layers, training={"check_every": 2, "halve_after": 1})
    loop.train(recipe, Path("whole.pt"))

    def interrupt(step, loss):
        if step == 7:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "SAVE_EVERY_S", 0)
    with pytest.raises(KeyboardInterrupt):
        loop.train(recipe, Path("parts.pt"), interrupt)
    steps = []
    loop.train(recipe, Path("parts.pt"), lambda step, loss: steps.append(step))
    whole, parts = (torch.load(name, weights_only=True)["state_dict"] for name in ("whole.pt", "parts.pt"))
    assert steps == list(range(7, 13)) and all(torch.equal(whole[key], parts[key]) for key in whole)
    with pytest.raises(ValueError, match="another recipe"):
        loop.train(recipe.changed(training={"seed": 1}), Path("parts.pt"))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_scheme_exports_and_flags_alike_on_fast_and_lava(cli, small, lava, scheme):
    delta = scheme == "delta"
    layers = [small.layers[0].model_dump(), {"kind": "dense", "features": 8 + 8 * delta}]
    small.changed(coding={"scheme": scheme, "exposure": 1 if delta else 3}, layers=layers).save(Path("r.toml"))
    cli("train", "r.toml", "--steps", 3)
    cli("to_netx", "ckpt.pt")
    image = np.stack([telescopes.sky(seed, 11, 19)[0] for seed in (0, 1)])
    flags = spikeflag.flag(image, "model.net")
    assert 0 < flags.mean() < 1 and np.array_equal(Detector("model.net", lava).flag(image), flags)


def test_the_non_spiking_baseline_is_scored_at_its_validation_threshold(cli, small):
    small.changed(spiking=False, coding={"normalise": False}, training={"steps": 60}).save(Path("r.toml"))
    assert "threshold" in cli.json("train", "r.toml")["validation"]
    vis, truth = telescopes.sky(0)
    np.savez("set.npz", data=[vis], mask=[truth])
    scores = cli.json("evaluate", "ckpt.pt", "set.npz")
    assert scores["backend"] == "torch" and scores["auroc"] > 0.9
    assert "non-spiking" in cli.refusal("to_netx", "ckpt.pt")


def test_fine_tuning_the_default_on_a_files_own_flags(cli):
    path = telescopes.simple_ms(Path("own.ms").absolute())
    truth = np.repeat(telescopes.sky(0, 48, 64)[1], 3, 0)[..., None].repeat(2, 2)
    telescopes.column(path, put=truth)
    parts = split_files([str(path)], 0.3, 0)
    assert [len(parts[split]) for split in ("train", "validation")] == [4, 2]  # a baseline has two polarisations
    assert cli.json("train", "default", "--data", path, "--start", "default", "--steps", 5)["validation"]["f1"] > 0.9
    cli("to_netx", "ckpt.pt")
    before, after = (sim.load(name).projections[0].synapse.weight for name in ("default", "model.net"))
    assert 0 < np.abs(before - after).max() <= 12
    assert cli.json("evaluate", "model.net", path)["f1"] > 0.9
    assert load_model("model.net").training["recipe"]["data"]["files"] == ["own.ms"]


def test_only_the_weights_from_the_named_scores_change():
    recipe = load_recipe("finish").model_copy(update={"start": "frugal"})
    recipe = recipe.changed(data={"scenes": {"dropouts": 4}}, training={"steps": 8, "learning_rate": 0.1})
    before, after = load_model("frugal"), loop.Run(recipe, device="cpu").finish().model()
    pairs = zip(before.network.projections, after.network.projections, strict=True)
    first, *later = (one.synapse.weight != two.synapse.weight for one, two in pairs)
    assert np.flatnonzero(first.any((0, 2, 3))).tolist() == before.coding.wires_of(["common_share"])
    assert not any(changed.any() for changed in later)
    with pytest.raises(ValueError, match="did you mean 'narrow'"):
        recipe.changed(training={"only_scores": ["narow"]})


def bars(count, seed=0):
    """Noisy images in which the class is the place of a bar."""
    rng = np.random.default_rng(seed)
    labels, images = rng.integers(10, size=count), rng.integers(60, size=(count, 28, 28), dtype=np.uint8)
    images[np.arange(count), 4 + 2 * labels] = 250
    return images, labels


@pytest.mark.parametrize(("recipe", "steps"), [("thesis-feedforward-2", 40), ("thesis-recurrent-2", 80), ("mnist", 40)])
def test_classifiers_learn_export_and_agree_with_lava(cli, lava, recipe, steps):
    from runtime.classifier import score_samples

    write_idx(Path(), *bars(200))
    load_recipe(recipe).changed(training={"batch": 16}, data={"shift": (0, 0)}).save(Path("r.toml"))
    cli("train", "r.toml", "--data", ".", "--steps", steps)
    cli("to_netx", "ckpt.pt")
    images, labels = bars(40, 1)
    assert np.mean(spikeflag.classify(images, model="model.net") == labels) > 0.6
    found = score_samples(load_model("model.net"), images[:3], lava).argmax(1)
    assert np.array_equal(found, spikeflag.classify(images[:3], model="model.net"))


def test_the_usual_download_is_used_when_no_folder_is_named(cli, tmp_path, monkeypatch):
    from torchvision.datasets import MNIST, utils

    from train.tasks.classifying import load_data

    def fetch(url, target):
        """From the current folder, in place of the network."""
        shutil.copy(url.rpartition("/")[2], target)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(utils, "_get_redirect_url", lambda url, **_: url)
    monkeypatch.setattr(utils, "_urlretrieve", fetch)
    monkeypatch.setattr(MNIST, "resources", [(name, None) for name, _ in MNIST.resources])
    assert "name a folder with its IDX files" in cli.refusal("train", "mnist")
    write_idx(tmp_path, *bars(20))
    assert np.array_equal(load_data(load_recipe("mnist").data).labels, bars(20)[1])


def test_a_checkpoint_stands_only_for_the_data_that_it_learnt_from(cli, small):
    data = np.random.default_rng(0).random((4, 16, 16))
    np.savez("set.npz", data=data, mask=data > 0.9)
    words = "train", "small.toml", "--data", "set.npz", "--steps", 2
    assert "Wrote ckpt.pt" in cli(*words) and "Nothing to train" in cli(*words)
    before = Path("ckpt.pt").read_bytes()
    np.savez("set.npz", data=data, mask=data > 0.8)
    assert "other data, labels" in cli.refusal(*words) and Path("ckpt.pt").read_bytes() == before


def test_old_torch_needs_trust(small, monkeypatch):
    loop.train(small, Path("ckpt.pt"))
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.3.1"))
    with pytest.raises(ValueError, match="pass --trust"):
        checkpoint.load(Path("ckpt.pt"))
    assert checkpoint.load(Path("ckpt.pt"), trust=True)["format_version"] == 1
    assert loop.train(small, Path("ckpt.pt"))["steps"] == 12


def test_tuning_survives_a_kill_shares_its_study_and_writes_the_best(cli, small):
    words = ["tune", "small.toml", "--objective", "f1", "--objective", "energy"]
    with subprocess.Popen(
        [sys.executable, "-m", "spikeflag", *words, "--trials", "999"], stderr=subprocess.DEVNULL
    ) as other:
        try:
            cli(*words, "--trials", 1)
            study, deadline = tuning.open_study(Path("study.db"), small, ["f1", "energy_j"]), time.monotonic() + 120
            while tuning.ended(study) < 4 and time.monotonic() < deadline:
                time.sleep(0.2)
        finally:
            other.kill()
    earlier = [trial.params for trial in study.trials if trial.state.is_finished()]
    figures = cli.json(*words, "--trials", len(earlier) + 3)
    assert len(earlier) >= 4 and figures["complete"] + figures["pruned"] == len(earlier) + 3
    assert load_recipe("best.toml").coding.exposure == figures["best"]["exposure"]
    assert figures["validation"]["energy_j"] > 0 and Path("best.png").read_bytes().startswith(b"\x89PNG")
    assert "another recipe or other objectives" in cli.refusal("tune", "small.toml")


def test_a_trial_behind_the_median_is_pruned():
    study = optuna.create_study(directions=["maximize", "minimize"])
    for score in 0.1, 0.5, 0.6, 0.7, 0.9:
        tuning.prune_if_behind(study.ask(), 10, score)
    with pytest.raises(optuna.TrialPruned):
        tuning.prune_if_behind(study.ask(), 10, 0.55)
