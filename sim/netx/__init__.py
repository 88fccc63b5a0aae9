"""The model file, which is HDF5.

A chain that stock `lava.lib.dl.netx.hdf5.Network` runs exactly is written as plain netx (`plain`). Any other network
has no `layer` group, so that stock netx refuses it, and lists its layers and edges under `graph` (`graphs`). Anyone's
netx file can be read (`reading`).
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import h5py

from sim.network import Network
from sim.netx import graphs, plain, reading
from sim.netx.fields import GROUP, MAX_VALUES, read_value
from sim.netx.plain import why_not_plain
from sim.units import Shape
from spikeflag_base.names import locate

__all__ = ["BUNDLED", "GROUP", "MAX_VALUES", "opened", "read", "read_value", "why_not_plain", "write"]

FORMAT_VERSION = 3
BUNDLED = Path(__file__).parent.with_name("models")
_LFS_POINTER = b"version https://git-lfs"


def write(handle: h5py.File, network: Network) -> None:
    handle.create_group(GROUP).attrs["format_version"] = FORMAT_VERSION
    (graphs if why_not_plain(network) else plain).write(handle, network)


def read(handle: h5py.File, count: int | None = None, input_shape: Shape | None = None) -> Network:
    """The network in a file, or in its first `count` entries."""
    if graphs.GRAPH not in handle:
        return reading.read(handle, count, input_shape)
    if count is not None:
        raise ValueError("it is a graph, which has no first layers to keep; probe the layer that you want")
    return graphs.read(handle)


def check_is_hdf5(path: Path, name: object, otherwise: str) -> None:
    """Refuse a file that is not HDF5, with the remedy `otherwise` unless Git LFS has left a pointer in its place."""
    if not h5py.is_hdf5(path):
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                otherwise = (
                    "a Git LFS pointer, and not the file that it points to; in its repository, run: git lfs pull"
                )
        raise ValueError(f"{name} is {otherwise}")


@contextlib.contextmanager
def opened(source: str | Path) -> Iterator[h5py.File]:
    """Open a model by its path or bundled name. Whatever is wrong with it becomes a ValueError that names it."""
    path = locate(source, BUNDLED, ".net", "model")
    check_is_hdf5(path, source, f"no netx HDF5 model; if it is a checkpoint, run: python -m export.to_netx {source}")
    try:
        with h5py.File(path, "r") as handle:
            version = str(handle[GROUP].attrs.get("format_version") if GROUP in handle else FORMAT_VERSION)
            if version not in map(str, range(1, FORMAT_VERSION + 1)):
                raise ValueError(
                    f"it has the format version {version}, and we read up to {FORMAT_VERSION}; upgrade spikeflag"
                )
            yield handle
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None
    except (OSError, KeyError, RuntimeError, TypeError) as error:  # what h5py raises for damaged contents
        raise ValueError(f"{source} is cut short or damaged ({error}); copy or export it again") from None
