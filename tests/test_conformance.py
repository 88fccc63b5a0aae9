"""Every backend gives the reference's spikes, for every neuron and topology. A new backend joins `BACKENDS`."""

import dataclasses
import itertools

import numpy as np
import pytest

from export.verify import runnable_part
from runtime.backends import open_backend
from sim.backend import Probe, Result, every_layer
from sim.network import Network, Output, Population, Projection, chain
from sim.neurons import Cuba, Integrator, Spikes
from sim.reference import Reference
from sim.synapses import Conv, Dense
from tests.networks import NEURONS, dense_chain, lif, random_graph, with_projections

BACKENDS = {"fast": 6, "lava": 1, "cuda": 1}  # with the number of seeds that each gets for one of Lava's

pytestmark = pytest.mark.filterwarnings("ignore::sim.cpu.simulator.StateOverflowWarning")


@pytest.fixture(params=BACKENDS)
def backend(request):
    if request.param == "cuda":
        request.getfixturevalue("card")
    return request.getfixturevalue("lava") if request.param == "lava" else open_backend(request.param)


def seeds(backend, count, first=0):
    return range(first, first + count * BACKENDS[backend.name])


def assert_equal(found, wanted):
    for probe, spikes in found.probes.items():
        assert spikes.dtype == wanted.probes[probe].dtype and np.array_equal(spikes, wanted.probes[probe]), probe
    for ours, theirs in zip(found.outputs, wanted.outputs, strict=True):
        assert np.array_equal(ours, theirs)


def assert_conforms(backend, network, inputs, probes=None, reset_every=None):
    """As far as the backend can run it; it gets the reference's spikes in place of the layers that it refuses."""
    part, refused = runnable_part(network, backend)
    if refused:
        spikes = Reference().run(network, *inputs, probes=every_layer(network), reset_every=reset_every).probes
        network, inputs, probes = part, [*inputs, *(spikes[Probe(name)] for name in refused)], None
    if network:
        probes = probes or every_layer(network)
        runs = (each.run(network, *inputs, probes=probes, reset_every=reset_every) for each in (backend, Reference()))
        assert_equal(*runs)


@pytest.mark.parametrize("plain", [True, False], ids=["chains", "graphs"])
def test_random_topologies_with_and_without_resets(backend, plain):
    for seed in seeds(backend, 4):
        network, inputs = random_graph(seed, 32, plain=plain, least_loop=seed % 4 + 1)
        assert_conforms(backend, network, inputs, reset_every=[None, 16][seed % 2])


@pytest.mark.parametrize("neuron", NEURONS[1:])
def test_each_neuron_model(backend, neuron):
    for seed in seeds(backend, 1, 100):
        mixed = (neuron,) if neuron == "sigma-delta" and seed % 2 == 0 else (neuron, neuron, "cuba")
        assert_conforms(backend, *random_graph(seed, 32, mixed), reset_every=[20, None][seed % 2])


def test_currents_and_voltages(backend):
    for seed in seeds(backend, 2, 200):
        network, inputs = random_graph(seed, 24, ("cuba",) if backend.name == "lava" else NEURONS)
        assert_conforms(
            backend, network, inputs, every_layer(network, "spikes", "current", "voltage"), 10 * (seed % 2) or None
        )


def test_a_batch_pushed_in_pieces_equals_each_stream_run_whole(backend):
    for seed in seeds(backend, 1, 300):
        network, inputs = random_graph(seed, 60, ("cuba",) if backend.name == "lava" else NEURONS)
        while backend.check(network):
            network, inputs = random_graph(seed := seed + 1, 60)
        probes, streams = every_layer(network), [values.reshape(2, 30, *values.shape[1:]) for values in inputs]
        run, cuts = backend.start(network, 2, probes), [0, *sorted(np.random.default_rng(seed).integers(0, 30, 3)), 30]
        pieces = [run.push(*(values[:, a:b] for values in streams)) for a, b in itertools.pairwise(cuts)]
        assert_equal(
            Result.joined([*pieces, run.finish()], 1), Reference().run_samples(network, *streams, probes=probes)
        )


def test_a_batch_of_convolutions_along_frequency(backend):
    rng = np.random.default_rng(0)
    along = [Conv(2 * rng.integers(-20, 30, (4, n, 1, 3)), padding=(0, 1)) for n in (3, 4)]
    network = chain((3, 1, 9), [(synapse, lif(60, 2000, bias=[0, 1, 2, 3])) for synapse in along])
    streams, run = rng.random((40, 6, 3, 1, 9)) < 0.3, backend.start(network, 40)
    found = Result.joined([run.push(streams), run.finish()], 1)
    assert found.output.any()
    assert_equal(found, Reference().run_samples(network, streams))


