"""Spikes that Intel recorded, reproduced exactly."""

import itertools

import numpy as np

import sim
from sim.network import Dense, Network
from sim.reference import Reference


def test_dense(intel):
    weight, given, wanted = (np.load(intel / f"gts/dense/{name}.npy") for name in ("weight", "in", "out"))
    network = Network((200,), (Dense(weight=weight, threshold=6, current_decay=4096, voltage_decay=415),))
    assert wanted.any() and np.array_equal(sim.run(network, given.T)[:-1], wanted.T[1:])


def test_ntidigits_with_its_delays(intel):
    given, wanted = (np.load(intel / f"gts/ntidigits/{name}.npy").T for name in ("input", "output"))
    out = sim.run(sim.load(intel / "gts/ntidigits/ntidigits.net", layers=5), given)
    assert wanted.any() and np.array_equal(out[:-4], wanted[4:])


def test_tinynet(intel):
    network = sim.load(intel / "tiny.net")
    given, wanted = (np.moveaxis(np.load(intel / f"gts/tinynet/{name}.npy")[0], -1, 0) for name in ("input", "output"))
    out = sim.run(Network(network.input_shape, network.layers[1:]), given[1:])
    assert wanted[1:].any() and np.array_equal(out, wanted[1:])


def test_pilotnet_spikes_currents_and_voltages(intel):
    folder = intel / "gts/pilotnet_lif"
    network, names = (
        sim.load(folder / "network.net"),
        ["input", *(f"conv-{k}" for k in range(5)), "fc-0", "fc-1", "fc-2"],
    )
    for k, (before, name) in enumerate(itertools.pairwise(names), 1):
        given, spikes, u, v = (np.load(folder / f"{part}.npy").T for part in (before, name, f"{name}-u", f"{name}-v"))
        alone = Network(network.shapes[k], (network.layers[k],))
        steps, inputs = slice(k, k + 16), given[k - 1 : k + 15]
        trace = Reference(alone).trace(inputs)[0]
        assert spikes[steps].any() and np.array_equal(sim.run(alone, inputs), spikes[steps])
        assert np.array_equal(trace.current, u[steps])
        assert np.array_equal(np.where(trace.spikes, 128, trace.voltage), v[steps])
