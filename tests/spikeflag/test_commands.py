"""The remaining commands, and how the package behaves in a user's folder."""

import csv
import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import spikeflag
from sim.netx import BUNDLED
from tests import telescopes as made
from tests.observations.test_sets import write_idx

GOLDEN = Path(__file__).resolve().parents[1] / "stored/golden"


def test_demo_writes_one_self_contained_page(cli):
    assert cli.json("demo")["f1"] > 0.8
    page = Path("demo/index.html").read_text()
    assert "latency, estimated" in page and page.count("<img") == page.count('src="data:image/png') == 4


def test_simulate_then_evaluate_on_both_backends(cli):
    cli("simulate", "mixed", "-o", "set.npz", "--count", 3, "--times", 40, "--channels", 64)
    assert np.load("set.npz")["mask"].shape == (3, 40, 64)
    fast, lava = (cli.json("evaluate", "default", "set.npz", "--backend", name) for name in ("fast", "lava"))
    assert (fast["backend"], lava["backend"]) == ("fast", "lava") and fast["f1"] == lava["f1"] > 0.3
    assert cli.json("evaluate", GOLDEN / "default.net", "set.npz")["auroc"] > 0.7


def test_classify_and_its_confusion_matrix(cli):
    images = np.random.default_rng(0).integers(256, size=(20, 28, 28), dtype=np.uint8)
    write_idx(Path(), images, classes := spikeflag.classify(images))
    assert cli("classify", "t10k-images-idx3-ubyte.gz").split() == list(map(str, classes))
    assert (
        cli.json("evaluate", "fashion-mnist", ".")["confusion"] == np.diag(np.bincount(classes, minlength=10)).tolist()
    )
    assert cli.json("report", "fashion-mnist", ".")["steps_per_exposure"] == 4


def test_the_frugal_model_meets_its_budgets_on_a_chip(cli):
    report = cli.json("report", "frugal")
    each, visibility = report["per_exposure"], report["per_visibility"]
    assert all(
        each[n]["low"] < each[n]["typical"] < each[n]["high"] for n in ("latency_s", "energy_j", "dynamic_energy_j")
    )
    assert each["neuron_updates"] == 49 * 512 and each["spikes"] > 0
    assert visibility["input_spikes"] <= 1.5 and visibility["synaptic_ops"] <= 100
    assert visibility["dynamic_energy_j"]["typical"] <= 5e-9


def test_reports_compare_and_keep_names_as_text(cli):
    shutil.copy(BUNDLED / "default.net", "=<b>.net")
    np.save("x.npy", made.sky(0)[0])
    words = "report", "=<b>.net", "x.npy", "--compare", "paper-latency", "--profile", "loihi1", "--profile", "loihi2"
    assert "wins on energy" in cli(*words, "-o", "r.csv").replace("win on", "wins on")
    rows = list(csv.DictReader(Path("r.csv").read_text().splitlines()))
    assert [(row["model"], row["profile"]) for row in rows[1:3]] == [
        ("'=<b>.net", "loihi2"),
        ("paper-latency", "loihi1"),
    ]
    cli(*words, "-o", "r.html")
    assert "<b>" not in Path("r.html").read_text()
    assert "it still runs on the CPU" in cli.refusal("report", "default", "--channels", 32768)


def test_sizing_takes_its_rates_from_a_file_or_options(cli):
    figures = cli.json("size", "default", made.simple_ms(Path("a.ms")), "--baselines", 3000)
    assert figures["visibilities_per_s"] == 3000 * 2 * 64 / 10
    assert figures["resident"]["chips"]["typical"] > figures["shared"]["chips"]["typical"] == 1
    assert "give --channels" in cli.refusal("size", "default", "--baselines", 3)


@pytest.mark.parametrize(
    ("words", "extra"),
    [
        (("train", "default"), "lava"),
        (("to_netx", "a.npy"), "lava"),
        (("flag", "a.npy", "--backend", "lava"), "lava"),
        (("flag", "a.fits"), "radio"),
        (("simulate", "hera", "-o", "s.npz"), "hera"),
        (("convert", "default", "-o", "a.onnx"), "exchange"),
        (("flag", "a.npy", "--scheduler", "tcp://127.0.0.1:1"), "cluster"),
    ],
)
def test_a_missing_extra_gets_its_remedy(cli, monkeypatch, words, extra):
    np.save("a.npy", np.ones((4, 4)))
    Path("a.fits").write_text("SIMPLE  =")
    absent, find = {"torch", "lava", "astropy", "hera_sim", "onnx", "distributed"}, importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *rest: None if name in absent else find(name, *rest))
    assert f'pip install ".[{extra}]"' in cli.refusal(*words)
    assert len(list(Path().iterdir())) == 2


def test_a_users_own_sim_py_is_named_and_does_not_stop_the_commands(cli):
    Path("sim.py").write_text("raise SystemExit('the wrong sim')")
    np.save("a.npy", made.sky(0)[0])
    subprocess.run([sys.executable, "-m", "spikeflag", "flag", "a.npy"], check=True)
    script = subprocess.run([sys.executable, "-c", "from spikeflag import flag"], capture_output=True, text=True)
    assert "sim.py hides spikeflag's own package 'sim'; rename it" in script.stderr


def test_a_users_own_train_py_and_export_py_do_not_stop_flagging(cli):
    Path("export.py").write_text("MINE = True")
    Path("train.py").write_text("import export, spikeflag\nprint(export.MINE, spikeflag.flag([[1.0, 2.0]]).shape)")
    assert subprocess.check_output([sys.executable, "train.py"], text=True) == "True (1, 2)\n"


def test_help_loads_no_numerical_library():
    script = "import sys, spikeflag.cli; print({'numpy', 'numba', 'pydantic', 'h5py'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
