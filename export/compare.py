"""Comparing spike trains."""

import numpy as np
from numpy.typing import NDArray


class Mismatch(ValueError):
    """Two runs that should be equal are not."""


def require_equal(where: str, names: tuple[str, str], a: NDArray[np.bool_], b: NDArray[np.bool_], remedy: str) -> None:
    """Name the first step and neuron at which two (time, *shape) trains differ."""
    if a.shape != b.shape:
        raise Mismatch(f"{where}: {names[0]} gives the shape {a.shape[1:]}, and {names[1]} {b.shape[1:]}; {remedy}")
    if (differ := a != b).any():
        step, *neuron = map(int, np.unravel_index(differ.argmax(), a.shape))
        fires, silent = names if a[step][tuple(neuron)] else names[::-1]
        raise Mismatch(
            f"{where}, step {step}, neuron {neuron[0] if len(neuron) == 1 else tuple(neuron)}: "
            f"it fires in {fires} and not in {silent}; {remedy}"
        )
