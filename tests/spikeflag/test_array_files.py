"""Interferometer files are flagged as whole arrays."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import spikeflag
from observations.formats import open_observation
from runtime.arrays import detector
from runtime.files import arrays
from runtime.files.observing import Selection, find
from tests import telescopes as made
from tests.runtime.test_arrays import SPELL, Array

ANTENNAS = 10


@pytest.fixture
def array():
    return Array(ANTENNAS).add(1, SPELL, slice(30, 50))


def rows_of(values):
    return values.reshape(-1, *values.shape[2:])


def write(array, name="a.ms"):
    return made.simple_ms(Path(name), rows_of(array.vis), made.grid(len(array.vis), ANTENNAS))


def test_a_file_gets_the_flags_of_its_array_however_it_is_read(cli, array, monkeypatch):
    array.vis[5, 3, 7, 1] = np.nan
    wanted, order = rows_of(array.flags(frequencies=made.band(112), integration=10.0)), [0, 3, 1, 2]
    assert cli.json("flag", write(array), "--in-place")["model"] == "array"
    assert wanted[rows_of(array.truth)].mean() > 0.9 and np.array_equal(made.column("a.ms"), wanted)
    monkeypatch.setattr(arrays, "_READ_BYTES", 400_000)
    monkeypatch.setattr(detector, "_SUMS_BYTES", 1)
    cli("flag", write(array, "b.ms"), "--threads", 3)
    assert np.array_equal(spikeflag.read_flags("b.ms.flags.h5"), wanted)
    assert (spikeflag.flag(made.uvdata(rows_of(array.vis)[..., order], ANTENNAS)) != wanted[..., order]).mean() < 1e-3


def test_shuffled_missing_reversed_and_unevenly_stamped_rows(cli, array):
    rng, rows, values = array.rng, np.array(made.grid(48, ANTENNAS)), rows_of(array.vis).copy()
    turned, kept = rng.random(len(rows)) < 0.3, rng.permutation(len(rows))[40:]
    values[turned], rows[turned, 1:3] = values[turned][..., [0, 2, 1, 3]].conj(), rows[turned, 2:0:-1]
    values[lost := kept[turned[kept]][0], 9, 1] = np.nan
    rows[:, 0] += rng.choice([0, 0.1, 0.5], len(rows))
    cli("flag", made.simple_ms(Path("a.ms"), values[kept], rows[kept]), "--in-place")
    flags, truth = made.column("a.ms"), rows_of(array.truth)[kept]
    assert flags[truth].mean() > 0.9 and flags[~truth].mean() < 0.004
    assert flags[kept == lost, 9].tolist() == [[False, True, False, False]]


def test_a_one_stream_model_and_separate_polarisations_keep_their_meaning(cli, array):
    array.vis[40, :, 80:90, 0] += 30
    assert cli.json("flag", write(array), "--model", "default", "-o", "alone.npy")["model"] == "default"
    assert np.load("alone.npy")[rows_of(array.truth)].mean() < 0.5
    cli("flag", "a.ms", "--separate-polarisations", "-o", "apart.npy")
    apart = np.load("apart.npy").reshape(array.vis.shape)
    assert apart[40, :, 80:90, 0].mean() > 0.9 and apart[40, :, 80:90, 1:].mean() < 0.05
    axes = {"frequencies": made.band(112), "integration": 10.0}
    assert np.array_equal(apart, array.flags(separate_polarisations=True, **axes))


def test_the_report_names_the_antennas_that_saw_an_event(cli):
    array = Array(ANTENNAS)
    array.add(6, SPELL, slice(80, 84), array.of(7)).add(3, slice(None), 20)
    with (
        open_observation(write(array)) as observation,
        find(detector.ArrayDetector(), [observation], Selection(overviews=True)) as found,
    ):
        events = {event.kind: event for event in reversed(found.overviews[0].events())}
    assert events["steady"].channels == (20, 20) and events["steady"].reach == ANTENNAS
    assert events["passing"].antennas[0][0] == 7 and events["passing"].reach == 1
    cli("flag", "a.ms", "--report", "report.html")
    assert "The whole array" in (page := Path("report.html").read_text()) and "A7 (+" in page


def test_memory_does_not_grow_with_the_integrations(cli, monkeypatch):
    monkeypatch.setattr(detector, "_SAMPLES", 1)
    peaks = []
    for times in 32, 32, 320:
        with open_observation(write(Array(ANTENNAS, times=times), f"{len(peaks)}.ms")) as observation:
            tracemalloc.start()
            with find(detector.ArrayDetector(), [observation], Selection(threads=1)):
                peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[2] < 1.4 * peaks[1]


def test_simulate_evaluate_and_train(cli):
    assert cli.json(
        "simulate", "array", "-o", "set.npz", "--count", 3, "--antennas", 12, "--times", 32, "--channels", 96
    )["shape"] == [3, 32, 66, 96, 4]
    scores = cli.json("evaluate", "array", "set.npz")
    assert scores["recall"] > cli.json("evaluate", "default", "set.npz")["recall"]
    assert "one stream" in cli.refusal("simulate", "mixed", "-o", "other.npz", "--antennas", 8)
    Path("own.toml").write_text(
        'start = "array"\n[data]\nscenes = { array = 4 }\nsizes = [[24, 48]]\n'
        "crop = [8, 32]\n[training]\nsteps = 2\nlearning_rate = 1e-4\n"
    )
    assert cli.json("train", "own.toml")["validation"]["accuracy"] > 0.8
    cli("to_netx", "ckpt.pt", "-o", "own.net")
    assert cli.json("evaluate", "own.net", "set.npz")["f1"] == pytest.approx(scores["f1"], abs=0.05)


@pytest.mark.parametrize(("pattern", "most"), [("zen.2458043.40141*", 0.08), ("day2*", 0.02), ("2018*", 0.1)])
def test_real_arrays_are_not_flagged_away(cli, data, pattern, most):
    figures = cli.json("flag", next(data.glob(f"radio/{pattern}")), "-o", "flags.h5")["files"][0]
    assert figures["model"] == "array" and figures["new_share"] < most
