"""The integer network: what export produces, and what the simulators, the Lava graph and the cost model read.

Numbers are in the units of a netx file: weights, biases and thresholds are SLAYER's times 64, decays times 4096. Axes
are SLAYER's: (channel, height, width), or (neuron,). Layers are numbered from 1 in every message.
"""

import contextlib
import dataclasses
import functools
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int32]
Shape = tuple[int, ...]
Pair = tuple[int, int]

SCALE = 64  # state units in one file unit, and file units in one of SLAYER's
UNITY = 4096  # a decay that forgets everything in one step
STATE_LIMIT = 2**23
WEIGHTS = (-256, 254)
BIASES = (-4096, 4095)
THRESHOLDS = (0, 2**17 - 1)
MAX_DELAY = 62
MAX_GEOMETRY = 127  # Lava keeps a convolution's kernel size, stride, padding, dilation and groups in int8
MAX_LAYERS = 256
MAX_NEURONS = 2**24
MAX_FEATURES = 2**14


def integers(name: str, values: Any, limits: tuple[int, int], remedy: str) -> Integers:
    """A read-only int32 copy of `values`, which must be whole and within `limits`."""
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or array.size == 0:
        raise ValueError(f"its {name} holds no numbers; export the network again")
    low, high = limits
    if (bad := ~((array >= low) & (array <= high))).any():
        raise ValueError(f"it has a {name} of {array[bad].flat[0]:g}, outside Loihi's {low} to {high}; {remedy}")
    if (bad := array != np.round(array)).any():
        raise ValueError(f"it has a {name} of {array[bad].flat[0]:g}, which is not whole; quantise it in training")
    whole = array.astype(np.int32)
    whole.flags.writeable = False
    return whole


