"""A sample of each format that we write, as it was first released. These files never change: they must keep opening."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import sim
import spikeflag
from observations.sets.labelled import labelled_groups
from tests.telescopes import stored_flags

STORED = Path(__file__).resolve().with_name("stored")
GIVEN = STORED / "expected.npz"  # inputs, and what each sample gave for them


def test_models_give_their_stored_answers_without_torch():
    script = (
        "import sys; sys.modules['torch'] = sys.modules['lava'] = None\n"
        "import numpy as np, spikeflag\n"
        "given = np.load('expected.npz')\n"
        "for name in 'model', 'patches':\n"
        "    assert np.array_equal(spikeflag.flag(given['image'], f'{name}.net'), given[name]), name\n"
        "assert np.array_equal(spikeflag.classify(given['samples'], 'classes.net'), given['classes'])\n"
    )
    subprocess.run([sys.executable, "-c", script], cwd=STORED, check=True)


def test_a_checkpoint_exports_as_it_did(cli):
    cli("to_netx", STORED / "patches.ckpt")
    for ours, theirs in zip(
        *(sim.load(path).projections for path in ("model.net", STORED / "patches.net")), strict=True
    ):
        assert np.array_equal(ours.synapse.weight, theirs.synapse.weight)
    assert np.array_equal(spikeflag.flag(np.load(GIVEN)["image"], "model.net"), np.load(GIVEN)["patches"])


def test_a_flag_file_and_an_undo_record(cli):
    for name in "flagged.uvh5", "flagged.uvh5.undo.h5":
        shutil.copy(STORED / name, name)
    assert np.array_equal(spikeflag.read_flags(STORED / "flagged.uvh5.flags.h5"), stored_flags(Path("flagged.uvh5")))
    assert cli.json("undo", "flagged.uvh5")["cleared"] > 0
    assert np.array_equal(stored_flags(Path("flagged.uvh5")), np.load(GIVEN)["old_flags"])


def test_a_flag_file_and_an_undo_record_of_version_1_beside_passes(cli):
    for name in "flagged.uvh5", "flagged.uvh5.undo.h5":
        shutil.copy(STORED / name, name)
    flags = stored_flags(path := Path("flagged.uvh5"))
    cli("flag", path, "--in-place", "--always", "0-3ch")
    assert [each["name"] for each in cli.json("passes", path)["passes"]] == ["earlier", "DATA"]
    cli("undo", path, "--pass", "DATA")
    assert np.array_equal(stored_flags(path), flags)
    cli("undo", path)
    cli("apply", path, STORED / "flagged.uvh5.flags.h5")
    assert np.array_equal(stored_flags(path), flags)


def test_a_flag_file_and_an_undo_record_of_version_2(cli):
    for name in "passes.uvh5", "passes.uvh5.undo.h5":
        shutil.copy(STORED / name, name)
    path, old = Path("passes.uvh5"), np.load(GIVEN)["old_flags"]
    cli("undo", path, "--pass", "DATA")
    assert np.array_equal(stored_flags(path), old | (np.arange(old.shape[1]) < 4)[:, None])
    cli("undo", path)
    cli("apply", path, STORED / "passes.uvh5.flags.h5")
    assert np.array_equal(stored_flags(path), old | spikeflag.read_flags(STORED / "passes.uvh5.flags.h5", new=True))


def test_a_converted_set():
    ((data, mask),) = (group.images[0] for group in labelled_groups(STORED / "small.pkl.set.h5"))
    assert np.array_equal(data, np.load(GIVEN)["image"]) and np.array_equal(mask, data > 30)


def test_detectors_of_version_2_give_their_stored_flags():
    given = np.load(STORED / "detectors.npz")
    stream = spikeflag.flag(given["image"], STORED / "frugal.net", frequencies=given["frequencies"], integration=1e-3)
    array = spikeflag.flag_visibilities(given["vis"] @ [1, 1j], *np.triu_indices(6, 1), STORED / "array.net")
    assert np.array_equal(stream, given["stream"]) and np.array_equal(array, given["array"])


def test_a_detector_of_version_3_gives_its_stored_flags():
    given = np.load(STORED / "version3.npz")
    assert np.array_equal(spikeflag.flag(given["image"], STORED / "version3.net"), given["flags"])
