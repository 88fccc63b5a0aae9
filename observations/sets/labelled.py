"""Labelled sets: images of (time, frequency), each with its true mask."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from observations.formats import open_observation
from observations.samples import in_time_order
from observations.sets import published
from observations.streams import Joined
from observations.table import Flags
from spikeflag_base import outputs
from spikeflag_base.arrays import MAX_LOADED_BYTES, Array, load_member

Image = tuple[Array, Flags]
SET = outputs.npz("a simulated set")


class Group(NamedTuple):
    """Images that belong together, as a baseline's polarisations do. No split may part groups with the same key."""

    key: tuple[object, ...]
    images: list[Image]


def check_set(path: Path, shape: tuple[int, ...], dtype: type[np.number]) -> None:
    if path.suffix != ".npz":
        raise ValueError(f"a set is a .npz file, and {path} is not named so; end the name in .npz")
    if np.dtype(dtype).itemsize * np.prod(shape, dtype=float) > MAX_LOADED_BYTES:
        raise ValueError(f"a set of the shape {shape} would pass the 4 GiB limit for .npz; make several smaller ones")


def write_set(path: Path, images: Iterable[Image], shape: tuple[int, int, int]) -> float:
    """Write arrays `data` and `mask`, (image, time, frequency); return the masked share."""
    check_set(path, shape, np.float32)
    with outputs.writing(path, SET) as draft:
        data, mask = np.empty(shape, np.float32), np.empty(shape, bool)
        for k, image in enumerate(images):
            data[k], mask[k] = image
        np.savez(draft, data=data, mask=mask)
    return float(mask.mean())


def _set_images(path: Path) -> Iterator[Image]:
    data, mask = load_member(path, "data"), load_member(path, "mask")
    if data.ndim < 2 or data.shape != mask.shape or not data.size or not np.isin(mask, (0, 1)).all():
        raise ValueError(
            f"{path} has data of the shape {data.shape} and a mask of {mask.shape}; both must be "
            "(image, time, frequency), and the mask all 0 or 1"
        )
    shape = (-1, *data.shape[-2:])
    return zip(data.reshape(shape), mask.reshape(shape).astype(bool), strict=True)


def _flagged_images(path: Path, longest: int) -> Iterator[Group]:
    with open_observation(path) as observation:
        for index, table in enumerate(observation.tables):
            if table.stored_flags(np.arange(1)) is None:
                raise ValueError(
                    f"{path} holds no flags to use as labels; give a flagged file, or a .npz of data and mask"
                )
            windows = np.broadcast_to(table.window_ids, table.channels)
            step = max(longest // (table.channels * table.polarisations), 64)
            for stream in Joined([observation], index).streams():
                labels = table.labels
                key = tuple(sorted(int(labels[f"antenna{k}"][stream[0]]) for k in (1, 2))) if labels else (path.name,)
                for start in range(0, len(stream), step):
                    rows = np.asarray(stream[start : start + step])
                    data, mask = in_time_order(table.samples, rows), in_time_order(table.old_flags, rows)  # type: ignore[arg-type]
                    parts = [
                        (windows == number, p) for number in np.unique(windows) for p in range(table.polarisations)
                    ]
                    yield Group(key, [(data[:, channels, p], mask[:, channels, p]) for channels, p in parts])


def labelled_groups(path: Path, split: str = "test", longest: int = 1 << 24) -> Iterator[Group]:
    """A set's images, or a flagged observation's baselines with their flags as the labels.

    `split` matters only for a published set, which holds both `train` and `test` images.
    """
    if published.is_published(path):
        images = published.images(path, split)
    elif path.suffix.lower() == ".npz":
        images = _set_images(path)
    else:
        return _flagged_images(path, longest)
    return (Group((path.name, k), [image]) for k, image in enumerate(images))
