"""Opening a file by what it holds. Each format is one module with an `open_file(path, choices, stack)`."""

import contextlib
import importlib
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import h5py

from observations.damage import blaming
from observations.table import Choices, Observation, check_whole
from spikeflag_base.files import check_exists

_BY_MEMBER = {"table.dat": "measurement_set", "visdata": "uvdata"}
_BY_SUFFIX = {
    ".npy": "arrays", ".npz": "arrays", ".uvfits": "uvdata", ".fil": "filterbank",
    ".fits": "fits", ".fit": "fits", ".fts": "fits", ".sf": "fits",
    ".uvh5": "hdf5", ".h5": "hdf5", ".hdf5": "hdf5",
}  # fmt: skip
_KNOWN = "a Measurement Set, UVH5, UVFITS, MIRIAD, filterbank, PSRFITS, a FITS spectrum, .npy, .npz or HDF5"


def _unpacked(path: Path, stack: contextlib.ExitStack) -> Path:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    with tarfile.open(path) as archive:
        check_whole(path, sum(member.size for member in archive), "unpack it first")
        archive.extractall(folder, filter="data")
    found = [entry for entry in folder.iterdir() if entry.is_dir()]
    if len(found) != 1:
        raise ValueError(f"{path} does not hold exactly one observation; unpack it, and name the one to flag")
    return found[0]


def _reader(path: Path) -> str:
    name = path.name.lower()
    if path.is_dir():
        reader = next((reader for member, reader in _BY_MEMBER.items() if (path / member).exists()), None)
    else:
        reader = _BY_SUFFIX.get(Path(name.removesuffix(".gz")).suffix) or ("hdf5" if h5py.is_hdf5(path) else None)
    if reader is None:
        raise ValueError(f"{path} is of no format that we read; give {_KNOWN}")
    return reader


@contextlib.contextmanager
def open_observation(path: Path, choices: Choices = Choices()) -> Iterator[Observation]:  # noqa: B008
    """Open a file for reading. A folder packed with tar is unpacked to a temporary one."""
    check_exists(path)
    with contextlib.ExitStack() as stack:
        with blaming(path):
            packed = path.name.lower().endswith((".tar", ".tar.gz", ".tgz"))
            source = _unpacked(path, stack) if packed else path
            observation = importlib.import_module(f"{__name__}.{_reader(source)}").open_file(source, choices, stack)
        if not any(table.rows * table.channels * table.polarisations for table in observation.tables):
            raise ValueError(f"{path} holds no samples, so there is nothing to flag")
        observation.path, observation.editing = path, None if packed else observation.editing
        yield observation
