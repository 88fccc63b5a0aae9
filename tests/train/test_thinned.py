"""The detectors' own training pass against the general one."""

import numpy as np
import pytest
import torch

from coding.wires import wires_of
from train import fused
from train.network import SpikingNetwork
from train.recipe import LayerRecipe, load_recipe
from train.thinned.network import Thinned


def case(seed):
    rng, layers = np.random.default_rng(seed), []
    torch.manual_seed(seed)
    for number, features in enumerate([*rng.choice([5, 16, 40, 70], rng.integers(1, 4)), rng.integers(1, 3)]):
        inputs = [name for name in ["input", *map(str, range(1, number))] if rng.random() < 0.4]
        layers.append(
            LayerRecipe(
                kind="conv", features=int(features), kernel=int(rng.choice([1, 3, 5])), weight_scale=5,
                dilation=int(rng.integers(1, 4)), inputs=[*inputs, str(number)] if number else [],
                current_decay=[1, 0.3][: min(rng.integers(1, 3), features)], bias=bool(rng.random() < 0.8),
            )
        )  # fmt: skip
    wires = 64 * int(rng.integers(1, 3))
    network, shape = SpikingNetwork(layers, (wires, 1, 9)), (6, 3, int(rng.choice([1, 7, 33])))
    for name, parameter in network.named_parameters():
        if name.endswith("value"):
            parameter.data.normal_(0, 0.5)
    words = np.packbits(rng.random((*shape, wires)) < 0.06, -1, bitorder="little").view(np.int64)
    return network, words, torch.randn(*shape, layers[-1].features) ** 3


def gradient(network, result, pull):
    loss = (result.margin.reshape(pull.shape) * pull).mean() + sum(0.3 * spikes.mean() for spikes in result.spikes[:-1])
    return torch.cat(
        [g.flatten() for g in torch.autograd.grad(loss, [p for p in network.parameters() if p.requires_grad])]
    )


def general(network, words):
    return fused.forward(network, torch.from_numpy(wires_of(words.reshape(6, 3, 1, -1), network.input_shape[0])))


@pytest.mark.parametrize("seed", range(20))
def test_with_no_thinning_it_equals_the_general_pass(seed):
    network, words, pull = case(seed)
    found, wanted = Thinned(network, 0)(torch.from_numpy(words)), general(network, words)
    assert torch.equal(found.margin, wanted.margin[:, :, 0])
    torch.testing.assert_close(found.spikes, [spikes.mean() for spikes in wanted.spikes])
    found, wanted = gradient(network, found, pull), gradient(network, wanted, pull)
    assert (found - wanted).norm() < 1e-3 * wanted.norm()


def test_thinned_gradients_are_right_on_average():
    network, words, pull = case(2)
    wanted, thinned = gradient(network, general(network, words), pull), Thinned(network, 5)
    found = torch.stack([gradient(network, thinned(torch.from_numpy(words)), pull) for _ in range(200)])
    assert 0 < (found.mean(0) - wanted).norm() < 0.12 * (found - wanted).norm(dim=1).mean()


def test_only_spiking_detectors_are_thinned():
    default = load_recipe("default")
    leaky = [layer.model_dump() | {"voltage_decay": 0.5} for layer in default.layers]
    assert default.thins and not default.changed(spiking=False).thins and not default.changed(layers=leaky).thins
    assert not load_recipe("paper-latency").changed(training={"thinning": 1}).thins
