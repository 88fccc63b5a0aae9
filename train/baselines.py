"""A non-spiking network with its coding: how it takes data, and how it comes back from a checkpoint."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from coding.bands import Bands
from coding.classes import Classes
from coding.conditioning.axes import UNKNOWN, Axes
from coding.kinds import Coding
from coding.patches import Patches
from coding.wires import wires_of
from sim.units import Shape
from spikeflag_base.arrays import Array
from train import checkpoint
from train.analog import AnalogNetwork
from train.recipe import LayerRecipe

_AT_ONCE = 256  # samples


@dataclass(frozen=True)
class Baseline:
    network: AnalogNetwork
    coding: Coding
    threshold: float = 0.0  # on a flagger's scores; chosen on validation data

    @classmethod
    def new(cls, layers: list[LayerRecipe], coding: Coding) -> "Baseline":
        takes: Shape
        gives: Shape
        if isinstance(coding, Classes):
            takes, gives, gain = coding.image_shape, (coding.classes,), (4 if coding.signed else 1) / coding.full_scale
        elif isinstance(coding, Patches):
            takes, gives, gain = (coding.channels,), (coding.channels,), 1
        else:
            takes, gives, gain = coding.input_shape, (1, *coding.input_shape[1:]), 1
        network = AnalogNetwork(layers, takes, gain)
        if network.output_shape != gives:
            raise ValueError(f"the last layer gives the shape {network.output_shape}, not {gives}; change its features")
        return cls(network, coding)

    @classmethod
    def load(cls, path: Path, trust: bool) -> "Baseline":
        recipe = checkpoint.fitted_recipe(contents := checkpoint.load(path, trust), path)
        if recipe is None or recipe.spiking:
            raise ValueError(f"{path} is no non-spiking network of ours; first run: python -m export.to_netx {path}")
        network = cls.new(recipe.layers, recipe.coding).network
        network.load_state_dict(contents["state_dict"])
        return cls(network, recipe.coding, contents["record"].get("validation", {}).get("threshold", 0.0))

    def scores(self, data: Array, axes: Axes = UNKNOWN) -> Array:
        """Logits, for samples or for an image of amplitudes. An image's are rounded, to keep their curve small."""
        coding, predict = self.coding, self.network.predict
        if isinstance(coding, Classes):
            samples = coding.checked(data)
            return np.concatenate([predict(samples[k : k + _AT_ONCE]) for k in range(0, len(samples), _AT_ONCE)])
        channels = data.shape[1]
        if isinstance(coding, Bands):
            logits = predict(
                wires_of(coding.codec(channels, None, axes).push(data, True), coding.wires).transpose(2, 0, 1)[None]
            )[0, 0]
        else:
            assert isinstance(coding, Patches)
            x = np.pad(coding.intensities(data), [(0, 0), (0, -channels % coding.channels)], "symmetric")
            logits = predict(x.reshape(-1, coding.channels)).reshape(x.shape)[:, :channels]
        return np.asarray(np.round(logits * 256) / 256)
