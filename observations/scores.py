"""How well answers match the truth. Every score is pooled over samples, never averaged over images."""

from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikeflag_base.arrays import Array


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
    def of(
        cls, flags: NDArray[np.bool_], truth: NDArray[np.bool_], scored: NDArray[np.bool_] | bool = True
    ) -> "Counts":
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


class Curve:
    """How many samples with each score are true and false: all that the ROC and precision-recall curves need."""

    def __init__(self) -> None:
        self._scores, self._counts = np.zeros(0), np.zeros((2, 0))  # falling scores; false, then true

    def add(self, scores: Array, truth: NDArray[np.bool_]) -> "Curve":
        (false, n_false), (true, n_true) = (np.unique(scores[part], return_counts=True) for part in (~truth, truth))
        distinct, place = np.unique(-np.concatenate([self._scores, false, true]), return_inverse=True)
        counts = np.hstack([self._counts, [n_false, 0 * n_false], [0 * n_true, n_true]])
        self._scores, self._counts = -distinct, np.array([np.bincount(place, row, len(distinct)) for row in counts])
        return self

    @property
    def auroc(self) -> float:
        false, true = self._counts
        return _share(float(false @ (true.cumsum() - true / 2)), float(false.sum() * true.sum()))

    @property
    def auprc(self) -> float:
        """The average precision, which does not interpolate."""
        true = self._counts[1]
        return _share(float(true @ (true.cumsum() / self._counts.sum(0).cumsum())), float(true.sum()))

    def above(self, threshold: float) -> Counts:
        """The table for flagging every score above `threshold`."""
        flagged = self._scores > threshold
        (false_alarms, hits), (passes, misses) = (self._counts[:, part].sum(1) for part in (flagged, ~flagged))
        return Counts(int(hits), int(false_alarms), int(misses), int(passes))

    @property
    def best_threshold(self) -> float:
        """The one with the highest F1."""
        true = self._counts[1]
        best = np.argmax(true.cumsum() / (self._counts.sum(0).cumsum() + true.sum()))
        return float(np.append(self._scores, self._scores[-1] - 1)[best + 1])

    def summary(self, threshold: float = 0) -> dict[str, float]:
        return self.above(threshold).summary() | {"auroc": self.auroc, "auprc": self.auprc}


def curve_of(scorer: Callable[[Array], Array], images: Iterable[tuple[Array, NDArray[np.bool_]]]) -> Curve:
    """Pool labelled images. NaN marks an invalid sample: those are flagged by rule, so they are left out."""
    curve = Curve()
    for image, truth in images:
        valid = ~np.isnan(image)
        curve.add(scorer(image)[valid], truth[valid])
    return curve


def class_summary(scores: Array, labels: Array) -> dict[str, Any]:
    """From (sample, class) scores. The confusion matrix has a row for each true class."""
    classes = scores.shape[1]
    if labels.max() >= classes:
        raise ValueError(f"the set has a label of {labels.max()}, and the model {classes} classes; check the set")
    confusion = np.bincount(labels * classes + scores.argmax(1), minlength=classes**2).reshape(classes, classes)
    right, present = confusion.diagonal(), confusion.any(1)
    summary = {
        "accuracy": float(right.sum() / len(labels)),
        "balanced_accuracy": float(np.mean(right[present] / confusion.sum(1)[present])),
    }
    if classes == 2:
        summary["auc"] = Curve().add(scores[:, 1] - scores[:, 0], labels == 1).auroc
    return summary | {"samples": len(labels), "confusion": confusion.tolist()}


def mean_and_deviation(runs: list[dict[str, Any]]) -> dict[str, dict[str, float]]:
    """Of each figure over repeated runs."""
    series = {name: [run[name] for run in runs] for name, value in runs[0].items() if isinstance(value, float)}
    return {
        name: {"mean": float(np.mean(values)), "deviation": float(np.std(values, ddof=len(values) > 1))}
        for name, values in series.items()
    }
