"""Non-spiking networks from the same recipes: baselines, and the sources of converted networks."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from sim.network import Shape, naming
from train.recipe import LayerRecipe


class _Leak(nn.Module):
    """A neuron's decaying current, along the height of a (batch, channel, time, frequency) image."""

    def __init__(self, keep: float) -> None:
        super().__init__()
        self.keep = keep

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        span = 1
        while span < x.shape[2] and self.keep**span > 1e-3:  # each round doubles the past that is summed
            x = x + self.keep**span * nn.functional.pad(x, (0, 0, span, -span))
            span *= 2
        return x


class _Lstm(nn.Module):
    """Along a sample's last axis. The last of a stack gives its final step alone."""

    def __init__(self, inputs: int, features: int, final: bool) -> None:
        super().__init__()
        self.lstm, self.final = nn.LSTM(inputs, features, batch_first=True), final

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        out: torch.Tensor = self.lstm(x.flatten(1, -2).transpose(1, 2))[0]
        return out[:, -1] if self.final else out.transpose(1, 2)


def _modules(layer: LayerRecipe, shape: Shape, following: LayerRecipe | None) -> list[nn.Module]:
    modules: list[nn.Module]
    if layer.kind == "lstm":
        final = following is None or following.kind != "lstm"
        return [_Lstm(math.prod(shape[:-1]), layer.features, final), nn.Dropout(layer.dropout)]
    if layer.kind == "dense":
        modules = [nn.Flatten(), nn.Linear(math.prod(shape), layer.features, layer.bias)]
    else:
        geometry = layer.kernel, layer.stride, layer.margins, layer.dilation, layer.groups
        modules = [nn.Conv2d(shape[0], layer.features, *geometry, layer.bias)]
        modules += [_Leak(1 - layer.current_decay)] * (layer.current_decay < 1)
    if layer.batch_norm:
        modules.append((nn.BatchNorm1d if layer.kind == "dense" else nn.BatchNorm2d)(layer.features))
    if following:
        modules += [nn.ReLU(), *[nn.AvgPool2d(layer.pool)] * (layer.pool != (1, 1)), nn.Dropout(layer.dropout)]
    return modules


class AnalogNetwork(nn.Module):
    """(batch, *input) values, times `gain`, to logits."""

    def __init__(self, layers: Sequence[LayerRecipe], input_shape: Shape, gain: float = 1.0) -> None:
        super().__init__()
        self.input_shape, self.gain, self.chain = input_shape, gain, nn.Sequential()
        shape = input_shape
        for number, (layer, following) in enumerate(zip(layers, [*layers[1:], None], strict=True), 1):
            with naming(number):
                try:
                    part = nn.Sequential(*_modules(layer, shape, following))
                    shape = tuple(part.eval()(torch.zeros(1, *shape)).shape[1:])
                except (RuntimeError, IndexError) as error:
                    raise ValueError(f"it does not fit its input of {shape} ({error}); change its sizes") from None
            self.chain.extend(part)
        self.output_shape = shape
        self.train()

    def forward(self, x: torch.Tensor) -> Any:
        return self.chain(x.float() * self.gain)

    @torch.no_grad()
    def predict(self, x: Any) -> Any:
        """From an array to an array, with dropout off."""
        was_training, device = self.training, next(self.parameters()).device
        logits = self.eval()(torch.tensor(x).to(device))
        self.train(was_training)
        return logits.cpu().numpy()
