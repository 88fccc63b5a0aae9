"""From a chain of SLAYER blocks to the integer network that gives the same spikes, or the reason why none does.

SLAYER delays spikes after a neuron (`delay_shift`, axonal delays); Loihi delays them at a Dense synapse. A layer
without a bias stays at rest until its input arrives, so a delay can move across it. Delays are thus carried along the
chain until a Dense layer takes them up, and what all outputs share in the end is the network's `shift`.
"""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from sim.network import MAX_DELAY, SCALE, Conv, Dense, Input, Layer, Network, Shape, naming
from train.slayer import slayer

_BLOCKS = slayer.block.cuba
_TIES_DIFFER = 4096  # from this threshold on, float32 drops the 0.01 that SLAYER adds to break ties as Loihi does
_REMEDIES = {
    "Affine": "it never spikes; end in a Dense block, and read out its spikes",
    "Average": "average the output spikes outside the network",
}


class Quantised(NamedTuple):
    network: Network
    blocks: list[Any]  # the block behind each layer
    lateness: list[NDArray[np.int64]]  # for each channel, the steps by which that block's output trails the layer's


def is_block(module: torch.nn.Module) -> bool:
    return any(kind.__module__ == slayer.block.base.__name__ for kind in type(module).__mro__)


def _array(tensor: torch.Tensor) -> NDArray[np.float64]:
    return tensor.detach().cpu().double().numpy()


def _weights(synapse: Any, neuron: Any) -> NDArray[np.float64]:
    """(output, input, height, width) in file units, as the forward pass uses them."""
    weight = synapse.weight
    if synapse.weight_norm_enabled:
        weight = torch._weight_norm(synapse.weight_v, synapse.weight_g, 0)
    return _array(synapse.pre_hook_fx(weight) if synapse.pre_hook_fx else weight)[..., 0] * neuron.w_scale


def _neurons(neuron: Any) -> dict[str, Any]:
    if neuron.graded_spike:
        raise ValueError("it has graded spikes, which netx ignores; train with graded_spike=False")
    if neuron.v_th_mant >= _TIES_DIFFER:
        raise ValueError(
            f"its threshold is {neuron.threshold:g}, and from {_TIES_DIFFER / neuron.w_scale:g} on SLAYER and Loihi "
            "break ties differently; train with a lower one"
        )
    fields = {
        "threshold": neuron.v_th_mant,
        "current_decay": neuron.cx_current_decay,
        "voltage_decay": neuron.cx_voltage_decay,
    }
    if neuron.norm is None:
        return fields
    if hasattr(neuron.norm, "weight_exp") or not torch.is_tensor(getattr(neuron.norm, "bias", None)):
        raise ValueError(
            f"netx can add a bias and nothing more, so it cannot run {type(neuron.norm).__name__}; "
            "train with MeanOnlyBatchNorm"
        )
    return fields | {"bias": _array(neuron.norm.bias)}


def _input(block: Any) -> Input:
    if block.neuron.w_scale != SCALE:
        raise ValueError(f"an Input block needs the scale {SCALE}, not {block.neuron.w_scale}; train with that")
    weight = SCALE if block.weight is None else _array(block.pre_hook_fx(block.weight)) * SCALE
    offset = 0 if block.bias is None else _array(block.pre_hook_fx(block.bias)) * SCALE
    return Input(weight=weight, offset=offset, **_neurons(block.neuron))  # type: ignore[arg-type]


