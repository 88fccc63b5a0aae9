"""Reading netx files: Intel's own, and those that stock netx would run wrongly."""

import h5py
import numpy as np
import pytest

import sim
from sim.lava_timing import check_start_up
from sim.model import Model
from sim.network import Conv, Dense, Network

NEURONS = {"threshold": 64, "current_decay": 2048, "voltage_decay": 1024}


@pytest.fixture
def path(tmp_path):
    layers = Conv(weight=np.full((2, 1, 1, 3), 40), **NEURONS), Dense(weight=np.full((4, 4), 30), **NEURONS)
    Model(Network((1, 1, 4), layers)).save(tmp_path / "a.net")
    return tmp_path / "a.net"


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("3/weight", np.full((4, 4), 300), "layer 2.*weight of 300.*-256 to 254"),
        ("3/weight", np.full((4, 4), -64), "layer 2.*no positive weight"),
        ("3/weight", np.zeros((4, 4)), "all its weights are 0"),
        ("3/weight", np.full((4, 4), 0.5), "not whole"),
        ("3/weight", np.full((4, 5), 2), "takes 5 inputs"),
        ("3/delay", np.full(4, 63), "delay of 63"),
        ("3/type", [b"average"], "cannot run the type 'average'"),
        ("3/type", [b"mystery"], "cannot run the type 'mystery'"),
        ("3/neuron", None, "never spikes"),
        ("3/neuron/type", [b"SDNN"], "only CUBA"),
        ("3/neuron/gradedSpike", True, "graded"),
        ("3/neuron/iDecay", 5000, "current decay of 5000"),
        ("1/delay", [1, 2], "ignores delays on a Conv"),
        ("1/neuron/vDecay", [1, 2], "one decay for a Conv"),
        ("1/padding", [0, 128], "padding of 128"),
        ("1/shape", [2, 1, 3], "declares the shape"),
        ("0/shape", [1, 2**20, 2**20], "at most"),
        ("2", None, "missing"),
    ],
)
def test_what_netx_would_change_in_silence_is_refused(path, name, value, text):
    with h5py.File(path, "r+") as handle:
        handle["layer"].pop(name, None)
        if value is not None:
            handle["layer"][name] = value
    with pytest.raises(ValueError, match=text):
        sim.load(path)


def test_a_huge_declared_array_is_refused_before_it_is_read(path):
    with h5py.File(path, "r+") as handle:
        del handle["layer/3/weight"]
        handle.create_dataset("layer/3/weight", (2**20, 2**20), "i2", chunks=(4, 4))
    with pytest.raises(ValueError, match="the limit is 134,217,728"):
        sim.load(path)


def test_foreign_cut_and_newer_files_are_refused(path):
    whole = path.read_bytes()
    with h5py.File(path, "r+") as handle:
        handle["spikeflag"].attrs["format_version"] = 2
    with pytest.raises(ValueError, match="upgrade spikeflag"):
        sim.load(path)
    path.write_bytes(whole[:3000])
    with pytest.raises(ValueError, match="cut short"):
        sim.load(path)
    with h5py.File(path, "w") as handle:
        handle["other"] = 1
    with pytest.raises(ValueError, match="no netx model"):
        sim.load(path)
    with pytest.raises(FileNotFoundError, match="did you mean 'default'"):
        sim.load("defualt")


def test_spikes_from_before_lavas_first_reset_are_refused():
    eager = Dense(weight=np.full((2, 2), 30), bias=100, **NEURONS)
    delayed = Dense(weight=np.full((2, 2), 30), delay=np.full((2, 2), 3), **NEURONS)
    with pytest.raises(ValueError, match="layer 2: biases alone"):
        check_start_up(Network((2,), (eager, delayed)))
