"""Labelled sets: images of (time, frequency), each with its true mask."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from observations.formats import open_observation
from observations.samples import in_time_order
from observations.streams import Joined
from observations.table import Flags
from spikeflag_base.arrays import MAX_LOADED_BYTES, load_member, member_sizes
from spikeflag_base.files import atomic

Image = tuple[NDArray[Any], Flags]


def write_set(path: Path, images: Iterable[Image], shape: tuple[int, int, int]) -> float:
    """Write arrays `data` and `mask`, (image, time, frequency); return the masked share."""
    if path.suffix != ".npz":
        raise ValueError(f"a set is a .npz file, and {path} is not named so; end the name in .npz")
    if 4 * np.prod(shape, dtype=float) > MAX_LOADED_BYTES:
        raise ValueError(f"a set of the shape {shape} would pass the 4 GiB limit for .npz; make several smaller ones")
    with atomic(path) as draft:
        data, mask = np.empty(shape, np.float32), np.empty(shape, bool)
        for k, image in enumerate(images):
            data[k], mask[k] = image
        np.savez(draft, data=data, mask=mask)
    return float(mask.mean())


def _set_images(path: Path) -> Iterator[list[Image]]:
    data, mask = load_member(path, "data"), load_member(path, "mask")
    if data.ndim < 2 or data.shape != mask.shape or not data.size or not np.isin(mask, (0, 1)).all():
        raise ValueError(
            f"{path} has data of the shape {data.shape} and a mask of {mask.shape}; both must be "
            "(image, time, frequency), and the mask all 0 or 1"
        )
    shape = (-1, *data.shape[-2:])
    return ([image] for image in zip(data.reshape(shape), mask.reshape(shape).astype(bool), strict=True))


def _flagged_images(path: Path, longest: int) -> Iterator[list[Image]]:
    with open_observation(path) as observation:
        for index, table in enumerate(observation.tables):
            if table.stored_flags(np.arange(1)) is None:
                raise ValueError(
                    f"{path} holds no flags to use as labels; give a flagged file, or a .npz of data and mask"
                )
            windows = np.broadcast_to(table.window_ids, table.channels)
            step = max(longest // (table.channels * table.polarisations), 64)
            for stream in Joined([observation], index).streams():
                for start in range(0, len(stream), step):
                    rows = np.asarray(stream[start : start + step])
                    data, mask = in_time_order(table.samples, rows), in_time_order(table.old_flags, rows)
                    parts = [
                        (windows == number, p) for number in np.unique(windows) for p in range(table.polarisations)
                    ]
                    yield [(data[:, channels, p], mask[:, channels, p]) for channels, p in parts]


def labelled_groups(path: Path, longest: int = 1 << 24) -> Iterator[list[Image]]:
    """A set's images, or a flagged observation's streams with their flags as the labels.

    The images of a group belong together, as a baseline's polarisations do, so no split may part them.
    """
    if path.suffix.lower() == ".npz" and member_sizes(path):
        return _set_images(path)
    return _flagged_images(path, longest)
