"""netx HDF5 files: the integer network as stock `lava.lib.dl.netx.hdf5.Network` loads it.

Reading refuses whatever netx would drop, clip or ignore in silence.
"""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from sim.network import (
    MAX_DELAY,
    MAX_LAYERS,
    MAX_NEURONS,
    SCALE,
    Conv,
    Dense,
    Input,
    Layer,
    Network,
    Shape,
    integers,
    naming,
)
from spikeflag_base.names import locate

FORMAT_VERSION = 1
GROUP = "spikeflag"  # our one addition to the file, which netx does not read
BUNDLED = Path(__file__).with_name("models")
MAX_VALUES = 2**27  # in one array of a file
_REMEDIES = {
    "pool": "export its checkpoint with export.to_netx, which writes the equal convolution",
    "average": "leave it out with sim.load(path, layers=N), and average the spikes yourself",
}


def _text(group: h5py.Group, name: str, text: str) -> None:
    group.create_dataset(name, (1,), "S10", [text.encode()])


def write(handle: h5py.File, network: Network) -> None:
    def add(kind: str, shape: Shape) -> h5py.Group:
        group = handle.create_group(f"layer/{len(handle.require_group('layer'))}")
        _text(group, "type", kind)
        group["shape"] = shape
        return group

    handle.create_group(GROUP).attrs.update(format_version=FORMAT_VERSION, shift=network.shift)
    if network.takes_spikes:
        add("input", network.input_shape)
    for layer, source, shape in zip(network.layers, network.shapes, network.shapes[1:], strict=False):
        if isinstance(layer, Dense) and len(source) == 3:
            add("flatten", (math.prod(source), 1, 1))
        group = add("dense_rec" if layer.kind == "recurrent" else layer.kind, shape)
        fields: dict[str, Any] = {"weight": layer.weight.astype(np.int16)}
        if layer.bias.any():
            fields["bias"] = np.broadcast_to(layer.bias, layer.features)
        if isinstance(layer, Input):
            fields["bias"] = layer.offset.ravel()[0]
        if isinstance(layer, Dense):
            fields |= {"weight_rec": layer.feedback, "delay": layer.delay}
        if isinstance(layer, Conv):
            fields |= {name: getattr(layer, name) for name in ("stride", "padding", "dilation", "groups")}
        _text(group, "neuron/type", "CUBA")
        fields |= {
            "neuron/iDecay": layer.current_decay.squeeze(),
            "neuron/vDecay": layer.voltage_decay.squeeze(),
            "neuron/vThMant": layer.threshold,
            "neuron/refDelay": 1,
            "neuron/gradedSpike": False,
        }
        for name, value in fields.items():
            if value is not None:
                group.create_dataset(name, data=value, compression="gzip" if np.size(value) > 256 else None)


def read_value(group: h5py.Group, name: str, default: Any = None) -> Any:
    """An array or a text; `default` stands in for one that may be absent."""
    item = group.get(name)
    if item is None and default is not None:
        return default
    if not isinstance(item, h5py.Dataset) or not item.size:
        raise ValueError(f"it has no {name}; only CUBA LIF layers with real weights can run")
    if item.size > MAX_VALUES or item.nbytes > 8 * MAX_VALUES:
        raise ValueError(f"its {name} declares {item.size:,} values; the limit is {MAX_VALUES:,}")
    if h5py.check_string_dtype(item.dtype):
        return str(np.ravel(item.asstr("utf-8", "replace")[()])[0])
    return item[()]


def _shape(group: h5py.Group) -> Shape:
    sizes = tuple(integers("size", read_value(group, "shape"), (1, MAX_NEURONS), "export it again").ravel().tolist())
    return (1, *sizes) if len(sizes) == 2 else sizes


def _neurons(group: h5py.Group) -> dict[str, Any]:
    if "neuron" not in group:
        raise ValueError("it has no neurons (an Affine block), so it never spikes; end in a spiking layer")
    if (kind := str(read_value(group, "neuron/type"))) not in ("CUBA", "LOIHI"):
        raise ValueError(f"its neurons are of the type {kind}; only CUBA LIF neurons can run")
    if np.any(read_value(group, "neuron/gradedSpike", False)) or "neuron/messageBits" in group:
        raise ValueError("it has graded spikes, which netx ignores; train with graded_spike=False")
    if "neuron/weight_exp" in group:
        raise ValueError("it uses WgtScaleBatchNorm, whose scale netx ignores; train with MeanOnlyBatchNorm")
    names = {"threshold": "vThMant", "current_decay": "iDecay", "voltage_decay": "vDecay"}
    return {ours: read_value(group, f"neuron/{theirs}") for ours, theirs in names.items()}


