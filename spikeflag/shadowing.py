"""Our packages have short names, and Python prefers a file of the same name beside a user's script."""

import importlib.util
import sys
from pathlib import Path

PACKAGES = ("export", "train", "runtime", "sim", "coding", "observations", "hardware_profiles")


def check() -> None:
    root = Path(__file__).resolve().parents[1]
    for name in PACKAGES:
        spec = None if name in sys.modules else importlib.util.find_spec(name)
        origin = getattr(sys.modules.get(name), "__file__", None) or (spec and spec.origin)
        if origin and Path(origin).resolve().parent != root / name:
            path = Path(origin).parent if Path(origin).stem == "__init__" else Path(origin)
            raise ImportError(
                f"{path} hides spikeflag's own package {name!r}; rename it, for example to my_{path.name}"
            )
