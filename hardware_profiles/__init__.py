"""Hardware profiles: one TOML file for each chip or board, in which every figure has a unit and a source."""

from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field, model_validator

from spikeflag_base.names import locate
from spikeflag_base.settings import Settings, parse, read_toml

CASES = ("low", "typical", "high")
_FOLDER = Path(__file__).parent
_MAX_DEPTH = 8


class Figure(Settings):
    """`basis` says how the figure was got: read from a source, carried over from another chip, fitted or assumed."""

    UNITS: ClassVar[dict[str, float]]

    typical: float = Field(ge=0, le=1e12)
    low: float | None = Field(None, ge=0)
    high: float | None = Field(None, le=1e12)
    unit: str
    source: str = Field(min_length=1)
    basis: Literal["published", "second-hand", "carried over", "fitted", "assumed"] = "assumed"

    @model_validator(mode="after")
    def _check(self) -> "Figure":
        if self.unit not in self.UNITS:
            raise ValueError(f"the unit must be one of {', '.join(self.UNITS)}, not {self.unit!r}")
        if list(self.range) != sorted(self.range):
            raise ValueError("low, typical and high must rise in that order")
        return self

    @property
    def range(self) -> tuple[float, ...]:
        """Low, typical and high, in SI units."""
        values = (self.typical if value is None else value for value in (self.low, self.typical, self.high))
        return tuple(value * self.UNITS[self.unit] for value in values)


def _prefixed(unit: str) -> dict[str, float]:
    powers = {"p": -12, "n": -9, "u": -6, "\N{MICRO SIGN}": -6, "m": -3, "": 0}
    return {prefix + unit: 10.0**power for prefix, power in powers.items()}


class Count(Figure):
    UNITS = dict.fromkeys(("chips", "cores", "neurons", "synapses", "axons"), 1.0)
    typical: int = Field(ge=1, le=10**12)


class Share(Figure):
    UNITS: ClassVar[dict[str, float]] = {"share": 1.0}
    typical: float = Field(gt=0, le=1)


class Duration(Figure):
    UNITS = _prefixed("s")


class Work(Figure):
    UNITS = _prefixed("J")


class Draw(Figure):
    UNITS = _prefixed("W")


class Limits(Settings):
    chips: Count
    cores_per_chip: Count
    neurons_per_core: Count
    synapses_per_core: Count
    input_axons_per_core: Count
    fill: Share  # of a core's limits that a compiler uses before it takes another core


class Time(Settings):
    synaptic_op: Duration
    neuron_update: Duration
    barrier: Duration
    input_spike: Duration


class Energy(Settings):
    dense_synaptic_op: Work
    conv_synaptic_op: Work
    neuron_update: Work
    spike: Work
    message: Work  # one spike carried to one core


class Power(Settings):
    static_per_chip: Draw
    static_per_core: Draw  # for each core in use


class Profile(Settings):
    name: str
    limits: Limits
    time: Time
    energy: Energy
    power: Power

    def with_any_chips(self) -> "Profile":
        chips = self.limits.chips.model_copy(update={"typical": 10**9})
        return self.model_copy(update={"limits": self.limits.model_copy(update={"chips": chips})})

    def figures(self) -> dict[str, Figure]:
        tables = {name: getattr(self, name) for name in ("limits", "time", "energy", "power")}
        return {f"{name}.{key}": figure for name, table in tables.items() for key, figure in table}


def _values(path: Path, depth: int = 0) -> dict[str, Any]:
    """A file's tables, over those of the profile that it `extends`."""
    values = {"name": path.stem} | read_toml(path)
    if (parent := values.pop("extends", None)) is None:
        return values
    if depth == _MAX_DEPTH or not isinstance(parent, str):
        raise ValueError(f"{path}: extends must name a bundled profile or a file, and never lead back to itself")
    beside = path.parent / parent
    base = _values(beside if beside.is_file() else locate(parent, _FOLDER, ".toml", "profile"), depth + 1)
    both = [key for key in values if isinstance(values[key], dict) and isinstance(base.get(key), dict)]
    return base | values | {key: base[key] | values[key] for key in both}


def load_profile(source: str | Path) -> Profile:
    """A profile by its path or bundled name."""
    return parse(Profile, _values(locate(source, _FOLDER, ".toml", "profile")), source)
