"""The stamp that says which of our formats an HDF5 file is, and in which version.

Text that we read back has a fixed length: HDF5 keeps other text in a heap, and loops for ever if that is damaged.
"""

from pathlib import Path

import h5py
import numpy as np

from observations.damage import blaming


def stamp(handle: h5py.File, name: str, version: int) -> None:
    handle.attrs.update(format=np.bytes_(name), format_version=version)


def has_format(handle: h5py.File, name: str) -> bool:
    return np.array_equal(handle.attrs.get("format", b""), name.encode())


def check_format(path: Path, handle: h5py.File, name: str, version: int) -> None:
    with blaming(path):
        ours, found = has_format(handle, name), str(handle.attrs.get("format_version"))
    if not ours:
        raise ValueError(f"{path} does not hold {name}; check the name")
    if found != str(version):
        raise ValueError(f"{path} has the format version {found}, and we read {version}; upgrade spikeflag")
