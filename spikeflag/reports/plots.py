"""What the reports' pictures share, and that of tuning."""

import base64
import io
import warnings
from typing import Any

import numpy as np
from matplotlib.figure import Figure

OLD, NEW = "#9aa0a6", "#d7263d"
_DPI = 150
Trials = list[list[float]]


def new_figure(height: float, columns: int = 1, rows: int = 1, **options: Any) -> tuple[Figure, Any]:
    figure = Figure((11, height), layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


def as_uri(figure: Figure) -> str:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(buffer, format="png", dpi=_DPI)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def trade_off(objectives: list[str], trials: Trials, front: Trials, best: Trials) -> Figure:
    """The first objective against each other one. Each set of trials is (trial, objective)."""
    figure, axes = new_figure(3.6, max(len(objectives) - 1, 1), squeeze=False, sharey=True)
    names = [name.replace("energy_j", "estimated energy for each exposure (J)") for name in objectives]
    styles = {"complete trials": (OLD, 20), "unbeaten": ("#1a73e8", 20), "chosen": (NEW, 70)}
    for k, axis in enumerate(axes[0], 1):
        for values, (label, (colour, size)) in zip(map(np.array, (trials, front, best)), styles.items(), strict=True):
            ranks = np.searchsorted(np.sort(np.array(trials)[:, 0]), values[:, 0]) + 1
            axis.scatter(values[:, k] if k < len(names) else ranks, values[:, 0], size, colour, label=label)
        axis.set_xlabel(names[k] if k < len(names) else "rank")
    axes[0, 0].set_ylabel(f"{names[0]} on validation data")
    axes[0, 0].legend(fontsize=8)
    return figure