@pytest.mark.parametrize("sizes", [(128, 64, 32, 16), (100, 16, 60, 32), (16, 64, 64)])
def test_inputs_that_come_again_to_convolutions_of_one_tap(sizes):
    """The fast backend remembers them. Some are frequent, and there are more than it has room for."""
    rng, layers = np.random.default_rng(sizes), []
    for before, after in itertools.pairwise(sizes):
        synapse = Conv(2 * rng.integers(-20, 21, (after, before, 1, 1)))
        layers.append((synapse, lif(30, bias=rng.integers(-20, 40, after))))
    patterns = rng.random((20_000, sizes[0])) < rng.random((20_000, 1)) * 0.15
    streams = patterns[(20_000 * rng.random((2, 100, 1, 150)) ** 6).astype(int)].transpose(0, 1, 4, 2, 3)
    network = chain(streams.shape[2:], layers)
    run = open_backend("fast").start(network, 2)
    found = Result.joined([run.push(streams[:, :30]), run.push(streams[:, 30:])], 1)
    assert 0.05 < found.output.mean() < 0.95
    assert_equal(found, Reference().run_samples(network, streams))


@pytest.fixture
def echoing():
    """It keeps firing after its input stops, and its output comes late."""
    network = dense_chain(np.full((3, 3), 30), voltage_decay=100, current_decay=900)
    network = with_projections(network, Projection("1", "1", Dense(80 * np.eye(3)), 1))
    return Network(network.populations, network.projections, ["input"], [Output("1", 2)])


def test_loud_silent_loud_windows_each_equal_their_run_alone(backend, echoing):
    windows = np.array([np.full((8, 3), loud) for loud in (True, False, True)])
    alone = np.array([Reference().run(echoing, window).output for window in windows])
    assert alone[0].any() and not alone[1].any()
    assert np.array_equal(backend.run_samples(echoing, windows).output, alone)
    run, pieces = backend.start(echoing), []
    for window in windows:
        pieces.append(run.push(window))
        run.reset()
    assert np.array_equal(Result.joined([*pieces, run.finish()], 0).output, np.concatenate(alone))


def test_one_stream_of_a_batch_returns_to_rest(backend, echoing):
    run = backend.start(echoing, 2)
    run.push(np.ones((2, 8, 3), bool))
    if backend.name == "lava":
        with pytest.raises(ValueError, match="all of a batch"):
            run.reset([1])
        return
    run.reset([1])
    assert run.push(np.zeros((2, 8, 3), bool)).output.any((1, 2)).tolist() == [True, False]


@pytest.mark.parametrize("change", [{"matrix": [[64, 4]]}, {"threshold": 63}])
def test_one_changed_weight_or_threshold_shows(backend, change):
    """The first input puts the voltage exactly on the threshold, which does not fire."""
    spikes, changed = np.array([[1, 0], [1, 1]] * 4, bool), {"matrix": [[64, 0]]} | change
    assert not backend.run(dense_chain([[64, 0]]), spikes).output.any()
    assert backend.run(dense_chain(changed.pop("matrix"), **changed), spikes).output.any()


def test_kernels_are_not_transposed(backend):
    kernel = np.zeros((1, 1, 2, 3), int)
    kernel[0, 0, 0, 2] = 100
    network = chain((1, 5, 7), [(Conv(kernel), lif()), (Dense(100 * np.eye(20)), lif())])
    one_hot = np.eye(35, dtype=bool).reshape(35, 1, 5, 7)
    assert np.array_equal(backend.run(network, one_hot).output, one_hot[:, 0, :4, 2:].reshape(35, 20))


def test_a_wrapped_current_fires(backend):
    network, spikes = dense_chain(np.full((1, 40), -250), current_decay=0), np.ones((30, 40), bool)
    assert Reference().run(network, spikes).output.any()
    assert_conforms(backend, network, [spikes])


def test_what_stock_netx_would_get_wrong(backend):
    """Inhibition of minus a power of two, a bias that fires early into a long delay, and a layer that idles."""
    populations = {"input": Population((2,), Spikes()), "eager": Population((2,), lif(voltage_decay=0, bias=40))}
    populations |= {
        "late": Population((2,), lif(20)),
        "sum": Population((1,), Integrator(current_decay=0, voltage_decay=4096)),
    }
    projections = [
        Projection("input", "eager", Dense([[-64, 0], [0, -256]])),
        Projection("eager", "late", Dense([[31, 0], [0, 253]]), [[1, 70]]),
        Projection("late", "sum", Dense([[2, 4]], exponent=3)),
        Projection("input", "sum", Dense([[0, 0]])),
    ]
    network = Network(populations, projections, ["input"], ["sum"])
    assert not backend.check(network)
    assert_conforms(backend, network, [np.random.default_rng(0).random((90, 2)) < 0.1])


def test_a_backend_names_what_it_cannot_run(lava):
    network = dense_chain(np.eye(2) * 100, np.eye(2) * 100)
    looped = with_projections(network, Projection("2", "1", Dense(np.eye(2)), 1))
    with pytest.raises(ValueError, match="lava backend cannot run layer 2: each synapse takes a step"):
        lava.start(looped)
    neuron = network.neuron("1")
    assert isinstance(neuron, Cuba)
    (refusal,) = lava.check(network.with_neuron("1", dataclasses.replace(neuron, refractory=2)))
    assert refusal.layer == "1" and "refractory" in refusal.reason
