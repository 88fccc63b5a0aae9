"""Recipes: all that decides a trained network, in one TOML file. What could not be deployed is refused here."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, model_validator

from coding.bands import Bands
from observations.scenes import KINDS
from sim.network import MAX_GEOMETRY, MAX_LAYERS, SCALE
from spikeflag_base.names import choose, locate
from spikeflag_base.settings import Settings, parse, read_toml

BUNDLED = Path(__file__).with_name("recipes")
Count = Annotated[int, Field(ge=1, strict=True)]
Geometry = Annotated[int, Field(ge=1, le=MAX_GEOMETRY)]


class LayerRecipe(Settings):
    """One SLAYER CUBA LIF block, in SLAYER's units. A convolution is padded to keep its input's size."""

    kind: Literal["conv", "dense", "recurrent"]
    features: int = Field(ge=1, le=2**14)
    kernel: Geometry | tuple[Geometry, Geometry] = 1  # along frequency, or (height, width)
    stride: Geometry = 1
    dilation: Geometry = 1
    threshold: float = Field(1.0, ge=1 / SCALE, lt=64)  # from 64 on, SLAYER and Loihi break ties differently
    current_decay: float = Field(1.0, gt=0, le=1)
    voltage_decay: float = Field(1.0, ge=0, le=1)
    bias: bool = True
    weight_scale: float = Field(1.0, gt=0)
    surrogate_width: float = Field(0.5, gt=0)  # of the spike's stand-in gradient, in thresholds

    @property
    def taps(self) -> tuple[int, int]:
        return (1, self.kernel) if isinstance(self.kernel, int) else self.kernel

    @model_validator(mode="after")
    def _check(self) -> "LayerRecipe":
        if self.kind != "conv" and (self.kernel, self.stride, self.dilation) != (1, 1, 1):
            raise ValueError(f"a {self.kind} layer has no kernel, stride or dilation; remove them")
        return self


class Data(Settings):
    """Simulated scenes, by kind and number. Each batch is cut from them at random."""

    scenes: dict[str, Count] = Field(min_length=1)
    sizes: list[tuple[Count, Count]] = Field([(256, 256)], min_length=1)  # (times, channels), taken in turn
    crop: tuple[Count, Count] = (32, 128)

    @model_validator(mode="after")
    def _check(self) -> "Data":
        for kind in self.scenes:
            choose(kind, KINDS.keys() - {"held-out"}, "kind of training scene")
        return self


class Training(Settings):
    steps: Count = 1000
    batch: Count = 16
    learning_rate: float = Field(0.01, gt=0)
    seed: int = Field(0, ge=0)
    false_alarm_weight: float = Field(1.0, gt=0)  # what a false alarm costs, in misses
    spike_cost: float = Field(0.0, ge=0)  # added to the loss, times the share of hidden neurons that fire


class Recipe(Settings):
    coding: Bands = Bands()
    data: Data
    layers: list[LayerRecipe] = Field(min_length=1, max_length=MAX_LAYERS)
    training: Training = Training()

    def with_training(self, **changes: object) -> "Recipe":
        """The recipe with other training settings; None keeps a setting."""
        changes = {name: value for name, value in changes.items() if value is not None}
        return self.model_copy(update={"training": self.training.model_copy(update=changes)})


def load_recipe(source: str | Path) -> Recipe:
    """A recipe by its path or bundled name."""
    return parse(Recipe, read_toml(locate(source, BUNDLED, ".toml", "recipe")), source)
