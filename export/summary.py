"""What export says about a model: the values that will really run, and how to run them with stock netx."""

from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table

from sim.bounds import bounds
from sim.lava_timing import lags, netx_arguments
from sim.network import SCALE, STATE_LIMIT, UNITY, Dense, Input, Network


def _span(values: Any, unit: int = 1) -> list[float]:
    return [float(np.min(values)) / unit, float(np.max(values)) / unit]


def summarise(network: Network, rates: list[float]) -> dict[str, Any]:
    """Thresholds, decays and biases are in SLAYER's units; weights are in the file's."""
    layers = []
    for layer, shape, rate in zip(network.layers, network.shapes[1:], rates, strict=True):
        reach = bounds(layer)
        layers.append({
            "type": layer.kind,
            "shape": list(shape),
            "threshold": layer.threshold / SCALE,
            "current_decay": _span(layer.current_decay, UNITY),
            "voltage_decay": _span(layer.voltage_decay, UNITY),
            "weights": _span(layer.weight if isinstance(layer, Input) else layer.fan_in()),
            "longest_delay": int(layer.delay.max()) if isinstance(layer, Dense) and layer.delay is not None else 0,
            "firing_rate": rate,
            "current_may_wrap": reach.current >= STATE_LIMIT,
            "voltage_may_saturate": reach.voltage >= STATE_LIMIT - 1,
        })  # fmt: skip
    first, feed = network.layers[0], "spikes to net.inp"
    if isinstance(first, Input):
        feed = (
            f"{first.weight} * x + {first.offset.ravel()[0]} as int32 to net.in_layer.neuron.a_in (x in steps of 1/32)"
        )
    run = {"arguments": netx_arguments(network), "select_tag": "fixed_pt", "feed": feed}
    return {
        "input_shape": list(network.input_shape),
        "layers": layers,
        "netx": run | {"lag": lags(network)[-1] - network.shift},
    }


def show(summary: dict[str, Any], console: Console) -> None:
    def span(pair: list[float]) -> str:
        return "..".join(dict.fromkeys(f"{value:.4g}" for value in pair))

    table = Table(
        "layer", "shape", "threshold", "current decay", "voltage decay", "weights", "delay", "firing", box=None
    )
    for number, layer in enumerate(summary["layers"], 1):
        spans = (span(layer[key]) for key in ("current_decay", "voltage_decay", "weights"))
        name, shape = f"{number} {layer['type']}", "x".join(map(str, layer["shape"]))
        table.add_row(
            name, shape, f"{layer['threshold']:.4g}", *spans, str(layer["longest_delay"]), f"{layer['firing_rate']:.2%}"
        )
    console.print(table)
    for number, layer in enumerate(summary["layers"], 1):
        if layer["current_may_wrap"] or layer["voltage_may_saturate"]:
            what = "wrap its current" if layer["current_may_wrap"] else "saturate its voltage"
            console.print(f"Layer {number}: sustained input could {what} at 24 bits. A run warns if that happens.")
    netx = summary["netx"]
    arguments = ", ".join(f"{name}={value}" for name, value in netx["arguments"].items())
    console.print(f"Wrote {summary['model']}; equal spikes on: {', '.join(summary['proven_on'])}. With stock netx:")
    console.print(f"  net = netx.hdf5.Network({summary['model']!r}, {arguments})")
    console.print(f"  Run with Loihi2SimCfg(select_tag='fixed_pt'), and send {netx['feed']}.")
    console.print(f"  Lava's axes are (W, H, C), and its output trails SLAYER's by {netx['lag']} steps.")
