"""The HERA and LOFAR sets of Mesarcik et al. (Zenodo record 6724065).

Each is a pickled list of training images and masks, then test images and masks, all (image, time, frequency, 1). It is
converted once, to HDF5 beside it, which is read an image at a time. Only small files of that layout have been tried.
"""

import codecs
import hashlib
import pickle
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from observations.damage import blaming
from observations.stamps import check_format, stamp
from observations.table import Flags
from spikeflag_base import hdf5
from spikeflag_base.arrays import Array
from spikeflag_base.files import atomic, check_exists

FORMAT, FORMAT_VERSION = "a spikeflag labelled set", 1
SUFFIX = ".set.h5"
MAX_BYTES = 16 << 30  # a pickle can only be loaded whole


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        allowed = {
            "numpy.ndarray": np.ndarray,
            "numpy.dtype": np.dtype,
            "numpy.core.multiarray._reconstruct": np.zeros(0).__reduce__()[0],
            "numpy.core.numeric._frombuffer": np.zeros(1).__reduce_ex__(5)[0],
            "_codecs.encode": codecs.encode,  # how protocol 2 spells bytes
        }
        if (wanted := f"{module}.{name}".replace("numpy._core", "numpy.core")) not in allowed:
            raise PermissionError(f"the pickle asks for {wanted}, and only NumPy arrays are loaded; check its source")
        return allowed[wanted]


def _unpickled(path: Path) -> list[Array]:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than 16 GiB, and a pickle can only be loaded whole; split it")
    with blaming(path), path.open("rb") as file:
        arrays = _ArraysOnly(file).load()
    if not (
        isinstance(arrays, list | tuple)
        and len(arrays) == 4
        and all(isinstance(a, np.ndarray) and a.dtype.kind in "biuf" and a.shape[3:] == (1,) for a in arrays)
        and (arrays[0].shape, arrays[2].shape) == (arrays[1].shape, arrays[3].shape)
    ):
        raise ValueError(f"{path} must hold [train_x, train_y, test_x, test_y], each (image, time, frequency, 1)")
    return [array[..., 0] for array in arrays]


def _convert(path: Path, target: Path, source: bytes) -> None:
    """Test images that are also in training are dropped."""
    train_x, train_y, test_x, test_y = _unpickled(path)
    trained = {hashlib.sha256(image.tobytes()).digest() for image in train_x}
    unseen = [k for k, image in enumerate(test_x) if hashlib.sha256(image.tobytes()).digest() not in trained]
    with atomic(target) as draft, hdf5.create(draft) as handle:
        stamp(handle, FORMAT, FORMAT_VERSION)
        handle.attrs.update(source=np.bytes_(source), dropped_test_images=len(test_x) - len(unseen))
        for split, data, mask in ("train", train_x, train_y), ("test", test_x[unseen], test_y[unseen]):
            handle[f"{split}/data"], handle[f"{split}/mask"] = data, mask.astype(bool, copy=False)


def _converted(path: Path) -> Path:
    target, status = path.with_name(path.name + SUFFIX), path.stat()
    source = f"{status.st_size} bytes at {status.st_mtime_ns}".encode()
    if target.exists():
        with blaming(target), h5py.File(target, "r") as handle:
            check_format(target, handle, FORMAT, FORMAT_VERSION)
            if handle.attrs["source"] == source:
                return target
    _convert(path, target, source)
    return target


def is_published(path: Path) -> bool:
    return path.name.lower().endswith((".pkl", SUFFIX))


def images(path: Path, split: str) -> Iterator[tuple[Array, Flags]]:
    """From the pickle, or from its converted form alone."""
    check_exists(path)
    path = path if path.name.lower().endswith(SUFFIX) else _converted(path)
    with blaming(path), h5py.File(path, "r") as handle:
        check_format(path, handle, FORMAT, FORMAT_VERSION)
        yield from zip(handle[f"{split}/data"], handle[f"{split}/mask"], strict=True)
