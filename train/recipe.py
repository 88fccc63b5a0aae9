"""Recipes: all that decides a trained network, in one TOML file. What could not be deployed is refused here."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import tomli_w
from pydantic import Field, ValidationInfo, field_serializer, field_validator, model_validator

from coding.bands import Bands
from coding.kinds import Coding
from observations.scenes import KINDS
from sim.units import MAX_DELAY, MAX_FEATURES, MAX_GEOMETRY, MAX_LAYERS, SCALE, Shape, naming
from spikeflag_base import outputs
from spikeflag_base.names import choose, locate
from spikeflag_base.settings import Settings, parse, read_toml

BUNDLED = Path(__file__).with_name("recipes")
RECIPE = outputs.toml("a recipe")
Count = Annotated[int, Field(ge=1, le=10**9, strict=True)]
Geometry = Annotated[int, Field(ge=1, le=MAX_GEOMETRY)]
Share = Annotated[float, Field(gt=0, le=1)]
Margin = Annotated[int, Field(ge=0, le=MAX_GEOMETRY)]
Decay = Annotated[float, Field(ge=0, le=1)]
INPUT = "input"  # what layers call the network's input
_CONV_ONLY = ("kernel", "stride", "dilation", "padding", "groups", "pool")
_NOT_SPIKING = ("pool", "batch_norm")
_SPIKING_ONLY = ("neuron", "refractory", "delay", "learn_delay")
_LISTS = ("current_decay", "voltage_decay", "period", "delay")  # several values are dealt to equal runs of the features
_LEAKS, _FIRES = ("current_decay", "voltage_decay"), ("threshold", "surrogate_width", "delay", "learn_delay")
_SETTINGS_OF = {
    "cuba": (*_LEAKS, *_FIRES, "refractory"),
    "adaptive": (*_LEAKS, *_FIRES, "threshold_step", "threshold_decay", "refractory_decay"),
    "resonator": (*_FIRES, "period", "damping", "izhikevich"),
    "sigma-delta": ("delta_threshold", "delay", "learn_delay"),
    "integrator": _LEAKS,
    "sigma": (),
}
_NEURONS_OF = {"input": ("cuba", "adaptive", "sigma-delta"), "recurrent": ("cuba", "adaptive")}  # as SLAYER has them


class LayerRecipe(Settings):
    """One SLAYER block, in SLAYER's units; or one ReLU layer. Pairs are (height, width)."""

    kind: Literal["conv", "convT", "dense", "recurrent", "input", "lstm"]
    features: int = Field(0, ge=0, le=MAX_FEATURES)  # an input layer has those of the input
    neuron: Literal["cuba", "adaptive", "resonator", "sigma-delta", "integrator", "sigma"] = "cuba"
    name: str | None = Field(None, pattern=r"^[\w.-]{1,64}$")  # by default its number, from 1
    inputs: list[str] = Field(default_factory=list)  # earlier layers, or "input"; by default the one before
    kernel: tuple[Geometry, Geometry] = (1, 1)  # one number is along the width, which is frequency
    stride: tuple[Geometry, Geometry] = (1, 1)  # one number is for both axes
    dilation: tuple[Geometry, Geometry] = (1, 1)
    padding: tuple[Margin, Margin] | None = None  # by default, what keeps the input's size
    groups: Geometry = 1
    threshold: float = Field(1.0, ge=1 / SCALE, lt=64)  # from 64 on, SLAYER and Loihi break ties differently
    current_decay: list[Share] = Field([1.0], min_length=1)
    voltage_decay: list[Decay] = Field([1.0], min_length=1)
    refractory: int = Field(0, ge=0, le=2**16)  # steps after a spike in which the voltage stays 0
    threshold_step: float = Field(0.25, ge=0, lt=64)  # what a spike adds to an adaptive neuron's threshold
    threshold_decay: Decay = 0.05
    refractory_decay: Decay = 0.5
    period: list[Annotated[float, Field(ge=4, le=4096)]] = Field([10.0], min_length=1)  # a resonator's, in steps
    damping: float = Field(0.1, gt=0, le=0.99)  # the share of its amplitude that it loses in a step
    izhikevich: bool = False
    delta_threshold: float = Field(1 / 16, ge=1 / SCALE, lt=64)  # the least change that a sigma-delta neuron sends
    delay: list[Annotated[int, Field(ge=0, le=MAX_DELAY)]] = Field([0], min_length=1)  # of its spikes, in steps
    learn_delay: bool = False
    bias: bool = True  # a recurrent layer has none, as SLAYER and Loihi would treat it differently
    bias_range: tuple[float, float] | None = None  # kept in training; below the threshold, a layer rests in silence
    weight_scale: float = Field(1.0, gt=0)
    surrogate_width: float = Field(0.5, gt=0)  # of the spike's stand-in gradient, in thresholds
    pool: tuple[Geometry, Geometry] = (1, 1)
    batch_norm: bool = False
    dropout: float = Field(0.0, ge=0, lt=1)  # the share of its neurons that are silenced for each training sample

    @field_validator("kernel", "stride", "dilation", "padding", "pool", mode="before")
    @classmethod
    def _pair(cls, value: object, field: ValidationInfo) -> object:
        return (1 if field.field_name == "kernel" else value, value) if isinstance(value, int) else value

    @field_validator(*_LISTS, "inputs", mode="before")
    @classmethod
    def _several(cls, value: object, field: ValidationInfo) -> object:
        values = value if isinstance(value, list | tuple) else [value]
        return [str(x) if field.field_name == "inputs" and isinstance(x, int) else x for x in values]

    @field_serializer(*_LISTS)
    def _as_typed(self, values: list[float]) -> object:
        return values if len(values) > 1 else values[0]

    def for_each_feature(self, setting: str) -> list[float]:
        values = getattr(self, setting)
        return [values[k * len(values) // self.features] for k in range(self.features)]

    @property
    def convolves(self) -> bool:
        return self.kind in ("conv", "convT")

    @property
    def sums_changes(self) -> bool:
        return self.neuron in ("sigma-delta", "sigma")

    @property
    def margins(self) -> tuple[int, int]:
        (height, width), (down, along) = self.kernel, self.dilation
        return self.padding or (down * (height - 1) // 2, along * (width - 1) // 2)

    @property
    def along_frequency(self) -> bool:
        """Whether it is a layer such as the detectors have, of plain neurons that keep a current and no voltage."""
        geometry = self.kind == "conv" and self.kernel[0] == 1 and self.kernel[1] % 2 == 1
        others = ("neuron", "stride", "padding", "groups", "voltage_decay", "refractory", "delay", "learn_delay")
        return geometry and not self.uses((*others, "dropout"))

    def uses(self, names: tuple[str, ...]) -> list[str]:
        return [name for name in names if getattr(self, name) != LayerRecipe.model_fields[name].default]

    @model_validator(mode="after")
    def _check(self) -> "LayerRecipe":
        if not self.convolves and (used := self.uses(_CONV_ONLY)):
            raise ValueError(f"a {self.kind} layer has no {used[0]}; remove it")
        if self.kind == "input" and (used := self.uses(("features", "weight_scale", "delay", "learn_delay"))):
            raise ValueError(f"an input layer has one neuron for each input, and no {used[0]}; remove it")
        if self.kind != "input" and not self.features:
            raise ValueError("it has no features; give 1 or more")
        if self.bias_range and not self.bias_range[0] <= self.bias_range[1]:
            raise ValueError("give the least value of its bias_range first")
        if self.neuron not in (known := _NEURONS_OF.get(self.kind, _SETTINGS_OF)):
            raise ValueError(
                f"the neuron of a layer of kind {self.kind} cannot be {self.neuron}; use {' or '.join(known)}"
            )
        for neuron, settings in _SETTINGS_OF.items():
            for name in (name for name in self.uses(settings) if name not in _SETTINGS_OF[self.neuron]):
                raise ValueError(f"{self.neuron} neurons have no {name}; remove it, or set neuron = {neuron!r}")
        for name in (name for name in _LISTS if len(getattr(self, name)) > (self.features or MAX_FEATURES)):
            count, word = len(getattr(self, name)), name.rpartition("_")[2]
            raise ValueError(f"it has {count} {word}s for {self.features} features; give one each at most")
        return self


def wiring_of(layers: Sequence[LayerRecipe]) -> dict[str, list[str]]:
    """Each layer's name, with the names of what it reads. The last layer is the output."""
    wiring: dict[str, list[str]] = {}
    for number, layer in enumerate(layers, 1):
        known = [INPUT, *wiring]
        with naming(name := layer.name or str(number)):
            if name in known:
                raise ValueError("that name is taken; choose another")
            if len(set(layer.inputs)) < len(layer.inputs):
                raise ValueError("it names one of its inputs twice; remove one")
            wiring[name] = [choose(source, known, "earlier layer") for source in layer.inputs] or known[-1:]
            if layer.kind == "input" and wiring[name] != [INPUT]:
                raise ValueError('an input layer reads the input alone; put it first, or set inputs = "input"')
            if layer.kind != "input" and layer.sums_changes and INPUT in wiring[name]:
                raise ValueError(
                    "it adds up changes, and the input is none; let it read a layer that has "
                    'kind = "input" and neuron = "sigma-delta"'
                )
    for name in list(wiring)[:-1]:
        if not any(name in sources for sources in wiring.values()):
            raise ValueError(f"layer {name}: no later layer reads it; name it among their inputs, or remove it")
    return wiring


def joined_shape(layer: LayerRecipe, shapes: Sequence[Shape]) -> Shape:
    """The shape of a layer's input: its sources joined along their channels, and flattened for a dense layer."""
    if layer.kind in ("dense", "recurrent"):
        return (sum(map(math.prod, shapes)),)
    if layer.convolves and any(len(shape) != 3 for shape in shapes):
        raise ValueError("a conv layer needs an image, and its input is flat; put conv layers first")
    if len({shape[1:] for shape in shapes}) > 1:
        raise ValueError(f"its inputs have the shapes {', '.join(map(str, shapes))}; give them one height and width")
    return (sum(shape[0] for shape in shapes), *shapes[0][1:])


class Data(Settings):
    """Where the examples come from: simulated `scenes` by kind and number, labelled `files`, or a `download`."""

    scenes: dict[str, Count] = Field(default_factory=dict)
    files: list[str] = Field(default_factory=list)  # from the current folder
    download: Literal["mnist", "fashion-mnist"] | None = None  # used where no files are named
    validation_share: float = Field(0.1, gt=0, le=0.9)
    sizes: list[tuple[Count, Count]] = Field([(256, 256)], min_length=1)  # scenes' (times, channels), in turn
    # other sizes for some kinds of scene
    sizes_of: dict[str, Annotated[list[tuple[Count, Count]], Field(min_length=1)]] = Field(default_factory=dict)
    axes_share: float = Field(0.0, ge=0, le=1)  # of the scenes with no frequencies and times, that are given some
    crop: tuple[Count, Count] = (32, 128)  # of a batch, for the bands coding
    shift: tuple[Margin, Margin] = (0, 0)  # move each training sample by up to so many places
    mirror: bool = False  # and reverse half of them along their width

    @model_validator(mode="after")
    def _check(self) -> "Data":
        for kind in self.scenes | self.sizes_of:
            choose(kind, KINDS.keys() - {"held-out"} | {"array"}, "kind of training scene")
        return self


class Training(Settings):
    """Every `check_every` steps, the validation loss is taken; the patience of both kinds counts those checks."""

    steps: Count = 1000
    batch: int = Field(16, ge=1, le=2**16)
    learning_rate: float = Field(0.01, gt=0)
    seed: int = Field(0, ge=0, lt=2**32)
    check_every: Count | None = None
    halve_after: Count | None = None  # halve a constant rate after so many flat checks, instead of a cosine
    stop_after: Count | None = None  # stop after so many flat checks, and keep the best weights
    own_paths: bool = False  # start a patch network with a path from each channel to its own output
    label_smoothing: float = Field(0.0, ge=0, lt=1)
    weight_decay: float = Field(0.0, ge=0)
    false_alarm_weight: float = Field(1.0, gt=0)  # what a false alarm costs, in misses
    spike_cost: float = Field(0.0, ge=0)  # added to the loss, times the share of hidden neurons that fire
    thinning: float = Field(0.0, ge=0)  # for `train.thinned`: errors under so many mean errors go back only by chance
    only_scores: list[str] = Field(default_factory=list)  # change no weights but those from these scores' wires
    sharpness: float = Field(10.0, gt=0)  # a class's logit when its neurons fire in every step

    @model_validator(mode="after")
    def _check(self) -> "Training":
        if (self.halve_after or self.stop_after) and not self.check_every:
            raise ValueError("halve_after and stop_after count checks; set check_every too")
        return self


class Search(Settings):
    """What `spikeflag tune` tries; by default the paper's space. Pairs are the least and the most."""

    features: list[Count] = Field([128, 256, 512], min_length=1)
    hidden_layers: tuple[Count, Count] = (2, 6)
    beta: tuple[Share, Share] = (0.5, 0.99)  # the share of its voltage that a neuron keeps in a step
    exposure: tuple[Count, Count] = (1, 64)
    learning_rate: tuple[Share, Share] | None = None

    @field_validator("hidden_layers", "beta", "exposure", "learning_rate")
    @classmethod
    def _rising(cls, pair: tuple[float, float] | None) -> tuple[float, float] | None:
        if pair and pair[0] > pair[1]:
            raise ValueError("give the least value first")
        return pair


class Recipe(Settings):
    """With `start`, a model's coding, layers and weights take the place of the recipe's."""

    spiking: bool = True
    start: str | None = None
    coding: Coding = Bands()
    data: Data = Data()
    layers: list[LayerRecipe] = Field(default_factory=list, max_length=MAX_LAYERS)
    training: Training = Training()
    search: Search = Search()

    @model_validator(mode="after")
    def _check(self) -> "Recipe":
        if not (self.layers or self.start):
            raise ValueError("it has no layers; add a [[layers]] table for each, or start from a model")
        if self.start and not self.spiking:
            raise ValueError("only a spiking recipe can start from a model; remove start")
        if self.coding.kind == "sequences" and not self.spiking:
            raise ValueError('the sequences coding is for spiking networks; use kind = "classes" with an lstm layer')
        if "array" in self.data.scenes and self.coding.kind != "pooled" and not self.start:
            raise ValueError('array scenes are for the pooled coding; set kind = "pooled" under [coding]')
        if self.coding.kind in ("classes", "sequences") and self.data.scenes:
            raise ValueError("scenes are for flagging; give a classifier files or a download")
        if self.training.own_paths and self.coding.kind != "patches" and not self.start:
            raise ValueError("own_paths is for the patches coding; remove it")
        if self.training.only_scores:
            if not (self.start and isinstance(self.coding, Bands)) or self.training.weight_decay:
                raise ValueError("only_scores needs a start with the bands coding, and no weight_decay; remove it")
            self.coding.wires_of(self.training.only_scores)
        for number, layer in zip(wiring_of(self.layers), self.layers, strict=True):
            if self.spiking and (used := layer.uses(_NOT_SPIKING) + ["lstm"] * (layer.kind == "lstm")):
                raise ValueError(f"layer {number}: {used[0]} cannot be deployed; remove it, or set spiking = false")
            if not self.spiking and layer.kind == "recurrent":
                raise ValueError(f"layer {number}: a recurrent layer is spiking; use lstm")
            if not self.spiking and (used := layer.uses(_SPIKING_ONLY) + ["kind"] * (layer.kind in ("convT", "input"))):
                raise ValueError(f"layer {number}: its {used[0]} is for a spiking network; change it")
        for last in self.layers[-1:]:
            if any(last.delay) or last.learn_delay:
                raise ValueError("the last layer's delay would only make the answer late; remove it")
            if last.neuron != "cuba" and self.coding.kind not in ("classes", "sequences"):
                raise ValueError("a flag is the spike of a cuba neuron; end the network in a layer of those")
        return self

    @property
    def thins(self) -> bool:
        """Whether `train.thinned` can take the steps, and is asked to. Any other network gets its whole gradient."""
        detector = self.spiking and self.coding.kind in ("bands", "pooled")
        return bool(self.training.thinning) and detector and all(layer.along_frequency for layer in self.layers)

    def changed(self, **tables: object) -> "Recipe":
        """The recipe with other settings, as in `changed(training={"seed": 1})`. None keeps a setting."""
        values = self.model_dump()
        for name, new in tables.items():
            if isinstance(new, dict):
                values[name] |= {key: value for key, value in new.items() if value is not None}
            elif new is not None:
                values[name] = new
        return parse(Recipe, values, "the recipe")

    def save(self, path: Path) -> None:
        values = self.model_dump(mode="json", exclude_defaults=True, exclude_none=True)
        values["coding"] = {"kind": self.coding.kind} | values.get("coding", {})
        with outputs.writing(path, RECIPE) as draft:
            draft.write_text(tomli_w.dumps(values), "utf-8")


def load_recipe(source: str | Path) -> Recipe:
    """A recipe by its path or bundled name."""
    return parse(Recipe, read_toml(locate(source, BUNDLED, ".toml", "recipe")), source)
