"""The fast simulator beside Lava's. Both take and give arrays, may use every core, and are timed by the wall clock."""

import functools
import itertools
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence

import numpy as np

import sim
from benchmarks.common import data_folder, main, seconds, table
from observations.scenes import scene
from runtime.lava.backend import LavaBackend
from sim.cpu.simulator import Fast
from sim.direct import Passage
from sim.model import load_model
from sim.network import Network, Population, Projection
from sim.neurons import Cuba, Spikes
from sim.synapses import Conv, Dense
from sim.units import Shape
from spikeflag_base.arrays import Array

Spec = tuple[Shape, dict[str, object]]  # a layer's weights' shape, and its convolution's geometry or its delays' shape
Case = tuple[str, str, Network, Array]
_STEPS, _LAVA_SECONDS = 2048, 1.0


def _dense(*sizes: int) -> tuple[Shape, list[Spec]]:
    return sizes[:1], [((b, a), {}) for a, b in itertools.pairwise(sizes)]


RANDOM: dict[str, tuple[Shape, list[Spec]]] = {
    "dense 32-256-256-32": _dense(32, 256, 256, 32),
    "dense 700-500-300-20": _dense(700, 500, 300, 20),
    "dense 1500-1000-100": _dense(1500, 1000, 100),
    "dense 1300-900-120": _dense(1300, 900, 120),
    "dense 2048-2048": _dense(2048, 2048),
    "delayed 100-200-200-10": ((100,), [(s, {"delay": (s[0], 1)}) for s, _ in _dense(100, 200, 200, 10)[1]]),
    "delayed 300-90-40": ((300,), [(s, {"delay": (1, s[1])}) for s, _ in _dense(300, 90, 40)[1]]),
    "conv 8-16-8-1 on 512": ((8, 1, 512), [((*s, 1, 5), {"padding": (0, 2)}) for s, _ in _dense(8, 16, 8, 1)[1]]),
    "conv 2-16-32-dense on 34 x 34": (
        (2, 34, 34),
        [((16, 2, 5, 5), {"stride": 2}), ((32, 16, 3, 3), {"stride": 2}), ((10, 1568), {})],
    ),
    "conv 3-24-6 on 20 x 28": ((3, 20, 28), [((*s, 3, 3), {"padding": 1}) for s, _ in _dense(3, 24, 6)[1]]),
}


def firing(shape: Shape, specs: Sequence[Spec], spikes: Array) -> Network:
    """Random weights, with thresholds at which about a tenth of each layer fires."""
    rng, populations, projections, last = np.random.default_rng(0), {"input": Population(shape, Spikes())}, [], "input"
    for name, (sizes, options) in zip("123", specs, strict=False):
        weight = 2 * rng.integers(-20, 23, sizes)
        synapse = Conv(weight, **options) if len(sizes) == 4 else Dense(weight)
        delay = rng.integers(0, 32, options["delay"]) if "delay" in options else 0
        projections.append(Projection(last, name, synapse, delay))
        shape, last = synapse.output_shape(shape), name
        for k in range(6, 29):
            populations[name] = Population(shape, Cuba(threshold=int(1.5**k), current_decay=1500, voltage_decay=700))
            if sim.run(network := Network(populations, projections, ["input"], [name]), spikes[:48]).mean() < 0.12:
                break
    return network


def _step_seconds(push: Callable[[Array], object], values: Array, repeats: int) -> float:
    return seconds(functools.partial(push, values), repeats, time.perf_counter) / len(values)


def _beside_lava(title: str, cases: Iterator[Case]) -> None:
    """Start-up is left out on both sides."""
    warnings.simplefilter("ignore")
    rows, ratios = [], []
    with LavaBackend() as lava:
        for name, given, network, values in cases:
            run = lava.start(network)
            run.push(values[:12])
            steps = max(int(_LAVA_SECONDS / _step_seconds(run.push, values[12:16], 1)), 4)
            theirs = _step_seconds(run.push, values[16 : 16 + steps], 2)
            ours = _step_seconds(functools.partial(sim.run, network), values, 5)
            rows.append([name, given, f"{1 / ours:,.0f}", f"{1 / theirs:,.1f}", f"{theirs / ours:,.0f}"])
            ratios.append(theirs / ours)
    table(title, ["network", "input", "sim.run", "Lava", "ratio"], rows)
    print(f"\nThe least ratio is {min(ratios):,.0f}, and the median {statistics.median(ratios):,.0f}.")


def _random() -> Iterator[Case]:
    model = load_model("default")
    passage = Passage(model.coding, model.network, Fast(), 512)
    spikes = np.asarray(passage.encode(scene("mixed", "test", 7, 1, 1024, 512)[0], True))
    yield "the default model", "a simulated scene", passage.network, spikes
    for (name, (shape, specs)), density in zip(RANDOM.items(), itertools.cycle((0.05, 0.2))):
        spikes = np.random.default_rng(1).random((_STEPS, *shape), np.float32) < density
        yield name, f"{density:.0%} firing", firing(shape, specs, spikes), spikes


def _public() -> Iterator[Case]:
    for path in sorted((data_folder() / "networks").glob("*.net")):
        network, rng = sim.load(path), np.random.default_rng(0)
        steps = min(_STEPS, 2**23 // int(np.prod(network.input_shape)))
        values = rng.random((steps, *network.input_shape), np.float32)
        if network.takes_spikes:
            yield path.stem, "10% firing", network, values < 0.1
        else:
            yield path.stem, "a new random image every 16 steps", network, np.repeat(values[::16], 16, 0)


def random() -> None:
    _beside_lava("Steps a second, on random networks", _random())


def public() -> None:
    _beside_lava("Steps a second, on public networks", _public())


if __name__ == "__main__":
    main(random, public)
