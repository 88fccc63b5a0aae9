"""Model files: our own round trip, and what other people's netx files can hold."""

import h5py
import numpy as np
import pytest

import sim
from sim.backend import every_layer
from sim.cpu.simulator import Fast
from sim.model import Model
from sim.network import Projection, chain
from sim.netx import why_not_plain
from sim.netx.reading import NetxWarning
from sim.synapses import Conv, Dense
from tests.networks import NEURONS, dense_chain, lif, random_graph, with_projections

NEURON = lif(64, 2048, 1024)
GIVEN = np.random.default_rng(0).random((90, 1, 1, 4)) < 0.5


@pytest.fixture
def path(tmp_path):
    layers = [(Conv(np.full((2, 1, 1, 3), 40)), NEURON), (Dense(np.full((4, 4), 30)), NEURON)]
    Model(chain((1, 1, 4), layers)).save(tmp_path / "a.net")
    return tmp_path / "a.net"


def edited(path, changes):
    with h5py.File(path, "r+") as handle:
        for name, value in changes.items():
            handle["layer"].pop(name, None)
            if value is not None:
                handle["layer"][name] = value
    return sim.load(path)


@pytest.mark.filterwarnings("ignore::sim.cpu.simulator.StateOverflowWarning")
@pytest.mark.parametrize("seed", range(24))
def test_a_file_keeps_the_network(seed, tmp_path):
    network, inputs = random_graph(seed, 32, [("cuba",), NEURONS, ("sigma-delta",)][seed % 3], plain=seed % 6 in (0, 2))
    Model(network).save(tmp_path / "a.net")
    kept, given = (Fast().run(n, *inputs, probes=every_layer(network)) for n in (sim.load(tmp_path / "a.net"), network))
    assert all(map(np.array_equal, [*kept.outputs, *kept.probes.values()], [*given.outputs, *given.probes.values()]))
    with h5py.File(tmp_path / "a.net") as handle:
        assert ("layer" in handle) == (why_not_plain(network) is None)


@pytest.mark.parametrize(
    ("network", "text"),
    [
        (dense_chain(np.full((2, 2), -64)), "netx would change the least, -64"),
        (dense_chain(np.zeros((2, 2))), "all its weights are 0"),
        (
            with_projections(dense_chain(np.eye(2), np.eye(2)), Projection("input", "2", Dense(np.eye(2)))),
            "builds chains",
        ),
        (with_projections(dense_chain(np.eye(2), bias=99), Projection("1", "1", Dense(np.eye(2)), 1)), "biases alone"),
    ],
)
def test_what_stock_netx_would_run_differently_is_not_written_as_netx(network, text, tmp_path):
    Model(network).save(tmp_path / "a.net")
    with h5py.File(tmp_path / "a.net") as handle:
        assert text in why_not_plain(network) and "layer" not in handle


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("3/weight", np.full((4, 4), 300), "layer 2.*weight of 300.*-256 to 254"),
        ("3/weight", np.full((4, 4), 0.5), "not whole"),
        ("3/weight", np.full((4, 5), 2), "takes 5 inputs"),
        ("3/weight_rec", np.full((4, 4), 2), "recurrent weights, and the type dense"),
        ("3/type", [b"mystery"], "cannot run the type 'mystery'"),
        ("3/neuron/type", [b"ADRF_PHASE"], "no type of neuron 'ADRF_PHASE'"),
        ("3/neuron/type", [b"SDNN"], "cannot read those of the layer before"),
        ("3/neuron/iDecay", 5000, "current decay of 5000"),
        ("3/neuron/biasExp", 3, "what its field biasExp does"),
        ("3/neuron/weight_exp", 1, "WgtScaleBatchNorm"),
        ("3/neuron/wgtExp", -2, "wgtExp of -2"),
        ("1/padding", [0, 128], "padding of 128"),
        ("1/shape", [2, 1, 3], "declares the shape"),
        ("0/shape", [1, 2**20, 2**20], "at most"),
        ("2", None, "missing"),
    ],
)
def test_what_cannot_be_honoured_is_refused(path, name, value, text):
    with pytest.raises(ValueError, match=text):
        edited(path, {name: value})


