"""The spike codings of Pritchard et al. (arXiv 2412.06124), each with its target, decoder and loss.

Intensities and masks are (patch, row, channel), and spikes (patch, row, step, wire, channel). To add a scheme,
subclass `Scheme` with a `name`, in a package that declares the class as a `spikeflag.schemes` entry point.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import NDArray

from spikeflag_base.arrays import Array
from spikeflag_base.names import choose

if TYPE_CHECKING:
    from torch import Tensor

Spikes = NDArray[np.bool_]
Intensities = NDArray[np.float32]  # from 0 to 1
SCHEMES: dict[str, type["Scheme"]] = {}


@dataclass(frozen=True)
class Scheme:
    """Unless it is overridden, the output is a latency code: interference fires at once, and the sky late or never."""

    inputs: ClassVar[int] = 1  # wires for each channel
    outputs: ClassVar[int] = 1
    has_exposure: ClassVar[bool] = True

    exposure: int
    threshold: float = 0.1
    logarithmic: bool = False

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name:
            SCHEMES[name] = cls

    def encode(self, x: Intensities, rng: np.random.Generator) -> Spikes:
        raise NotImplementedError

    @property
    def steps(self) -> NDArray[np.uint16]:
        """The steps of an exposure, shaped to broadcast against spikes."""
        return np.arange(self.exposure, dtype=np.uint16)[:, None, None]

    def target(self, mask: Spikes) -> Spikes:
        return np.asarray(mask[:, :, None, None] & (self.steps == 0))

    def score(self, margin: Array) -> Array:
        """From voltages less the threshold, or from spikes: higher for likelier interference, and above 0 to flag."""
        return np.asarray(margin[:, :, : max(self.exposure - 1, 1), 0].max(2))

    def decode(self, spikes: Spikes) -> Spikes:
        return self.score(spikes) > 0

    def loss(self, spikes: "Tensor", target: "Tensor") -> "Tensor":
        """For each sample, from torch tensors: the squared error of the first spike's time, in exposures."""
        waited, wanted = ((1 - train).cumprod(2).mean(2).sum(2) for train in (spikes, target))
        return (waited - wanted) ** 2


def first_spike_times(x: Array, steps: int, threshold: float | None = None) -> NDArray[np.uint16]:
    """From 0 for an intensity of 1 to `steps`, which is never, for 0.

    The time is linear in the intensity or, given a `threshold`, that of a leaky neuron which it charges.
    """
    if threshold is None:
        return np.asarray(steps * (1 - x) + np.float32(0.5), np.uint16)
    charging = np.log(np.maximum(x, threshold) / np.maximum(x - threshold, 1e-9) * (1 - threshold))
    return np.asarray(np.minimum(steps / 5 * charging + 0.5, steps), np.uint16)  # five time constants in all


class Latency(Scheme, name="latency"):
    def encode(self, x: Intensities, rng: np.random.Generator) -> Spikes:
        times = first_spike_times(x, self.exposure, self.threshold if self.logarithmic else None)
        return np.asarray(times[:, :, None, None] == self.steps)


class Rate(Scheme, name="rate"):
    """The intensity is the chance of a spike. Outputs aim at rates of 0.8 and 0.2, and flag above 0.75."""

    def encode(self, x: Intensities, rng: np.random.Generator) -> Spikes:
        patches, rows, channels = x.shape
        return rng.random((patches, rows, self.exposure, 1, channels), np.float32) < x[:, :, None, None]

    def target(self, mask: Spikes) -> Spikes:
        counts = np.where(mask, math.ceil(self.exposure * 4 / 5), self.exposure // 5)
        return np.asarray(self.steps < counts[:, :, None, None])

    def score(self, margin: Array) -> Array:
        return np.asarray((margin[:, :, :, 0] > 0).sum(2, np.int16) - 3 * self.exposure // 4)

    def loss(self, spikes: "Tensor", target: "Tensor") -> "Tensor":
        return (spikes - target).mean(2).sum(2) ** 2


def _changes(x: Array, threshold: float) -> Spikes:
    """Rises and falls since the row before, as one step on two wires. A patch starts from 0."""
    change = np.diff(x, axis=1, prepend=x.dtype.type(0))
    return np.stack([change >= threshold, change <= -threshold], 2)[:, :, None]


class DeltaModulation(Scheme, name="delta"):
    """One output wire switches a channel's flag on, and another switches it off."""

    inputs, outputs, has_exposure = 2, 2, False

    def encode(self, x: Intensities, rng: np.random.Generator) -> Spikes:
        return _changes(x, self.threshold)

    def target(self, mask: Spikes) -> Spikes:
        return _changes(mask.astype(np.int8), 1)

    def score(self, margin: Array) -> Array:
        flags, off = (np.ascontiguousarray(margin[:, :, 0, wire].swapaxes(0, 1) > 0) for wire in (0, 1))
        for row in range(len(flags)):
            flags[row] = (flags[row] | flags[max(row - 1, 0)]) > off[row]
        return flags.swapaxes(0, 1)

    def loss(self, spikes: "Tensor", target: "Tensor") -> "Tensor":
        """Huber's loss with a delta of 1, which two spike trains never leave the square part of."""
        return ((spikes - target) ** 2 / 2).sum(2).sum(2)


class DeltaExposure(Scheme, name="delta-exposure"):
    inputs = 2

    def encode(self, x: Intensities, rng: np.random.Generator) -> Spikes:
        return np.repeat(_changes(x, self.threshold), self.exposure, 2)


class StepForward(Scheme):
    """A baseline follows the signal by one threshold a row. Two wires carry its steps, and two their sum's sign."""

    inputs = 4

    def events(self, x: Intensities) -> Spikes:
        patches, rows, channels = x.shape
        level, total = (x / np.float32(self.threshold)).swapaxes(0, 1), np.zeros((patches, channels), np.int16)
        events = np.empty((rows, 4, patches, channels), bool)
        for ahead, (up, down, above, below) in zip(level - level[0], events, strict=True):
            ahead -= total
            total += np.greater(ahead, 1, out=up)
            total -= np.less(ahead, -1, out=down)
            above[:], below[:] = total > 0, total < 0
        return np.ascontiguousarray(events.transpose(2, 0, 1, 3))[:, :, None]


class StepForwardFirst(StepForward, name="step-forward-first"):
    def encode(self, x: Intensities, rng: np.random.Generator) -> Spikes:
        return np.pad(self.events(x), [(0, 0), (0, 0), (0, self.exposure - 1), (0, 0), (0, 0)])


class StepForwardDirect(StepForward, name="step-forward-direct"):
    def encode(self, x: Intensities, rng: np.random.Generator) -> Spikes:
        return np.repeat(self.events(x), self.exposure, 2)


class StepForwardLatency(StepForwardFirst, name="step-forward-latency"):
    """A wire with an event fires in the first step, and one without in the last."""

    def encode(self, x: Intensities, rng: np.random.Generator) -> Spikes:
        spikes = super().encode(x, rng)
        if self.exposure > 1:
            spikes[:, :, -1] = ~spikes[:, :, 0]
        return spikes


def find_scheme(name: str) -> type[Scheme]:
    """A model file names its scheme, so only installed code is looked at, and never a module that the file names."""
    if name not in SCHEMES:
        from importlib.metadata import entry_points

        for plugin in entry_points(group="spikeflag.schemes"):
            plugin.load()
    return SCHEMES[choose(name, SCHEMES, "coding scheme")]