@dataclass(frozen=True, eq=False, kw_only=True)
class Layer:
    """A layer of CUBA LIF neurons. The decays and the bias are one number, or one for each channel."""

    weight: Integers
    threshold: int
    current_decay: Any
    voltage_decay: Any
    bias: Any = 0

    def __post_init__(self) -> None:
        self._keep("weight", WEIGHTS, "clamp the weights in training, as SLAYER's quantize_8bit does")
        self._keep("bias", BIASES, "clamp it in training")
        self._keep("threshold", THRESHOLDS, "choose a threshold in that range")
        if np.size(self.threshold) != 1:
            raise ValueError("it has several thresholds, and Lava's LIF takes one; share it across the layer")
        object.__setattr__(self, "threshold", int(np.ravel(self.threshold)[0]))
        for name in "current_decay", "voltage_decay":
            self._keep(name, (0, UNITY), "use a decay from 0 to 1")
        for name in "current_decay", "voltage_decay", "bias":
            values = getattr(self, name).ravel()
            if len(values) not in (1, self.features):
                raise ValueError(f"its {name} has {len(values)} values for {self.features} channels; give one each")
            object.__setattr__(self, name, values[:1] if (values == values[0]).all() else values)

    def _keep(self, name: str, limits: tuple[int, int], remedy: str) -> None:
        object.__setattr__(self, name, integers(name.replace("_", " "), getattr(self, name), limits, remedy))

    @property
    def features(self) -> int:
        """The number of output channels."""
        return len(self.weight) if self.weight.ndim else 1

    @property
    def kind(self) -> str:
        return type(self).__name__.lower()

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def fan_in(self) -> Integers:
        """Every weight that reaches a neuron, as (channel, synapse)."""
        return self.weight.reshape(self.features, -1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Input(Layer):
    """Neurons driven by numbers instead of spikes. The host works out their input, with `drive`."""

    offset: Any = 0

    def __post_init__(self) -> None:
        if np.size(self.weight) != 1 or np.size(self.offset) != 1:
            raise ValueError("an input layer takes one weight and one bias; export the network again")
        object.__setattr__(self, "weight", np.reshape(self.weight, ()))
        super().__post_init__()
        self._keep("offset", BIASES, "clamp it in training")
        if self.bias.any():
            raise ValueError("netx gives the neurons of an input layer no bias; remove their norm")

    def drive(self, values: NDArray[Any]) -> Integers:
        """What Lava's `a_in` is sent for `values`, which are rounded to steps of 1/32 as SLAYER's Input block does."""
        scaled = np.clip(np.round(values * np.float32(SCALE / 2)) * 2, *WEIGHTS).astype(np.int32) * self.weight
        if (scaled % SCALE).any():
            raise ValueError(
                f"layer 1: its weight of {self.weight / SCALE:g} makes currents finer than the 1/64 that Loihi takes; "
                "feed it whole numbers or spikes, or make the weight a multiple of 0.5"
            )
        return scaled // SCALE + self.offset.ravel()[0]

    def fan_in(self) -> Integers:
        reach = abs(int(self.weight)) * -WEIGHTS[0] // SCALE + abs(int(self.offset.ravel()[0]))
        return np.array([[-reach, reach]], np.int32)


@dataclass(frozen=True, eq=False, kw_only=True)
class Dense(Layer):
    """`weight` and `delay` are (output, input), `feedback` is (output, output). An image is flattened on the way in."""

    delay: Integers | None = None
    feedback: Integers | None = None

    def __post_init__(self) -> None:
        if np.ndim(self.weight) != 2:
            raise ValueError(f"its weights have the shape {np.shape(self.weight)}, not (output, input); export again")
        super().__post_init__()
        if self.feedback is not None:
            self._keep("feedback", WEIGHTS, "clamp the weights in training")
            if self.feedback.shape != (self.features, self.features):
                raise ValueError(f"its feedback has the shape {self.feedback.shape} for {self.features} neurons")
        if self.delay is not None:
            self._keep("delay", (0, MAX_DELAY), "limit the delays in training")
            if self.delay.shape != self.weight.shape:
                raise ValueError(f"its delays have the shape {self.delay.shape}, its weights {self.weight.shape}")
            if not self.delay.any():
                object.__setattr__(self, "delay", None)
        if self.delay is not None and self.feedback is not None:
            raise ValueError("netx would delay its feedback too; move the delays to a Dense layer without feedback")
        self._check_lava_keeps_weights()

    def _check_lava_keeps_weights(self) -> None:
        """netx doubles a matrix until it fills 8 bits. Lava then takes no -256 in a matrix without positive weights."""
        weights = self.fan_in()
        low, high = int(weights.min()), int(weights.max())
        if low == high == 0:
            raise ValueError("all its weights are 0, which netx cannot load; train it, or raise its weight_scale")
        becomes_256 = low < 0 and (-low).bit_count() == 1 and high < -low
        for matrix in self.weight, self.feedback:
            if becomes_256 and matrix is not None and matrix.max() <= 0 and matrix.min() == low:
                raise ValueError(
                    f"a matrix has no positive weight and its least is {low}, minus a power of two, which Lava would "
                    f"change in silence; move those weights to {low + 2 if low < -2 else -6}, or make one "
                    "weight positive"
                )

    @property
    def kind(self) -> str:
        return "dense" if self.feedback is None else "recurrent"

    def output_shape(self, shape: Shape) -> Shape:
        if math.prod(shape) != self.weight.shape[1]:
            raise ValueError(f"it takes {self.weight.shape[1]} inputs and is given the shape {shape}; make them agree")
        return (self.features,)

    def fan_in(self) -> Integers:
        return self.weight if self.feedback is None else np.hstack([self.weight, self.feedback])


def _ungrouped(weight: NDArray[Any], groups: int) -> NDArray[Any]:
    outputs, inputs, *taps = weight.shape
    blocks = np.zeros((groups, outputs // groups, groups, inputs, *taps), weight.dtype)
    blocks[range(groups), :, range(groups)] = weight.reshape(groups, -1, inputs, *taps)
    return blocks.reshape(outputs, groups * inputs, *taps)


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(Layer):
    """`weight` is (output, input / groups, height, width), applied as torch applies it."""

    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1

    def __post_init__(self) -> None:
        if np.ndim(self.weight) != 4:
            raise ValueError(f"its weights have the shape {np.shape(self.weight)}, which is no 2-D kernel")
        super().__post_init__()
        remedy = "use a value in that range"
        integers("kernel size", self.weight.shape[2:], (1, MAX_GEOMETRY), remedy)
        for name, least, count in ("stride", 1, 2), ("padding", 0, 2), ("dilation", 1, 2), ("groups", 1, 1):
            values = integers(name, getattr(self, name), (least, MAX_GEOMETRY), remedy).ravel().tolist()
            if len(values) not in (1, count):
                raise ValueError(f"its {name} has {len(values)} values, not {count}")
            object.__setattr__(self, name, (values[0], values[-1]) if count == 2 else values[0])
        if self.features % self.groups:
            raise ValueError(f"its {self.features} channels do not divide into {self.groups} groups")
        if len(self.current_decay) > 1 or len(self.voltage_decay) > 1:
            raise ValueError("Lava's LIF takes one decay for a Conv layer, and it has several; use shared_param=True")

    @classmethod
    def of(cls, weight: NDArray[Any], groups: int, **fields: Any) -> "Conv":
        """More groups than Lava can count are spelt out, with zeros between them."""
        if groups > MAX_GEOMETRY:
            weight, groups = _ungrouped(weight, groups), 1
        return cls(weight=weight, groups=groups, **fields)

    def output_shape(self, shape: Shape) -> Shape:
        channels = self.weight.shape[1] * self.groups
        if len(shape) != 3 or shape[0] != channels:
            raise ValueError(f"it takes ({channels}, height, width) and is given {shape}; make them agree")
        if max(channels, self.features) > MAX_FEATURES:
            raise ValueError(f"it has more than {MAX_FEATURES:,} channels; narrow it")
        axes = zip(shape[1:], self.weight.shape[2:], self.stride, self.padding, self.dilation, strict=True)
        sizes = [(size + 2 * pad - spacing * (taps - 1) - 1) // step + 1 for size, taps, step, pad, spacing in axes]
        if min(sizes) < 1:
            raise ValueError(f"its kernel of {self.weight.shape[2:]} does not fit its input of {shape}; pad it")
        return (self.features, *sizes)

    def ungrouped(self) -> Integers:
        """The weights as (output, input, height, width), with zeros between the groups."""
        return _ungrouped(self.weight, self.groups)


@dataclass(frozen=True, eq=False)
class Network:
    """A chain of layers. Its output comes `shift` steps late, as SLAYER's `delay_shift` makes it."""

    input_shape: Shape
    layers: tuple[Layer, ...]
    shift: int = 0
    shapes: tuple[Shape, ...] = field(init=False)  # of the input, then of each layer

    def __post_init__(self) -> None:
        if not 1 <= len(self.layers) <= MAX_LAYERS:
            raise ValueError(f"a network has 1 to {MAX_LAYERS} spiking layers, and this has {len(self.layers)}")
        shapes = [tuple(map(int, self.input_shape))]
        if len(shapes[0]) not in (1, 3) or min(shapes[0]) < 1 or math.prod(shapes[0]) > MAX_NEURONS:
            raise ValueError(
                f"the input shape {shapes[0]} must be (neurons,) or (channels, height, width), {MAX_NEURONS:,} at most"
            )
        for number, layer in enumerate(self.layers, 1):
            with naming(number):
                if isinstance(layer, Input) and number > 1:
                    raise ValueError("only the first layer can be an input layer; remove it")
                shapes.append(layer.output_shape(shapes[-1]))
                if math.prod(shapes[-1]) > MAX_NEURONS:
                    raise ValueError(f"it has {math.prod(shapes[-1]):,} neurons; the limit is {MAX_NEURONS:,}")
        object.__setattr__(self, "layers", tuple(self.layers))
        object.__setattr__(self, "input_shape", shapes[0])
        object.__setattr__(self, "shapes", tuple(shapes))

    @property
    def output_shape(self) -> Shape:
        return self.shapes[-1]

    @property
    def takes_spikes(self) -> bool:
        return not isinstance(self.layers[0], Input)

    @functools.cached_property
    def has_spikes_in_flight(self) -> bool:
        """Whether a spike can arrive in a later step, through a delay or feedback."""
        dense = [layer for layer in self.layers if isinstance(layer, Dense)]
        return any(layer.delay is not None or layer.feedback is not None for layer in dense)

    def with_width(self, width: int) -> "Network":
        """The same convolutions over another number of frequency channels."""
        return dataclasses.replace(self, input_shape=(*self.input_shape[:-1], width))

    def takes(self, values: NDArray[Any]) -> bool:
        """Whether an array is (time, *input). Axes of size 1 may be left out, as some files declare (1, 1, N)."""
        sizes = ([size for size in shape if size != 1] for shape in (values.shape[1:], self.input_shape))
        return values.ndim > 1 and operator.eq(*sizes)

    def prepare(self, values: Any) -> NDArray[Any]:
        """Check (time, *input) values; return them as bool spikes, or as the drive of an input layer."""
        array = np.asarray(values)
        if not self.takes(array):
            expected = ", ".join(map(str, self.input_shape))
            raise ValueError(f"the input has the shape {array.shape}; this network takes (time, {expected})")
        if array.dtype.kind not in "biuf" or (array.dtype.kind == "f" and not np.isfinite(array).all()):
            raise ValueError("the input must hold finite real numbers")
        array = array.reshape(len(array), *self.input_shape)
        if isinstance(self.layers[0], Input):
            return self.layers[0].drive(array)
        spikes = array.astype(bool, copy=False)
        if spikes is not array and (bad := spikes != array).any():
            raise ValueError(
                f"the input holds {array[bad].flat[0]:g}, and Loihi's spikes are 0 or 1; threshold it first"
            )
        return spikes


@contextlib.contextmanager
def naming(number: int | str) -> Iterator[None]:
    """Say which layer a ValueError is about."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"layer {number}: {error}") from None
