"""Ratios to AOFlagger and SLAYER, each measured in this one process on one core."""

import dataclasses
import functools
import os
from collections.abc import Callable

import numpy as np
import torch

import spikeflag
from benchmarks import peers
from benchmarks.common import main, seconds, table
from coding.patches import PatchCodec, Patches
from coding.schemes import SCHEMES
from hardware_profiles import load_profile
from observations.scenes import scene
from sim.cost.estimate import estimate
from sim.cpu.layout import Layout, Packed, layout_of
from sim.cpu.simulator import Fast, Simulator
from sim.direct import Passage
from sim.model import load_model
from sim.network import chain
from sim.synapses import Dense
from spikeflag_base.arrays import Array
from train import fused
from train.network import SpikingNetwork
from train.recipe import LayerRecipe


def flagging() -> None:
    rows = []
    for kind, count, times, channels in ("hera", 8, 512, 512), ("mixed", 12, 384, 700), ("mixed", 120, 100, 100):
        data = np.nan_to_num([scene(kind, "test", 7, k, times, channels)[0] for k in range(count)], nan=1)
        ours = [seconds(functools.partial(spikeflag.flag, data, model, threads=1)) for model in ("default", "frugal")]
        theirs = seconds(lambda data=data: [peers.flag(image) for image in data], 3)
        rates = (f"{data.size / taken / 1e6:.1f}" for taken in (*ours, theirs))
        ratios = (f"{theirs / taken:.1f}" for taken in ours)
        rows.append([f"{count} {kind} scenes of {times} x {channels}", *rates, *ratios])
    header = ["data", "default", "frugal", "AOFlagger as shipped", "ratio, default", "ratio, frugal"]
    table("Million visibilities a CPU second", header, rows)


def live() -> None:
    """One `Flagger` for many streams, a row at a time, against one call on the whole array."""
    rows = []
    for streams, channels in (2000, 16), (200, 256):
        data = np.random.default_rng(0).rayleigh(size=(128, streams, 1, channels)).astype(np.float32)
        whole, flagger = np.ascontiguousarray(data[:, :, 0].swapaxes(0, 1)), spikeflag.Flagger(channels)
        pushed = seconds(lambda data=data, flagger=flagger: [*map(flagger.push, data), flagger.flush()], 2)
        at_once = seconds(functools.partial(spikeflag.flag, whole, threads=1), 2)
        rows.append(
            [f"{streams} streams of {channels} channels", f"{1e6 * pushed / 128 / streams:.1f}", pushed / at_once]
        )
    table("Live streams", ["data", "microseconds for a row of one stream", "over the whole array's time"], rows)


def training() -> None:
    layers = [
        LayerRecipe(kind="dense", features=n, weight_scale=3, current_decay=0.5, voltage_decay=0.2)
        for n in (256, 256, 32)
    ]
    network, spikes = SpikingNetwork(layers, (32,)), torch.rand(8, 32, 128) < 0.2
    optimiser, ours = torch.optim.Adam(network.parameters(), 0), spikes.permute(2, 0, 1).contiguous()

    def step(forward: Callable[[], torch.Tensor]) -> None:
        optimiser.zero_grad()
        forward().mean().backward()
        optimiser.step()

    passes = lambda: fused.forward(network, ours).spikes[-1], lambda: network(spikes.float())
    fast, stock = (seconds(functools.partial(step, forward), 10) for forward in passes)
    row = ["32-256-256-32, batch 8, 128 steps", f"{1e3 * fast:.1f}", f"{1e3 * stock:.1f}", f"{stock / fast:.1f}"]
    table("Milliseconds for a training step", ["network", "fused", "stock SLAYER", "ratio"], [row])


def overheads() -> None:
    image, rows, paper = scene("hera", "test", 7, 0, 512, 512)[0], [], load_model("paper-latency")
    for name in SCHEMES:
        coding = Patches.model_validate(
            paper.coding.model_dump() | {"scheme": name, "exposure": 1 if name == "delta" else 4}
        )  # type: ignore[union-attr]
        codec, sizes = coding.codec(512), [*coding.input_shape, 256, 256, 256, 256, 32 * coding.spikes.outputs]
        spikes = codec.push(image, True)
        weights = [projection.synapse.weight for projection in paper.network.projections]
        weights[0], weights[-1] = np.tile(weights[0], sizes[0] // 32), np.tile(weights[-1], (sizes[-1] // 32, 1))
        neuron = dataclasses.replace(paper.network.neuron("1"), bias=0)  # its zeros fit one width only
        network = chain((sizes[0],), [(Dense(weight), neuron) for weight in weights])
        run, layout = Simulator(network, reset_every=codec.window), layout_of(network.input_shape)
        words, out, fresh = Packed(layout.pack(spikes), layout.shape), run.run(spikes), coding.codec(512)

        def both_ends(codec: PatchCodec = fresh, layout: Layout = layout, out: Array = out) -> None:
            layout.pack(codec.push(image, True))
            codec.decode(out)

        ratio = seconds(both_ends) / seconds(functools.partial(run.advance, words))
        rows.append([f"{name}: encoding and decoding over the network", f"{ratio:.2f}"])
    model, profile = load_model("default"), load_profile("kapoho-point")
    passage = Passage(model.coding, model.network, Fast(), 512)
    words, network = passage.encode(np.tile(image, (8, 1)), True), passage.network
    counted = seconds(lambda: estimate(network, profile, [[words]])) / seconds(
        lambda: Simulator(network).advance(words)
    )
    table(
        "Ratios of times",
        ["", "ratio"],
        [*rows, ["a counted and costed run of the default over a plain one", f"{counted:.2f}"]],
    )


if __name__ == "__main__":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    main(flagging, live, training, overheads)
