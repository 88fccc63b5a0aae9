"""Classification: a sample is shown for `exposure` steps, and the class whose output neurons fire most wins."""

import functools
import math
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from coding.schemes import first_spike_times
from spikeflag_base.arrays import Array
from spikeflag_base.settings import Settings

Levels = NDArray[np.uint16]  # one for each input; 0 is silence
_FAR_OUT = 8  # times the full scale


class Classes(Settings):
    """The coding's settings.

    With `first-spike`, a larger value fires sooner, on each of `wires` inputs whose steps are staggered. With `rate`,
    it fires more often, at even intervals. Signed values take one wire for each sign.
    """

    fits_any_width: ClassVar[bool] = False

    kind: Literal["classes"] = "classes"
    encoder: Literal["first-spike", "rate"] = "first-spike"
    exposure: int = Field(100, ge=1, le=4096)
    wires: int = Field(1, ge=1, le=64)
    threshold: float | None = Field(None, gt=0, lt=1)  # makes first spikes logarithmic, and lesser values silent
    smoothing: float | None = Field(None, ge=0)  # read the output's last step through this time constant; else count
    # Fitted on the training data.
    sample_shape: tuple[int, ...] = ()
    one_axis: bool = False  # whether a sample of two axes is (channel, time), and no image
    classes: int = Field(0, ge=0)
    full_scale: float = Field(255.0, gt=0)
    signed: bool = False
    eight_bit: bool = True

    def fitted(self, samples: Array, classes: int) -> "Classes":
        eight_bit = samples.dtype == np.uint8
        sizes = np.abs(samples[:: -(-samples.size // 2**22)].astype(np.float32))
        if not sizes.any():
            raise ValueError("the samples are all 0; give real ones")
        found = {"full_scale": 255.0 if eight_bit else float(np.quantile(sizes[sizes > 0], 0.999))}
        found |= {"signed": bool(samples.min() < 0), "eight_bit": eight_bit, "classes": classes}
        return self.model_copy(update=found | {"sample_shape": samples.shape[1:]})

    @property
    def image_shape(self) -> tuple[int, ...]:
        """A sample as (channel, height, width), or flat."""
        if self.one_axis:
            return self.sample_shape[0], 1, self.sample_shape[-1]
        return self.sample_shape if len(self.sample_shape) == 1 else (1, *self.sample_shape)[-3:]

    @property
    def input_shape(self) -> tuple[int, ...]:
        channels, *rest = self.image_shape
        return (channels * self.wires * (1 + self.signed), *rest)

    def check_ends(self, takes: tuple[int, ...], gives: tuple[int, ...]) -> None:
        if self.classes < 2 or len(self.sample_shape) not in (1, 2, 3):
            raise ValueError("a classifier needs 2 classes or more, and samples with 1 to 3 axes; check the data")
        if takes != self.input_shape or len(gives) != 1 or gives[0] % self.classes:
            raise ValueError(
                f"the classifier must take {self.input_shape} and end in a dense layer with a multiple of "
                f"{self.classes} features, one or more for each class; it goes from {takes} to {gives}"
            )

    def checked(self, samples: ArrayLike) -> Array:
        """Samples as (sample, *image_shape). Axes of size 1 may be there or not."""
        array, sizes = np.asarray(samples), [size for size in self.sample_shape if size > 1]
        if not array.ndim or [size for size in array.shape[1:] if size > 1] != sizes:
            wanted = ", ".join(map(str, self.sample_shape))
            raise ValueError(f"the samples have the shape {array.shape}; this model takes (sample, {wanted})")
        if array.dtype.kind not in "iuf" or (array.dtype.kind == "f" and not np.isfinite(array).all()):
            raise ValueError(f"the samples must be finite real numbers, and these are {array.dtype}, or hold NaN")
        if array.size and self.eight_bit and array.dtype != np.uint8:
            low, high = array.min(), array.max()
            if low < 0 or high > 255 or (array != np.round(array)).any():
                raise ValueError(
                    f"this model takes 8-bit values, whole numbers from 0 to 255, and these run from {low:g} to "
                    f"{high:g}; give the images as they are stored"
                )
        elif array.size and np.median(np.abs(array).reshape(len(array), -1).max(1)) > _FAR_OUT * self.full_scale:
            raise ValueError(
                f"this model takes values up to about {self.full_scale:.3g}, and these reach {np.abs(array).max():g}; "
                "scale them as its training or calibration data was"
            )
        return array.reshape(len(array), *self.image_shape)

    def _levels(self, x: NDArray[np.float32]) -> Levels:
        """Of values from 0 to 1, with a last axis for the wires."""
        stagger = (np.arange(self.wires, dtype=np.float32) + 0.5) / self.wires - 0.5
        shifted = np.clip(x[..., None] + stagger / self.exposure, 0, 1)
        threshold = self.threshold if self.encoder == "first-spike" else None
        return np.asarray(self.exposure - first_spike_times(shifted, self.exposure, threshold), np.uint16)

    @functools.cached_property
    def byte_levels(self) -> Levels:
        """(value, wire), for unsigned 8-bit samples."""
        return self._levels(np.arange(256, dtype=np.float32) / np.float32(self.full_scale))

    def levels(self, samples: Array) -> Levels:
        """Checked samples as (sample, *input_shape): how many spikes each input gives, or how many steps early."""
        if samples.dtype == np.uint8 and not self.signed:
            levels = self.byte_levels.take(samples, 0)[..., None, :]
        else:
            x = samples.astype(np.float32) / np.float32(self.full_scale)
            levels = self._levels(np.stack([x, -x], -1) if self.signed else x[..., None])
        return np.moveaxis(levels, (-2, -1), (2, 3)).reshape(len(samples), *self.input_shape)

    def spikes(self, levels: Levels) -> NDArray[np.bool_]:
        """(sample, input) levels as (sample, step, input) spikes. The inputs may be in any order."""
        steps = np.arange(self.exposure, dtype=np.uint16)[:, None]
        if self.encoder == "first-spike":
            return np.asarray(levels[:, None] == self.exposure - steps)
        # A phase that gains level / exposure of a turn each step fires as it wraps.
        gain = np.minimum(levels.astype(np.uint32) * 65536 // self.exposure, 65535).astype(np.uint16)[:, None]
        phase = gain * (steps + np.uint16(1))
        phase += np.uint16(32768)
        return np.asarray(phase < gain)

    @functools.cached_property
    def step_weights(self) -> NDArray[np.float32]:
        if self.smoothing is None:
            return np.ones(self.exposure, np.float32)
        keep = math.exp(-1 / self.smoothing) if self.smoothing else 0.0
        return np.asarray(keep ** np.arange(self.exposure)[::-1], np.float32)

    def decode(self, spikes: NDArray[np.bool_]) -> NDArray[np.float64]:
        """(sample, step, output) spikes as (sample, class) scores. Of equal counts, the earlier wins."""
        fired = spikes.reshape(len(spikes), self.exposure, self.classes, spikes.shape[2] // self.classes).sum(3)
        return self.scores(fired, spikes.shape[2])

    def scores(self, fired: NDArray[np.int64], outputs: int) -> NDArray[np.float64]:
        """From (sample, step, class) counts of the spikes of so many `outputs`."""
        early = 1 + np.arange(self.exposure)[::-1] / (outputs * self.exposure**2)
        return np.asarray(np.einsum("stc,t->sc", fired, self.step_weights * early))
