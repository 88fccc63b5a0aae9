"""Names that people type: finding what they mean, or the nearest."""

import difflib
import functools
from collections.abc import Iterable
from pathlib import Path


def suggest(word: str, known: Iterable[str]) -> str:
    """The remedy for a word that is not among `known`."""
    choices = sorted(known)
    by_lower = {choice.lower(): choice for choice in choices}
    close = [by_lower[near] for near in difflib.get_close_matches(word.lower(), by_lower, 1)]
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}"


def choose(word: str, known: Iterable[str], what: str) -> str:
    """`word`, if it is among `known`."""
    if word not in (choices := list(known)):
        raise ValueError(f"there is no {what} {word!r}; {suggest(str(word), choices)}")
    return word


@functools.cache
def _bundled(folder: Path, suffix: str) -> dict[str, Path]:
    return {path.stem: path for path in folder.glob(f"*{suffix}")}


def locate(name: str | Path, folder: Path, suffix: str, what: str) -> Path:
    """The path of a bundled file by its name, or of a user's own."""
    bundled = _bundled(folder, suffix)
    if isinstance(name, str) and name in bundled:
        return bundled[name]
    if not Path(name).is_file():
        raise FileNotFoundError(f"{name} is neither a file nor a bundled {what}; {suggest(str(name), bundled)}")
    return Path(name)
