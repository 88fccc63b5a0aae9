"""`spikeflag.flag_visibilities`, which judges an array's baselines and polarisations together."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from observations.frequencies import Protect, ranges_of
from runtime.arrays.detector import ArrayDetector
from runtime.arrays.memory import band_of, check_visibilities, flag_array
from runtime.detector import checked_axes, cores
from sim.model import Model
from spikeflag_base.arrays import Booleans


def flag_visibilities(
    vis: ArrayLike,
    antenna1: ArrayLike,
    antenna2: ArrayLike,
    model: str | Path | Model | None = None,
    backend: str = "fast",
    mask: ArrayLike | None = None,
    sensitivity: float = 1,
    protect: Protect = (),
    threads: int | None = None,
    polarisations: Sequence[str] | None = None,
    separate_polarisations: bool = False,
    frequencies: ArrayLike | None = None,
    integration: float | None = None,
) -> Booleans:
    """Flag complex (time, baseline, frequency, polarisation) visibilities. Returns booleans of the same shape.

    `antenna1` and `antenna2` number each baseline's antennas; the numbers need not be consecutive. `polarisations`
    names the last axis, and four that are not named are XX, XY, YX and YY. A detection flags every polarisation, unless
    `separate_polarisations` has each judged on its own. `model` is `array` unless it is named; a model for one stream,
    such as `default`, judges each baseline and polarisation alone. The rest is as for `spikeflag.flag`.
    """
    if np.ndim(vis) != 4:
        raise ValueError(
            f"the visibilities have the shape {np.shape(vis)}; they need (time, baseline, frequency, polarisation)"
        )
    _, _, channels, count = np.shape(vis)
    axes = checked_axes(frequencies, integration, channels)
    band = band_of(antenna1, antenna2, channels, count, polarisations, ranges_of(protect), axes)
    array, old = check_visibilities(vis, mask, band)
    with ArrayDetector(model, backend, sensitivity) as detector:
        threads = (threads or cores()) if detector.backend.parallel else 1
        if not separate_polarisations or count < 2:
            return flag_array(detector, array, old, band, threads)
        flags = np.empty(array.shape, bool)
        for one in (slice(p, p + 1) for p in range(count)):
            own = band._replace(cross=band.cross[one], apart=True)
            flags[..., one] = flag_array(
                detector, array[..., one], None if old is None else old[..., one], own, threads
            )
        return flags
