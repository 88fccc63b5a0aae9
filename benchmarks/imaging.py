"""What flagging does for an image: its noise and a source's flux, after each of several flaggers.

`SPIKEFLAG_TRICOLOUR` names the `tricolour` program, and `SPIKEFLAG_CASA` a Python that has `casatasks`. Each needs an
environment of its own, and one that is not named is left out.
"""

import functools
import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import spikeflag
from benchmarks import peers
from benchmarks.common import main, table, work
from observations.formats.uvdata import offline_and_quiet
from observations.scenes import arrays, telescope
from spikeflag_base.arrays import Array, Booleans
from tests import telescopes

ANTENNAS, TIMES, CHANNELS, SCENES = 20, 64, 128, 4
FLUX, PIXELS, SOURCE = 0.5, 33, (20, 10)  # over the noise in one visibility; the image's side; the source's pixel
_CASA = """
import sys
from casatasks import flagdata
for path in sys.argv[1:]:
    flagdata(path, mode="rflag", datacolumn="data", flagbackup=False)
"""


class Observed(NamedTuple):
    scene: arrays.ArrayScene
    u: Array  # (time, baseline, frequency), in turns for each pixel
    v: Array


def observe(seed: int) -> Observed:
    """A calibrated array that turns under one source, with the interference of our own test scenes."""
    rng = np.random.default_rng([7, seed])
    at = telescope.layout(rng, ANTENNAS, 4, complete=True)
    apart = (at.places[at.antenna1] - at.places[at.antenna2]) @ [1, 1j]
    uv = 0.1 * apart[:, None] * np.exp(0.2j * np.arange(TIMES) / TIMES)[:, None, None] * np.linspace(1, 1.1, CHANNELS)
    vis = telescope.noise(rng, TIMES, len(apart), CHANNELS, 4)
    vis[..., ::3] += (
        FLUX * telescope.turns(-(uv.real * (SOURCE[0] - PIXELS // 2) + uv.imag * (SOURCE[1] - PIXELS // 2)))[..., None]
    )
    return Observed(arrays.interfered(rng, at, vis, FLUX), uv.real, uv.imag)


def measure(observed: Observed, flaggers: dict[str, Booleans]) -> dict[str, tuple[float, float, float]]:
    """From a plain Fourier transform of Stokes I: the flagged share, the noise beside the source, and its flux."""
    offsets, found = np.arange(PIXELS) - PIXELS // 2, {}
    along, up = (
        telescope.turns(each.reshape(-1, 1).astype(np.float32) * offsets.astype(np.float32)) for each in observed[1:]
    )
    stokes, fringe = observed.scene.vis[..., ::3].mean(-1).ravel(), (along[:, SOURCE[0]] * up[:, SOURCE[1]]).conj()
    for name, flags in flaggers.items():
        kept = ~(flags if flags.ndim == 3 else flags[..., ::3].any(-1)).ravel()
        flux = float((stokes * fringe.conj())[kept].real.mean(dtype=float))
        rest = ((along * ((stokes - np.float32(flux) * fringe) * kept)[:, None]).T @ up).real / kept.sum()
        found[name] = 1 - kept.mean(), float(np.sqrt((rest**2).mean())), flux
    return found


def _write_ms(path: Path, scene: arrays.ArrayScene) -> None:
    with offline_and_quiet():
        data = telescopes.uvdata(scene.vis.reshape(-1, CHANNELS, 4)[..., [0, 3, 1, 2]], ANTENNAS)
        data.phase_to_time(data.time_array[0])
        data.data_array = scene.vis.reshape(-1, CHANNELS, 4)[..., [0, 3, 1, 2]]
        data.write_ms(str(path))


def _by_programs(observed: list[Observed], folder: Path) -> dict[str, list[Booleans]]:
    """Each peer with its default settings. Neither is let near the network or the user's home."""
    (folder / "settings.py").write_text(
        "import casadata\nmeasurespath = casadata.datapath\n"
        "measures_auto_update = data_auto_update = telemetry_enabled = crashreporter_enabled = False\n"
    )
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "CASASITECONFIG": str(folder / "settings.py")}
    for k, each in enumerate(observed):
        _write_ms(folder / f"{k}.ms", each.scene)
    found, run = {}, functools.partial(subprocess.run, cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL)
    for name, variable in ("CASA's rflag", "SPIKEFLAG_CASA"), ("tricolour", "SPIKEFLAG_TRICOLOUR"):
        if program := os.environ.get(variable):
            paths = [shutil.copytree(folder / f"{k}.ms", folder / f"{variable}{k}.ms") for k in range(len(observed))]
            calls = [[program, path] for path in paths] if name == "tricolour" else [[program, "-c", _CASA, *paths]]
            with ThreadPoolExecutor() as pool:  # off a terminal, tricolour's progress bar holds each run for 5 minutes
                list(pool.map(run, calls))
            found[name] = [telescopes.column(path).reshape(TIMES, -1, CHANNELS, 4) for path in paths]
    return found


def imaging() -> None:
    observed, results = [observe(seed) for seed in range(SCENES)], []
    with tempfile.TemporaryDirectory(dir=work("")) as folder:
        programs = _by_programs(observed, Path(folder).absolute())
    for k, each in enumerate(observed):
        scene = each.scene
        flags = {"no flagging": np.zeros_like(scene.truth), "AOFlagger": peers.flag_baselines(scene.vis)}
        flags |= {name: found[k] for name, found in programs.items()}
        flags |= {
            "spikeflag": spikeflag.flag_visibilities(scene.vis, scene.antenna1, scene.antenna2),
            "the true mask": scene.truth,
        }
        results.append(measure(each, flags))
    ideal, rows = (4 * observed[0].scene.truth.size) ** -0.5, []
    for name in results[0]:
        shares, noises, fluxes = np.array([result[name] for result in results]).T
        rows.append(
            [
                name,
                f"{shares.mean():.1%}",
                *(", ".join(f"{x:.3g}" for x in xs) for xs in (noises / ideal, fluxes / FLUX)),
            ]
        )
    table(
        f"Images of {SCENES} scenes",
        ["flags", "flagged", "noise over that of clean data", "flux over the true one"],
        rows,
    )


if __name__ == "__main__":
    main(imaging)