def _dense(group: h5py.Group, recurrent: bool) -> Dense:
    neurons, outputs = _neurons(group), math.prod(_shape(group))
    weight, feedback, delay = np.asarray(read_value(group, "weight")), None, None
    if weight.ndim == 1 and weight.size % outputs == 0:
        weight = weight.reshape(outputs, -1)
    if recurrent:
        feedback = read_value(group, "weight_rec")
    if "delay" in group and weight.ndim == 2:
        delay = np.asarray(read_value(group, "delay"))
        if delay.shape == weight.shape[:1]:  # netx tries the outputs first, which is also what SLAYER means
            delay = delay[:, None]
        if delay.shape in ((), weight.shape[1:], (len(weight), 1)):
            delay = np.broadcast_to(delay, weight.shape)
    return Dense(weight=weight, feedback=feedback, delay=delay, bias=read_value(group, "bias", 0), **neurons)


def _conv(group: h5py.Group) -> Conv:
    if "delay" in group and np.any(read_value(group, "delay")):
        raise ValueError("netx ignores delays on a Conv layer; train it with delay=False")
    weight = np.asarray(read_value(group, "weight"))
    geometry = {name: read_value(group, name) for name in ("stride", "padding", "dilation", "groups")}
    weight = weight[..., 0] if weight.shape[4:] == (1,) else weight
    return Conv(weight=weight, bias=read_value(group, "bias", 0), **geometry, **_neurons(group))


def _input_shape(first: Layer, shape: Shape) -> Shape:
    """The least input that gives the first layer its shape, for a file that declares none."""
    if not isinstance(first, Conv):
        return first.weight.shape[1:]
    if len(shape) != 3 or first.stride != (1, 1):
        raise ValueError("the file does not say how large its input is; give sim.load(path, input_shape=(C, H, W))")
    axes = zip(shape[1:], first.weight.shape[2:], first.padding, first.dilation, strict=True)
    return (first.weight.shape[1] * first.groups, *(size - 2 * pad + gap * (taps - 1) for size, taps, pad, gap in axes))


def read(handle: h5py.File, count: int | None = None, input_shape: Shape | None = None) -> Network:
    """The network in a file, or in its first `count` entries."""
    entries = handle.get("layer")
    if not isinstance(entries, h5py.Group):
        raise ValueError("it is HDF5, but has no 'layer' group, so it is no netx model; make one with export.to_netx")
    if len(entries) > 2 * MAX_LAYERS + 1:
        raise ValueError(f"it has {len(entries):,} layers; the limit is {MAX_LAYERS}")
    layers: list[Layer] = []
    declared: list[Shape] = []
    flat = False
    for index in range(len(entries))[:count]:
        with naming(f"{len(layers) + 1} (layer/{index} in the file)"):
            if not isinstance(group := entries.get(str(index)), h5py.Group):
                raise ValueError("it is missing; export the network again")
            kind = str(read_value(group, "type"))
            if kind == "input" and index == 0:
                input_shape = _shape(group)
                if "neuron" in group:
                    weight, offset = read_value(group, "weight", SCALE), read_value(group, "bias", 0)
                    layers.append(Input(weight=weight, offset=offset, **_neurons(group)))
                    declared.append(input_shape)
            elif kind in ("dense", "dense_rec", "conv"):
                if kind != "conv" and not flat and declared and len(declared[-1]) == 3:
                    raise ValueError("netx needs a flatten layer between an image and a dense layer; add one")
                layers.append(_conv(group) if kind == "conv" else _dense(group, kind == "dense_rec"))
                declared.append(_shape(group) if kind == "conv" else (math.prod(_shape(group)),))
                input_shape = input_shape or _input_shape(layers[0], declared[0])
            elif kind != "flatten":
                remedy = _REMEDIES.get(kind, "only input, dense, dense_rec, conv and flatten layers can run")
                raise ValueError(f"netx cannot run the type {kind!r}; {remedy}")
            flat = kind == "flatten"
    shift = handle[GROUP].attrs.get("shift") if GROUP in handle and count is None else 0
    shift = integers("shift", shift, (0, MAX_LAYERS * (MAX_DELAY + 1)), "export it again").ravel()[0]
    network = Network(input_shape or (1,), tuple(layers), int(shift))
    for number, (said, found) in enumerate(zip(declared, network.shapes[1:], strict=True), 1):
        if said != found:
            raise ValueError(
                f"layer {number}: it declares the shape {said}, and its weights give {found}; export again"
            )
    return network


@contextlib.contextmanager
def opened(source: str | Path) -> Iterator[h5py.File]:
    """Open a model by its path or bundled name. Whatever is wrong with it becomes a ValueError that names it."""
    path = locate(source, BUNDLED, ".net", "model")
    if not h5py.is_hdf5(path):
        raise ValueError(
            f"{source} is no netx HDF5 model; if it is a checkpoint, run: python -m export.to_netx {source}"
        )
    try:
        with h5py.File(path, "r") as handle:
            version = str(handle[GROUP].attrs.get("format_version") if GROUP in handle else FORMAT_VERSION)
            if version != str(FORMAT_VERSION):
                raise ValueError(
                    f"it has the format version {version}, and we read {FORMAT_VERSION}; upgrade spikeflag"
                )
            yield handle
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None
    except (OSError, KeyError, RuntimeError, TypeError) as error:  # what h5py raises for damaged contents
        raise ValueError(f"{source} is cut short or damaged ({error}); copy or export it again") from None