def _pool(block: Any, shape: Shape) -> Conv:
    """SLAYER pads each axis's end by its remainder, then pools all channels as one tall image."""
    synapse = block.synapse
    kernel = _weights(synapse, block.neuron)[0, 0]
    stride, padding, dilation = (list(values[:2]) for values in (synapse.stride, synapse.padding, synapse.dilation))
    extra = [size % taps for size, taps in zip(shape[1:], kernel.shape, strict=True)]
    height, taps = shape[1] + extra[0], kernel.shape[0]
    if shape[0] > 1 and (padding[0] or height % stride[0] or dilation[0] * (taps - 1) >= stride[0]):
        raise ValueError(
            f"SLAYER's Pool would mix neighbouring channels, as a window of {taps} rows, stride {stride[0]} and "
            f"padding {padding[0]} does not tile {shape[1]} rows; use a stride equal to the kernel, on a multiple of it"
        )
    for axis in 0, 1:  # padding at both ends, with zero taps in front, equals padding at the far end alone
        spare = -(-extra[axis] // dilation[axis])
        kernel = np.pad(kernel, [(spare * (axis == 0), 0), (spare * (axis == 1), 0)])
        padding[axis] += spare * dilation[axis]
    weight = np.broadcast_to(kernel, (shape[0], 1, *kernel.shape))
    return Conv.of(weight, shape[0], stride=stride, padding=padding, dilation=dilation, **_neurons(block.neuron))


def _layer(block: Any, shape: Shape) -> Layer:
    if isinstance(block, _BLOCKS.Input):
        return _input(block)
    if isinstance(block, _BLOCKS.Pool):
        return _pool(block, shape)
    if isinstance(block, _BLOCKS.Recurrent):
        if block.bias is not None or block.neuron.norm is not None:
            raise ValueError("a Recurrent block keeps its bias or norm in its current, and Loihi does not; remove it")
        weight, feedback = (
            _weights(s, block.neuron)[..., 0, 0] for s in (block.input_synapse, block.recurrent_synapse)
        )
        return Dense(weight=weight, feedback=feedback, **_neurons(block.neuron))  # type: ignore[arg-type]
    if not isinstance(block, _BLOCKS.Dense | _BLOCKS.Conv):
        kind = type(block)
        remedy = _REMEDIES.get(kind.__name__, "use slayer.block.cuba's Input, Dense, Conv, Pool, Flatten or Recurrent")
        raise ValueError(f"netx cannot run {kind.__module__.rpartition('.')[2]}.{kind.__name__} exactly; {remedy}")
    synapse, weight = block.synapse, _weights(block.synapse, block.neuron)
    if isinstance(block, _BLOCKS.Dense):
        weight = weight if block.mask is None else weight * _array(block.mask)[..., 0]
        if len(shape) == 1 or shape[1:] == weight.shape[2:]:
            return Dense(weight=weight.reshape(len(weight), -1), **_neurons(block.neuron))  # type: ignore[arg-type]
    geometry = {name: getattr(synapse, name)[:2] for name in ("stride", "padding", "dilation")}
    return Conv.of(weight, synapse.groups, **geometry, **_neurons(block.neuron))


def _take_up(layer: Layer, late: NDArray[np.int64], shape: Shape) -> tuple[Layer, int]:
    """Give `layer` what it must take of its inputs' lateness; return it, and the lateness that passes through."""
    passing = 0 if layer.bias.any() else int(late.min())
    if (late == passing).all():
        return layer, passing
    if layer.kind != "dense":
        cause = "its bias would start early" if np.ptp(late) == 0 else "they differ from channel to channel"
        raise ValueError(
            f"its inputs are up to {late.max()} steps late and {cause}, but only a Dense layer can delay its inputs; "
            "train the blocks before it with delay_shift=False and delay=False"
        )
    columns = np.repeat(np.broadcast_to(late, shape[0]), math.prod(shape[1:])) - passing
    return dataclasses.replace(layer, delay=np.broadcast_to(columns, layer.weight.shape)), passing  # type: ignore[call-arg]


def quantise(blocks: Iterable[Any], input_shape: Shape) -> Quantised:
    """`blocks` are in the order of the forward pass, and are left as they are."""
    layers: list[Layer] = []
    sources, lateness = [], []
    shape, late = input_shape, np.zeros(1, np.int64)
    for block in blocks:
        if isinstance(block, _BLOCKS.Flatten):
            late, shape = np.repeat(np.broadcast_to(late, shape[0]), math.prod(shape[1:])), (math.prod(shape),)
            continue
        if isinstance(block, _BLOCKS.Input) and block.neuron is None:
            late = late + block.delay_shift
            continue
        with naming(len(layers) + 1):
            layer, passing = _take_up(_layer(block, shape), late, shape)
            late = np.array([passing + block.delay_shift])
            if block.delay is not None and not isinstance(block, _BLOCKS.Input):
                axonal = _array(block.delay.delay).clip(0, block.delay.max_delay).astype(np.int64)
                if isinstance(layer, Dense) and layer.feedback is None and not layer.bias.any():
                    total = np.broadcast_to(axonal[:, None], layer.weight.shape) + (
                        0 if layer.delay is None else layer.delay
                    )
                    if total.max() <= MAX_DELAY:
                        layer, axonal = dataclasses.replace(layer, delay=total), np.zeros(1, np.int64)
                late = late + axonal
            shape = layer.output_shape(shape)
        layers.append(layer)
        sources.append(block)
        lateness.append(late)
    if np.ptp(late):
        raise ValueError(
            f"layer {len(layers)}: it delays its outputs by {late.min()} to {late.max()} steps, which Loihi can do "
            "only on a Dense layer without a bias; train it with delay=False"
        )
    return Quantised(Network(input_shape, tuple(layers), int(late[0])), sources, lateness)