@pytest.mark.parametrize(
    ("changes", "equal"),
    [
        ({"3/neuron/wgtExp": 2}, {"3/neuron/wgtExp": 0, "3/weight": np.full((4, 4), 120)}),
        ({"3/neuron/wgtExp": -1}, {"3/neuron/wgtExp": 0, "3/weight": np.full((4, 4), 15)}),
        ({"1/delay": [2, 5]}, {"1/delay": None, "3/delay": np.tile([2, 2, 5, 5], (4, 1))}),
        ({"1/weight": np.full((2, 1, 1, 3), 400)}, {"1/weight": np.full((2, 1, 1, 3), 100), "1/neuron/wgtExp": 2}),
        (
            {"3/type": [b"recurrent"], "3/recWeight": 20 * np.eye(4)},
            {"3/type": [b"dense_rec"], "3/recWeight": None, "3/weight_rec": 20 * np.eye(4)},
        ),
    ],
)
def test_a_field_that_changes_the_result_is_honoured(path, changes, equal):
    before, after = sim.run(sim.load(path), GIVEN), sim.run(edited(path, changes), GIVEN)
    assert not np.array_equal(before, after) and np.array_equal(after, sim.run(edited(path, equal), GIVEN))


def test_ref_delay_is_the_least_gap_between_spikes(path):
    fired = sim.run(edited(path, {"3/neuron/refDelay": 5, "3/weight": np.full((4, 4), 200)}), GIVEN)[:, 0]
    assert np.diff(np.flatnonzero(fired)).min() == 5


def test_read_outs(path):
    spikes = sim.run(sim.load(path), GIVEN)
    averaged = edited(path, {"4/type": [b"average"], "4/shape": [2, 1, 1]})
    assert np.array_equal(sim.run(averaged, GIVEN), spikes.reshape(-1, 2, 2).mean(2))
    hidden = sim.run(sim.load(path, layers=2), GIVEN).reshape(-1, 4)
    affine = sim.run(edited(path, {"4": None, "3/neuron": None}), GIVEN)
    assert np.array_equal(affine[:, 0], np.cumsum(hidden.sum(1)) * 30 / 64)


def test_values_that_stock_netx_clamps_are_clamped_with_a_warning(path):
    with pytest.warns(NetxWarning, match="layer 2: delays of up to 70 are clamped to 62"):
        assert edited(path, {"3/delay": np.full(4, 70)}).longest_delay == 62
    with pytest.warns(NetxWarning, match="clipped to -256 to 254"):
        assert (
            edited(path, {"3/delay": None, "3/weight": 400 * np.eye(4) - 2}).projections[1].synapse.weight.max() == 254
        )


def test_a_huge_declared_array_is_refused_before_it_is_read(path):
    with h5py.File(path, "r+") as handle:
        del handle["layer/3/weight"]
        handle.create_dataset("layer/3/weight", (2**20, 2**20), "i2", chunks=(4, 4))
    with pytest.raises(ValueError, match="the limit is 134,217,728"):
        sim.load(path)


def test_foreign_cut_and_newer_files_are_refused(path):
    whole = path.read_bytes()
    with h5py.File(path, "r+") as handle:
        handle["spikeflag"].attrs["format_version"] = 4
    with pytest.raises(ValueError, match="upgrade spikeflag"):
        sim.load(path)
    path.write_bytes(whole[:3000])
    with pytest.raises(ValueError, match="cut short"):
        sim.load(path)
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 611968\n")
    with pytest.raises(ValueError, match=r"Git LFS pointer.*git lfs pull"):
        sim.load(path)
    with h5py.File(path, "w") as handle:
        handle["other"] = 1
    with pytest.raises(ValueError, match="no netx model"):
        sim.load(path)
    with pytest.raises(FileNotFoundError, match="did you mean 'default'"):
        sim.load("defualt")
