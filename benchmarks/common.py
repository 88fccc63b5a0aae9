"""What the benchmarks share: their folders, a clock, and Markdown tables."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

from spikeflag_base.files import atomic

T = TypeVar("T")
WORK = Path("build/benchmarks")  # checkpoints and results, so that a run goes on where it stopped
COMMAND = str(Path(sys.executable).with_name("spikeflag"))


def data_folder() -> Path:
    if not (folder := os.environ.get("SPIKEFLAG_DATA")):
        sys.exit("set SPIKEFLAG_DATA to the folder that holds radio/, eeg/ and mnist/")
    return Path(folder)


def work(name: str) -> Path:
    WORK.mkdir(parents=True, exist_ok=True)
    return WORK / name


def remembered(name: str, compute: Callable[[], T]) -> T:
    """Remove the work folder to measure afresh."""
    if not (path := work(f"{name}.json")).exists():
        text = json.dumps(compute())
        with atomic(path) as draft:
            draft.write_text(text)
    return cast(T, json.loads(path.read_text()))


def seconds(job: Callable[[], object], repeats: int = 5, clock: Callable[[], float] = time.process_time) -> float:
    """The least of some runs, in CPU time unless another clock is given."""
    times = []
    for _ in range(repeats):
        started = clock()
        job()
        times.append(clock() - started)
    return min(times)


class Usage(NamedTuple):
    wall_s: float
    cpu_s: float  # of all its threads and children
    peak_mb: float


def usage(*words: object, **environment: str) -> Usage:
    """Run a program. A small parent starts it, as a child inherits the peak of resident memory."""
    script = (
        "import resource, subprocess, sys, time; started = time.perf_counter();"
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
        "used = resource.getrusage(resource.RUSAGE_CHILDREN);"
        "print(time.perf_counter() - started, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)"
    )
    figures = subprocess.check_output([sys.executable, "-c", script, *map(str, words)], env=os.environ | environment)
    return Usage(*map(float, figures.split()))


def command(*words: object) -> tuple[float, float]:
    """A program's wall time and peak resident megabytes."""
    used = usage(*words)
    return used.wall_s, used.peak_mb


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(f'{cell:.3f}' if isinstance(cell, float) else str(cell) for cell in row)} |", flush=True)


def main(*parts: Callable[[], None]) -> None:
    """Run the parts named on the command line, or all."""
    for part in parts:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
