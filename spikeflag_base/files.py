"""Files that appear whole or not at all."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path


def check_writable(path: Path) -> None:
    """Refuse an output path before the work that would fill it starts."""
    folder = path.absolute().parent
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name a file to write")
    if not folder.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {folder} does not exist; create it first")
    if not (os.access(folder, os.W_OK) and folder.stat().st_mode & 0o222):
        raise PermissionError(f"cannot write {path}: the folder {folder} is read-only; choose another with -o")


def check_apart(output: Path, *inputs: Path) -> None:
    """Refuse to write over a file that is being read."""
    for path in inputs:
        if output.exists() and path.exists() and output.samefile(path):
            raise ValueError(f"{output} is also an input, and would be lost; choose another name for the output")


def check_exists(path: Path) -> None:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist; check the name and the current folder")


def sync(path: Path) -> None:
    """Wait until a file, or a folder's entries, are on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Give a draft to write. It takes the place of `path` if the block ends well, and is removed if not."""
    check_writable(path)
    with tempfile.TemporaryDirectory(prefix=".spikeflag-", dir=path.absolute().parent) as folder:
        draft = Path(folder, path.name)
        yield draft
        sync(draft)
        draft.replace(path)
