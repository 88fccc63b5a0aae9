"""Whole commands on generated files: beside Debian's `aoflagger` program, as files grow, and in each format."""

import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from astropy.io import fits
from casacore import tables

from benchmarks.common import COMMAND, command, main, seconds, table, work
from observations.formats.uvdata import offline_and_quiet
from runtime.detector import cores
from tests import telescopes

CHANNELS, ANTENNAS, BASELINES = 512, 16, 120


def _cells(first: int, count: int, channels: int) -> Any:
    values = telescopes.noise(first, count, channels, 4) + 2
    values[:, 40::97] += 20
    values[(first + np.arange(count)) // BASELINES % 101 == 50, 100:400] += 8
    return values


def _ms(folder: str, times: int) -> Path:
    return telescopes.write_ms(
        Path(folder, f"{times}.ms"), telescopes.grid(times, ANTENNAS), [telescopes.band(CHANNELS)], _cells
    )


def _size(times: int) -> str:
    return f"{times * BASELINES * CHANNELS * 32 / 1e9:.2f} GB"


def _bare(path: Path) -> None:
    with tables.table(str(path), readonly=False, ack=False) as main_table:
        for first in range(0, main_table.nrows(), 1024):
            main_table.getcol("DATA", first, 1024)
            main_table.putcol("FLAG", main_table.getcol("FLAG", first, 1024), first, 1024)


def beside_aoflagger() -> None:
    with tempfile.TemporaryDirectory(dir=work("")) as folder:
        path = _ms(folder, 1100)
        command(COMMAND, "flag", _ms(folder, 40))  # compiles
        times = {"a bare read of DATA and rewrite of FLAG": seconds(lambda: _bare(path), 2, time.perf_counter)}
        times["`spikeflag flag`, to a side file"] = command(COMMAND, "flag", path)[0]
        times["`spikeflag flag --in-place`"] = command(COMMAND, "flag", path, "--in-place")[0]
        command(COMMAND, "undo", path)
        times["`aoflagger`"] = theirs = command("aoflagger", "-j", cores(), path)[0]
    rows = [[name, f"{taken:.1f}", f"{theirs / taken:.1f}"] for name, taken in times.items()]
    table(
        f"A Measurement Set of {_size(1100)}, on {cores()} cores", ["", "seconds", "times as fast as aoflagger"], rows
    )


def growth() -> None:
    rows = []
    for times in 210, 2100:
        with tempfile.TemporaryDirectory(dir=work("")) as folder:
            taken, peak = command(COMMAND, "flag", _ms(folder, times), "--in-place")
        rows.append([_size(times), f"{taken:.1f}", f"{peak:.0f}"])
    table("In place, as a Measurement Set grows", ["data", "seconds", "peak MB"], rows)


def formats() -> None:
    rows, values = [], _cells(0, 128 * BASELINES, CHANNELS)
    spectra = (np.abs(values).transpose(2, 0, 1).reshape(-1, 2 * CHANNELS) * 8 + 20).clip(0, 255).astype(np.uint8)
    source = telescopes.uvdata(values, ANTENNAS)
    with offline_and_quiet():
        source.phase_to_time(source.time_array[0])

    def dataset(path: Path) -> None:
        with h5py.File(path, "w") as handle:
            handle["data"] = spectra

    writers: dict[str, Any] = {
        "a.ms": lambda path: shutil.move(_ms(str(path.parent), 128), path),
        "a.uvh5": lambda path: source.write_uvh5(str(path)),
        "a.uvfits": lambda path: source.write_uvfits(str(path)),
        "a.uv": lambda path: source.write_miriad(str(path)),
        "a.fil": lambda path: telescopes.write_filterbank(path, spectra),
        "psr.fits": lambda path: telescopes.write_psrfits(path, spectra),
        "a.fits": lambda path: fits.writeto(path, spectra, fits.Header({"CTYPE1": "FREQ"})),
        "a.npy": lambda path: np.save(path, spectra),
        "a.h5": dataset,
    }
    for name, write in writers.items():
        with tempfile.TemporaryDirectory(dir=work("")) as folder:
            with offline_and_quiet():
                write(path := Path(folder, name).absolute())
            taken, peak = min(command(COMMAND, "flag", path) for _ in range(2))
        rows.append([f"`{name}`", f"{taken:.1f}", f"{peak:.0f}"])
    table(f"`spikeflag flag` on {values.size / 1e6:.0f} million samples", ["file", "seconds", "peak MB"], rows)


if __name__ == "__main__":
    main(beside_aoflagger, growth, formats)
