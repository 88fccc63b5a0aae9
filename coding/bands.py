"""The default coding: conditioning's scores, each cut into bands that are the network's input wires."""

import functools
from typing import ClassVar, Literal

from pydantic import field_validator

from coding.band_codec import BandCodec
from coding.conditioning.axes import UNKNOWN, Axes
from coding.conditioning.gain import Records
from coding.conditioning.state import GROUPS, SCORES
from coding.conditioning.tuning import Tuning
from coding.wires import MOST_WIRES, Encoder, count_wires, new_encoder
from spikeflag_base.names import choose
from spikeflag_base.settings import Settings

# What version 1 of the model file called some scores.
_RENAMED = {
    "onset": "cusum",
    "restless": "variance",
    "restless_row": "row_variance",
    "jitter": "difference",
    "kink": "curvature",
    "smoulder": "variance_cusum",
}
_EDGES = {
    "sample": [-6.7, -2.58, 1.2, 1.7, 2.3, 3.0, 4.0, 6.0, 26.0],
    "neighbours": [-2.55, 1.8, 3.4],
    "recent": [1.0, 3.2],
    "lasting": [0.6, 1.5, 4.0],
    "next": [1.1, 2.3, 5.0],
    "below": [1.0, 3.06],
    "above": [1.0, 3.0],
    "wide": [0.9, 2.3, 5.0],
    "area_before": [0.8, 3.5],
    "area_next": [0.9, 2.8],
    "track": [1.2, 3.0],
    "variance": [0.7, 2.2, 14.0],
    "row_variance": [1.2, 2.97],
    "standing": [0.4, 2.4],
    "strength": [6.06],
    "difference": [4.0, 50.5],
    "baseline": [-4.0, 2.8],
    "shared": [-2.94, 2.12, 4.0],
    "past": [1.6, 3.0],
    "past_mean": [2.4, 4.5],
    "area_lasting": [1.8, 5.61],
    "previous": [1.8],
    "following": [1.6, 3.5],
    "noisy": [-0.358, 0.14, 0.5, 1.76],
    "curvature": [-8.7, 5.0, 14.0],
    "depth": [4.0],
    "depth_share": [0.12, 0.7],
    "quantised": [0.152, 0.332],
    "line": [0.5],
    "wander": [1.93, 3.0],
    "faint": [5.36, 12.5],
    "faint_pair": [7.0, 15.0],
    "faint_four": [8.0, 16.5],
    "rise": [1.3, 2.2, 4.5],
    "elevation": [2.85, 6.25, 20.0],
    "brightness": [4.12, 20.0],
    "redness": [1.3],
    "waviness": [1.45, 2.4],
    "end": [0.1],
    "hump": [0.7, 2.0, 7.36],
    "hump_noise": [-0.45, 1.11],
    "band_sharpness": [4.0, 9.06, 40.0],
    "band_height": [4.0],
    "band_ratio": [0.1, 0.5, 2.23],
    "band_lift": [0.7],
    "band_cover": [0.45],
    "band_mismatch": [0.2, 0.6],
    "band_gone": [0.289],
    "narrow": [0.06, 0.368],
    "ripple": [0.0947],
    "common": [-3.0, -0.4, 0.4, 3.0],
    "common_share": [-0.527],
    "gain_step": [0.436],
    "gain_pace": [0.4, 2.0],
    "band_fill": [0.25, 0.55, 1.6],
    "saturated": [5.5, 13.4],
    "sweep": [0.25, 0.38, 0.5, 0.65, 0.85],
}


class Bands(Settings):
    """The coding's settings. `edges` lists each score's band edges in rising order; see `coding.wires`."""

    fits_any_width: ClassVar[bool] = True

    kind: Literal["bands"] = "bands"
    exposure: Literal[1] = 1  # time steps for each integration
    look_ahead: Literal[4] = 4
    decoder: Literal["spike"] = "spike"  # a sample is flagged when its output neuron fires
    tuning: Tuning = Tuning()
    edges: dict[str, list[float]] = _EDGES

    @field_validator("edges")
    @classmethod
    def _check(cls, edges: dict[str, list[float]]) -> dict[str, list[float]]:
        edges = {_RENAMED.get(name, name): values for name, values in edges.items()}
        for name, values in edges.items():
            choose(name, SCORES, "score")
            if values != sorted(set(values)) or 0 in values:
                raise ValueError(f"the edges of {name!r} must rise, and none may be 0")
        if (count := sum(map(len, edges.values()))) > MOST_WIRES:
            raise ValueError(f"{count} edges need more than the {MOST_WIRES} wires; remove some")
        return edges

    @property
    def wires(self) -> int:
        return count_wires(self.edges)

    def wires_of(self, scores: list[str]) -> list[int]:
        """The numbers of the wires that carry these scores."""
        wanted = {choose(score, self.edges, "score of this model") for score in scores}
        owners = [name for name, edges in self.edges.items() for _ in edges]
        return [wire for wire, name in enumerate(owners) if name in wanted]

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Its width is only where training and export start from."""
        return self.wires, 1, 128

    def steps_for(self, channels: int) -> int:
        return self.exposure

    def codec(
        self, channels: int, length: int | None = None, axes: Axes = UNKNOWN, batch: int | None = None
    ) -> BandCodec:
        return BandCodec(*self._tables, channels, length, axes, batch)

    def check_ends(self, takes: tuple[int, ...], gives: tuple[int, ...]) -> None:
        """Refuse a network that does not turn each channel's wires into that channel's flag."""
        if takes[:-1] != (self.wires, 1) or gives != (1, 1, takes[-1]):
            raise ValueError(
                f"the bands coding needs a network from ({self.wires}, 1, channels) to (1, 1, channels), not from "
                f"{takes} to {gives}; use conv layers with odd kernels, and end with one feature"
            )

    @functools.cached_property
    def _tables(self) -> tuple[Records, Encoder]:
        return self.tuning.record(), new_encoder(self.edges, GROUPS)
