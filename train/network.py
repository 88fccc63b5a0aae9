"""A recipe's network, made of stock SLAYER blocks."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from sim.network import BIASES, SCALE, UNITY, WEIGHTS, Conv, Dense, Network, Shape, naming
from sim.netx import MAX_VALUES
from spikeflag_base.settings import parse
from train.recipe import LayerRecipe
from train.slayer import slayer


class Bias(torch.nn.Module):
    """A learnt bias for each channel. Stock blocks have none, so it takes the place of the neuron's `norm`."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.value = torch.nn.Parameter(torch.zeros(features))

    @property
    def bias(self) -> torch.Tensor:
        """In file units, which is where SLAYER's own export looks for it."""
        return slayer.utils.quantize(self.value * SCALE).clamp(*BIASES)

    def forward(self, current: torch.Tensor) -> torch.Tensor:
        return current + (self.bias / SCALE).reshape(-1, *[1] * (current.ndim - 2))


def _block(layer: LayerRecipe, shape: Shape) -> tuple[Any, Shape]:
    neuron = {
        "threshold": layer.threshold,
        "current_decay": layer.current_decay,
        "voltage_decay": layer.voltage_decay,
        "tau_grad": layer.surrogate_width / slayer.neuron.cuba.TAU_RHO_MULT,
        "scale_grad": layer.threshold / slayer.neuron.cuba.SCALE_RHO_MULT,
        "norm": functools.partial(Bias, layer.features) if layer.bias and layer.kind != "recurrent" else None,
    }
    inputs = math.prod(shape) if layer.kind != "conv" else shape[0] * math.prod(layer.kernel)
    if inputs * layer.features > MAX_VALUES:
        raise ValueError(f"it has {inputs * layer.features:,} weights, and the limit is {MAX_VALUES:,}; narrow it")
    options = {"weight_scale": layer.weight_scale, "delay_shift": False}
    if layer.kind != "conv":
        kind = slayer.block.cuba.Dense if layer.kind == "dense" else slayer.block.cuba.Recurrent
        return kind(neuron, math.prod(shape), layer.features, **options), (layer.features,)
    if len(shape) != 3:
        raise ValueError("a conv layer needs an image, and its input is flat; put conv layers first")
    if shape[0] % layer.groups or layer.features % layer.groups:
        raise ValueError(f"its {shape[0]} inputs and {layer.features} features must divide into its groups")
    geometry = layer.kernel, layer.stride, layer.margins, layer.dilation
    axes = zip(shape[1:], *geometry, strict=True)
    sizes = [(size + 2 * pad - gap * (taps - 1) - 1) // step + 1 for size, taps, step, pad, gap in axes]
    if min(sizes) < 1:
        raise ValueError(f"its kernel of {layer.kernel} does not fit its input of {shape}; pad it")
    block = slayer.block.cuba.Conv(neuron, shape[0], layer.features, *geometry, layer.groups, **options)
    return block, (layer.features, *sizes)


def layers_of(network: Network) -> list[LayerRecipe]:
    """The recipes of blocks that can `adopt` an integer network."""
    recipes = []
    for number, layer in enumerate(network.layers, 1):
        shared = len(layer.current_decay) == len(layer.voltage_decay) == 1
        shared &= layer.kind != "recurrent" or not layer.bias.any()
        if not isinstance(layer, Conv | Dense) or getattr(layer, "delay", None) is not None or not shared:
            raise ValueError(
                f"layer {number} has inputs, delays, biases or decays that no recipe describes; train it in SLAYER"
            )
        fields = {"kind": layer.kind, "features": layer.features, "threshold": layer.threshold / SCALE}
        fields |= {name: getattr(layer, name)[0] / UNITY for name in ("current_decay", "voltage_decay")}
        if isinstance(layer, Conv):
            fields |= {name: getattr(layer, name) for name in ("stride", "padding", "dilation", "groups")}
            fields["kernel"] = layer.weight.shape[2:]
        recipes.append(parse(LayerRecipe, fields, f"layer {number}"))
    return recipes


class SpikingNetwork(torch.nn.Module):
    """`forward` is SLAYER's own, on (batch, *input, time). `train.fused` runs the same blocks faster."""

    def __init__(self, layers: Sequence[LayerRecipe], input_shape: Shape) -> None:
        super().__init__()
        self.input_shape, self.blocks = input_shape, torch.nn.ModuleList()
        self.dropouts, shape = [layer.dropout for layer in layers], input_shape
        for number, layer in enumerate(layers, 1):
            if layer.kind != "conv" and len(shape) == 3:
                self.blocks.append(slayer.block.cuba.Flatten())
            with naming(number):
                block, shape = _block(layer, shape)
            self.blocks.append(block)

    def forward(self, spikes: torch.Tensor) -> torch.Tensor:
        for block in self.blocks:
            spikes = block(spikes)
        return spikes

    @torch.no_grad()
    def adopt(self, network: Network) -> None:
        """Take on an integer network's weights and biases."""
        blocks: list[Any] = [block for block in self.blocks if not isinstance(block, slayer.block.cuba.Flatten)]
        for block, layer in zip(blocks, network.layers, strict=True):
            if isinstance(layer, Dense) and layer.feedback is not None:
                pairs = [(block.input_synapse.weight, layer.weight), (block.recurrent_synapse.weight, layer.feedback)]
            else:
                bias = np.broadcast_to(layer.bias, layer.features)
                pairs = [(block.synapse.weight, layer.weight), (block.neuron.norm.value, bias)]
            for parameter, values in pairs:
                parameter.copy_(torch.from_numpy(values / SCALE).reshape(parameter.shape))

    @torch.no_grad()
    def clamp(self) -> None:
        """Keep weights where the quantiser passes gradients on."""
        for name, parameter in self.named_parameters():
            if name.endswith("weight"):
                parameter.clamp_(WEIGHTS[0] / SCALE, WEIGHTS[1] / SCALE)
