"""A recipe's network, made of stock SLAYER blocks."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from sim.network import BIASES, SCALE, WEIGHTS, Shape, naming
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
        "norm": functools.partial(Bias, layer.features) if layer.bias else None,
    }
    options = {"weight_scale": layer.weight_scale, "delay_shift": False}
    if layer.kind != "conv":
        kind = slayer.block.cuba.Dense if layer.kind == "dense" else slayer.block.cuba.Recurrent
        return kind(neuron, math.prod(shape), layer.features, **options), (layer.features,)
    if len(shape) != 3:
        raise ValueError("a conv layer needs an image, and its input is flat; put conv layers first")
    padding = [layer.dilation * (taps - 1) // 2 for taps in layer.taps]
    axes = zip(shape[1:], layer.taps, padding, strict=True)
    sizes = [(size + 2 * pad - layer.dilation * (taps - 1) - 1) // layer.stride + 1 for size, taps, pad in axes]
    geometry = layer.taps, layer.stride, padding, layer.dilation
    return slayer.block.cuba.Conv(neuron, shape[0], layer.features, *geometry, **options), (layer.features, *sizes)


class SpikingNetwork(torch.nn.Module):
    """`forward` is SLAYER's own, on (batch, *input, time). `train.fused` runs the same blocks faster."""

    def __init__(self, layers: Sequence[LayerRecipe], input_shape: Shape) -> None:
        super().__init__()
        self.input_shape, self.blocks = input_shape, torch.nn.ModuleList()
        shape = input_shape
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
    def clamp(self) -> None:
        """Keep weights where the quantiser passes gradients on."""
        for name, parameter in self.named_parameters():
            if name.endswith("weight"):
                parameter.clamp_(WEIGHTS[0] / SCALE, WEIGHTS[1] / SCALE)
