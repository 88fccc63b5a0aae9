"""How well flags match a true mask. Every score is pooled over samples, never averaged over images."""

from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


@dataclass(frozen=True)
class Counts:
    """A confusion table. Tables add, so a set is scored one image at a time."""

    hits: int = 0
    false_alarms: int = 0
    misses: int = 0
    passes: int = 0

    @classmethod
    def of(cls, flags: NDArray[np.bool_], truth: NDArray[np.bool_], scored: Any = True) -> "Counts":
        """Count the samples where `scored` holds."""
        flags, truth = flags & scored, truth & scored
        hits, flagged, true = (int(np.count_nonzero(x)) for x in (flags & truth, flags, truth))
        total = int(np.count_nonzero(np.broadcast_to(scored, flags.shape)))
        return cls(hits, flagged - hits, true - hits, total - flagged - true + hits)

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def total(self) -> int:
        return sum(astuple(self))

    @property
    def precision(self) -> float:
        return _share(self.hits, self.hits + self.false_alarms)

    @property
    def recall(self) -> float:
        return _share(self.hits, self.hits + self.misses)

    @property
    def f1(self) -> float:
        return _share(2 * self.hits, 2 * self.hits + self.false_alarms + self.misses)

    @property
    def accuracy(self) -> float:
        return _share(self.hits + self.passes, self.total)

    @property
    def false_alarm_rate(self) -> float:
        return _share(self.false_alarms, self.false_alarms + self.passes)

    def summary(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in ("precision", "recall", "f1", "accuracy", "false_alarm_rate")}
