"""The one rule for every output: it replaces only an earlier output of the same kind, and never an input.

A command calls `check_output` before it starts work, and writes within `writing`. Where a format could also hold
someone's data, our files carry a mark that the format's readers ignore.
"""

import contextlib
import io
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from spikeflag_base.files import atomic, check_writable

_HEAD_BYTES = 1 << 12


class Kind(NamedTuple):
    """A kind of output. `mark` is for a finished draft that `is_ours` would not yet know."""

    name: str  # as in "is not a report that spikeflag wrote"
    is_ours: Callable[[Path], bool]
    mark: Callable[[Path], None] = lambda draft: None


def starting(name: str, pattern: bytes) -> Kind:
    """A kind whose first 4 kB match a regular expression."""

    def is_ours(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(re.match(pattern, file.read(_HEAD_BYTES), re.DOTALL))

    return Kind(name, is_ours)


def toml(name: str) -> Kind:
    """The mark is a comment on the first line."""
    line = f"# This is {name} that spikeflag wrote, and may replace. Remove this line to keep it.\n".encode()

    def mark(draft: Path) -> None:
        draft.write_bytes(line + draft.read_bytes())

    return starting(name, re.escape(line))._replace(mark=mark)


def npy(name: str) -> Kind:
    """The mark is a second array after the first, which is the only one that `numpy.load` reads."""
    text = f"spikeflag: {name}".encode()

    def is_ours(path: Path) -> bool:
        with path.open("rb") as file:
            file.seek(-len(text), io.SEEK_END)
            return file.read() == text

    def mark(draft: Path) -> None:
        import numpy as np

        with draft.open("ab") as file:
            np.save(file, np.bytes_(text))

    return Kind(name, is_ours, mark)


def npz(name: str) -> Kind:
    """The mark is the archive's comment."""
    comment = f"spikeflag: {name}".encode()

    def is_ours(path: Path) -> bool:
        with zipfile.ZipFile(path) as archive:
            return archive.comment == comment

    def mark(draft: Path) -> None:
        with zipfile.ZipFile(draft, "a") as archive:
            archive.comment = comment

    return Kind(name, is_ours, mark)


def hdf5(name: str, member: str, text: bytes | None = None) -> Kind:
    """A file whose writer gives it this group, or this dataset or attribute of the root with that `text`."""

    def is_ours(path: Path) -> bool:
        import h5py

        with h5py.File(path, "r") as handle:
            if text is None:
                return member in handle
            return bool((handle[member][()] if member in handle else handle.attrs[member]) == text)

    return Kind(name, is_ours)


def _replaceable(path: Path, kind: Kind) -> bool:
    if not path.exists() or not path.stat().st_size:
        return True
    try:
        return kind.is_ours(path)
    except Exception:  # a reader raises nearly anything for a file of another format
        return False


def check_output(path: Path, kind: Kind, *inputs: str | Path | None) -> None:
    """Refuse a name that cannot be written, or whose file would be lost. An input may be a bundled name, or None."""
    check_writable(path)
    if path.exists() and any(given and Path(given).exists() and path.samefile(given) for given in inputs):
        raise ValueError(f"{path} is also an input, and would be lost; choose another name for the output")
    if not _replaceable(path, kind):
        raise FileExistsError(
            f"{path} exists and is not {kind.name} that spikeflag wrote, so it is kept; "
            "name another file for the output, or remove this one first"
        )


@contextlib.contextmanager
def writing(path: Path, kind: Kind) -> Iterator[Path]:
    """Give a draft, which is marked and takes the place of `path` if the block ends well."""
    check_output(path, kind)
    with atomic(path) as draft:
        yield draft
        kind.mark(draft)
        check_output(path, kind)  # another program may have put a file there meanwhile
