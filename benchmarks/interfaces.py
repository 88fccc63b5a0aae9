"""Every entry point on tiny and awkward inputs, to find the slow corners."""

import functools
import os
import sys
import tempfile
from typing import Any

import numpy as np

import spikeflag
from benchmarks import peers
from benchmarks.common import COMMAND, command, main, seconds, table, work
from tests.telescopes import noise, sky, write_uvh5


def _row_by_row(rows: Any, model: str) -> None:
    flagger = spikeflag.Flagger(rows.shape[1], model)
    for row in rows:
        flagger.push(row)
    flagger.flush()


def python() -> None:
    def data(*shape: int) -> Any:
        values = noise(0, *shape) + 3
        values[..., ::53] += 20
        return values

    cases = {
        "1,024 x 1,024, float32": np.abs(data(1024, 1024)),
        "the same, complex": data(1024, 1024),
        "the same, 8-bit": (np.abs(data(1024, 1024)) * 8).astype(np.uint8),
        "the same, frequency first in memory": np.asfortranarray(data(1024, 1024)),
        "65,536 x 16": data(65536, 16),
        "64 x 32,768": data(64, 32768),
        "2,000 baselines of 12 x 64": data(2000, 12, 64),
        "one image of 32 x 16": data(32, 16),
        "row by row, 16 channels": data(2048, 16),
        "row by row, 1,024 channels": data(1024, 1024),
        "row by row, 32,768 channels": data(64, 32768),
    }
    rows = []
    for name, values in cases.items():
        call: Any = _row_by_row if name.startswith("row") else functools.partial(spikeflag.flag, threads=1)
        ours = [seconds(functools.partial(call, values, model), 3) for model in ("default", "paper-latency")]
        images = np.abs(values).reshape(-1, *values.shape[-2:])
        theirs = seconds(lambda images=images: [peers.flag(image) for image in images], 2)
        rows.append(
            [name, *(f"{1e9 * taken / values.size:.0f}" for taken in (*ours, theirs)), f"{theirs / ours[0]:.1f}"]
        )
    table("Nanoseconds for each sample", ["data", "default", "paper-latency", "AOFlagger, whole", "ratio"], rows)


def commands() -> None:
    lines = [
        "--help",
        "flag small.npy",
        "flag small.npy --report r.html",
        "flag a.uvh5 --in-place",
        "undo a.uvh5",
        "demo",
        "simulate mixed -o set.npz",
        "simulate hera -o hera.npz",
        "evaluate default set.npz",
        "classify images.npy",
        "report default -o r.html",
        "size default a.uvh5",
        "convert default -o a.onnx",
        "flag small.npy --backend lava",
        "verify default",
        "train paper-latency --data set.npz --steps 1",
        "to_netx ckpt.pt",
    ]
    with tempfile.TemporaryDirectory(dir=work("").absolute()) as folder:
        os.chdir(folder)
        np.save("small.npy", sky(0)[0])
        np.save("images.npy", np.zeros((10, 28, 28), np.uint8))
        write_uvh5("a.uvh5")
        command(COMMAND, "demo")  # compiles
        rows = []
        for line in lines:
            start = (
                [sys.executable, "-m", "export.to_netx"] if line.startswith("to_netx") else [COMMAND, line.split()[0]]
            )
            rows.append([f"`{line}`", f"{command(*start, *line.split()[1:])[0]:.2f}"])
    table("Whole commands on tiny inputs", ["command", "seconds"], rows)


if __name__ == "__main__":
    main(python, commands)
