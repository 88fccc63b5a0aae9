"""A whole detector as one differentiable function of its weights and biases."""

import numpy as np
import torch

from sim.units import SCALE, UNITY
from spikeflag_base.arrays import Array, Floats
from spikeflag_base.lanes import LANES, aligned_zeros
from train.fused import Pass
from train.network import SpikingNetwork
from train.slayer import Context, Gradient
from train.synapses import weight_of
from train.thinned import kernels
from train.thinned.tables import Plan

_STATE = SCALE * SCALE  # state units in one of SLAYER's


class Thinned:
    """An error of `thinning` times the output's mean error, or more, always goes back."""

    def __init__(self, network: SpikingNetwork, thinning: float) -> None:
        self._network, self.thinning = network, thinning
        self.plan = plan = Plan(list(network.recipes.values()), network.input_shape[0])
        self.columns = np.concatenate([plan.first[name] + np.arange(plan.features[name]) for name in network.sources])
        layers = [network.layer(name) for name in network.sources]
        self.sizes = np.array([layer.settings.shape[1] for layer in layers])
        decay, _, _, threshold = torch.cat([layer.settings[:4] for layer in layers], 1).numpy()
        _, width, height = np.repeat([layer.surrogate for layer in layers], self.sizes, 0).T.astype(np.float32)
        settings = UNITY - decay, threshold * SCALE, 1 / (width * _STATE), height, 0 * height
        self.neurons = kernels.Neurons(*map(self.spread, settings))

    def spread(self, values: Array) -> Array:
        """A value for each feature of each layer, in their places in a line."""
        line = np.zeros(self.plan.pitch, values.dtype)
        line[self.columns] = values
        return line

    def __call__(self, words: torch.Tensor) -> Pass:
        """`words` are (time, crop, frequency, word). In place of a layer's spikes, it gives the share that fired."""
        blocks = [self._network.block(name) for name in self._network.sources]
        weights = torch.cat([torch.zeros(1), *(weight_of(block.synapse).flatten() for block in blocks)])
        norms = zip((block.neuron.norm for block in blocks), self.sizes, strict=True)
        biases = torch.cat([torch.zeros(size) if norm is None else norm.bias for norm, size in norms])
        margin, shares = _Whole.apply(self, words.numpy(), weights, biases)
        return Pass(list(shares), margin)


def _line(plan: Plan, width: int, dtype: type) -> Array:
    return aligned_zeros(1, (width + 2 * plan.reach) * plan.pitch, dtype)[0]


class _Whole(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Context, net: Thinned, words: Array, weights: torch.Tensor, biases: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        plan, (steps, crops, width, count), values = net.plan, words.shape, weights.detach().numpy()
        fired = np.zeros((crops, steps, width, plan.halves // 4), words.dtype)
        fired[..., :count] = words.swapaxes(0, 1)
        fired = fired.reshape(crops * steps, width, -1).view(np.int16)
        level = net.neurons.level - net.spread(biases.detach().numpy().astype(np.int32) * SCALE)
        neurons, margins = net.neurons._replace(level=level), torch.empty(len(fired), width * plan.pitch).numpy()
        margins, counts = margins.view(np.int32), np.zeros(len(plan.features), np.uint64)
        found = np.empty((width * max(plan.features.values()), 3), np.uint64)
        table = plan.forward.filled((values * _STATE).astype(np.int32))
        lines = _line(plan, width, np.int32), _line(plan, width, np.int32)
        kernels.forward(fired, steps, table, neurons, *lines, margins, found, counts)
        ctx.kept = net, values, fired, steps, neurons, margins, found
        last = margins.reshape(crops, steps, -1, width, LANES)[:, :, -1, :, : net.sizes[-1]].swapaxes(0, 1)
        shares = counts[1:] / (net.sizes * fired[..., 0].size)
        return torch.from_numpy(last * np.float32(1 / _STATE)).float(), torch.from_numpy(shares).float()

    @staticmethod
    def backward(ctx: Context, of_margin: torch.Tensor, of_shares: torch.Tensor) -> tuple[Gradient, ...]:
        net, values, fired, steps, neurons, margins, found = ctx.kept
        plan, width = net.plan, fired.shape[1]
        cost: Floats = np.repeat(of_shares.numpy() / (net.sizes * fired[..., 0].size), net.sizes).astype(np.float32)
        of_output = of_margin.transpose(0, 1).flatten(0, 1).contiguous()
        least = net.thinning * of_output.abs().mean().item()
        table, of_biases = plan.forward.filled(np.zeros(1, np.float32)), np.zeros(plan.pitch, np.float32)
        kernels.backward(
            fired, steps, table, plan.backward.filled(values), neurons._replace(cost=net.spread(cost)), margins,
            of_output.numpy(), least, torch.rand(kernels.DRAWS + LANES).numpy() * least,
            *(_line(plan, width, np.float32) for _ in range(3)), found, of_biases,
        )  # fmt: skip
        of_weights = np.empty(plan.size, np.float32)
        of_weights[plan.forward.numbers] = table.weights
        return None, None, torch.from_numpy(of_weights), torch.from_numpy(of_biases[net.columns] / SCALE)
