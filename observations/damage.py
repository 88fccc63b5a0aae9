"""Saying which file is damaged."""

import contextlib
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Libraries raise nearly anything for a damaged file, and seldom name it."""
    try:
        yield
    except (ImportError, MemoryError, PermissionError):
        raise
    except Exception as error:
        if type(error) in (ValueError, FileNotFoundError) and path.name in str(error):
            raise
        raise ValueError(f"{path} is cut short or damaged ({type(error).__name__}: {error}); copy it again") from error
