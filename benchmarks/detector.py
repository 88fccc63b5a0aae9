"""The bundled detectors beside AOFlagger and a bare threshold."""

import functools
import itertools
import runpy
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

import spikeflag
from benchmarks import peers
from benchmarks.common import data_folder, main, table, work
from benchmarks.peers import Case, counts
from coding.amplitude import amplitudes
from coding.bands import Bands
from coding.conditioning.axes import Axes
from coding.conditioning.state import SAMPLE_SCORES
from observations.formats import open_observation
from observations.samples import sample, widest_window
from observations.scenes import interference, scene
from observations.scenes.mixed import Scene
from observations.scenes.sky import DISPERSION_S, bell
from observations.scores import Curve
from sim.model import Model
from spikeflag_base.arrays import Array, Booleans, Floats

MODELS = ("default", "frugal")
STRENGTHS = (1, 1.5, 2, 3, 5, 10, 1000)
_SCORES_HEADER = ["set", "flagger", "precision", "recall", "F1", "backend or settings"]
Flaggers = dict[str, tuple[list[Booleans], str]]  # flags, and how they were made


def whole(pairs: Iterable[Scene]) -> list[Case]:
    return [(image, truth, ~np.isnan(image)) for image, truth in pairs]


def flags_of(model: str | Model, cases: Sequence[Case]) -> list[Booleans]:
    return [spikeflag.flag(image, model, threads=1) for image, _, _ in cases]


@functools.cache
def test_sets() -> dict[str, list[Case]]:
    faint = runpy.run_path(str(data_folder().parent / "faint_scenes.py"))["scene"]
    return {
        "held-out kinds": whole(scene("held-out", "test", 0, k, 256, 256) for k in range(96)),
        "faint": whole(map(faint, range(1000, 1024))),
        "HERA": whole(scene("hera", "test", 0, k, 512, 512) for k in range(160)),
    }


def _compare(title: str, sets: dict[str, list[Case]], flaggers: Callable[[list[Case]], Flaggers]) -> None:
    rows = []
    for name, cases in sets.items():
        for flagger, (flags, note) in flaggers(cases).items():
            found = counts(cases, flags)
            rows.append([name, flagger, found.precision, found.recall, found.f1, note])
    table(title, _SCORES_HEADER, rows)


def simulated() -> None:
    _compare("spikeflag", test_sets(), lambda cases: {f"`{m}`": (flags_of(m, cases), "fast") for m in MODELS})


def with_axes() -> None:
    """As from an interferometer's file. What sweeps down quickly then counts as sky."""

    def flag(image: Floats, model: str) -> Booleans:
        hertz = np.linspace(120e6, 180e6, image.shape[1])
        return spikeflag.flag(image, model, frequencies=hertz, integration=10.0, threads=1)

    def flaggers(cases: list[Case]) -> Flaggers:
        return {f"`{model}`": ([flag(image, model) for image, _, _ in cases], "fast") for model in MODELS}

    _compare("With frequencies and times", test_sets(), flaggers)


def simulated_peers() -> None:
    def flaggers(cases: list[Case]) -> Flaggers:
        shipped = [peers.flag(image) for image, _, _ in cases]
        return {"AOFlagger at its best": peers.best(cases), "AOFlagger as shipped": (shipped, "")}

    _compare(f"AOFlagger {peers.VERSION}", test_sets(), flaggers)


def bare_threshold() -> None:
    """The best single conditioned score and threshold, chosen on the very cases that it is scored on."""

    def levels(image: Floats) -> Array:
        return np.round(Bands().codec(image.shape[1]).conditioned(image)[:, : len(SAMPLE_SCORES)].clip(0, 30) * 8)

    def flaggers(cases: list[Case]) -> Flaggers:
        conditioned, curves = (
            [levels(image).astype(np.uint8) for image, _, _ in cases],
            [Curve() for _ in SAMPLE_SCORES],
        )
        for scores, (_, truth, scored) in zip(conditioned, cases, strict=True):
            for curve, values in zip(curves, scores.swapaxes(0, 1), strict=True):
                curve.add(values[scored].astype(np.int16), truth[scored])
        k = max(range(len(curves)), key=lambda k: curves[k].above(curves[k].best_threshold).f1)
        level = curves[k].best_threshold
        return {"bare threshold": ([x[:, k] > level for x in conditioned], f"{SAMPLE_SCORES[k]} > {level / 8:.1f}")}

    _compare("Without a network", test_sets(), flaggers)


def other_hera() -> None:
    """Scenes from hera_sim's `Simulator`. To use another version, write the work folder's file with its Python."""
    if not (path := work("hera-simulator.npz")).exists():
        subprocess.run([sys.executable, "-I", Path(__file__).with_name("hera_simulator.py"), path], check=True)
    with np.load(path) as made:
        sets = {f"hera_sim {made['version']}": whole(zip(made["data"], made["mask"], strict=True))}
    models = (*MODELS, "paper-latency")
    _compare("Other HERA scenes", sets, lambda cases: {f"`{m}`": (flags_of(m, cases), "fast") for m in models})


def _plain_sky(rng: np.random.Generator, envelope: Array) -> Floats:
    """Complex noise of unit power, a fringe, and interference of random phase, through a smooth bandpass."""
    t, f = np.ogrid[: len(envelope), : envelope.shape[1]]
    noise = rng.normal(0, 0.5**0.5, (*envelope.shape, 2)).view(complex)[..., 0]
    fringe = rng.uniform(0, 8) * np.exp(2j * np.pi * (t * rng.normal(0, 0.003) + f * rng.normal(0, 0.005)))
    vis = noise + fringe + envelope * np.exp(2j * np.pi * rng.random(envelope.shape))
    return np.asarray(np.abs(vis) * (2 + np.cos(f / 150 + rng.uniform(0, 7))), np.float32)


def by_strength() -> None:
    rng = np.random.default_rng(2024)
    envelopes = [interference.draw(rng, interference.TRAINING_KINDS, 384, 384) for _ in range(48)]
    cases, bins, rows = whole((_plain_sky(rng, x), x > 0) for x in envelopes), np.digitize(envelopes, STRENGTHS), []
    for name in *MODELS, "AOFlagger at its best":
        flags = flags_of(name, cases) if name in MODELS else peers.best(cases)[0]
        shares = np.bincount(bins.ravel(), np.ravel(flags)) / np.bincount(bins.ravel())
        rows.append([name, f"{shares[0]:.2%}", *(f"{share:.2f}" for share in shares[1:])])
    table("Recall by amplitude over the noise", ["", "false alarms", *(f"from {s:g}" for s in STRENGTHS)], rows)


def _real(path: Path) -> tuple[list[Floats], Axes]:
    """Each baseline's amplitudes, and the file's axes."""
    with open_observation(path) as observation:
        found = sample(observation, 999, 1 << 22)
        baselines = itertools.groupby(found, lambda each: each.title)
        images = [np.vstack([amplitudes(s.data, s.old) for s in scans]) for _, scans in baselines]
        table = max(observation.tables, key=lambda table: table.rows * table.channels)
        hertz = None if table.frequencies is None else table.frequencies[widest_window(table)]
        return images, Axes(hertz, table.integration_s)


def sky() -> None:
    rng, channels, rows = np.random.default_rng(2025), np.arange(512), []
    clean = [_plain_sky(rng, np.zeros((512, 512))) for _ in range(24)]
    faulty = [scene("clean", "test", 0, k, 256, 256)[0] for k in range(200)]
    faint = np.zeros((256, 512), bool)
    faint[100 + (64 * ((1.5 - channels / 1022) ** -2 - 1.5**-2) / (1.001 - 1.5**-2)).astype(int), channels] = True
    line = np.broadcast_to(abs(channels - 200.5) < 1, faint.shape)
    hertz = np.linspace(1.5e9, 1.2e9, 512)
    pulse = bell((np.arange(256)[:, None] - 30 - DISPERSION_S * 300 * (hertz**-2 - 1.5e9**-2) / 2e-3) / 1.5)
    (sun,), sun_axes = _real(data_folder() / "radio" / "DARO_20130502_050001_58.fit.gz")
    burst = (sun - np.quantile(sun, 0.2, axis=0) > 8) & (np.arange(200) >= 20) & (np.arange(200) < 155)
    burst[:, 106:111] = False  # a carrier

    def power(signal: Array) -> list[Floats]:
        return [(100 + rng.normal(size=faint.shape) + signal).astype(np.float32) for _ in range(24)]

    fast, hydrogen = Axes(hertz, 2e-3), Axes(1420.4e6 + 2e4 * (channels - 200.0), 1.0)
    tests: dict[str, tuple[list[Floats], Array | int, Axes]] = {
        "clean sky": (clean, 1, Axes()),
        "clean sky, with faulty receivers": (faulty, 1, Axes()),
        "a real solar burst": ([sun], burst, sun_axes),
        "the same, with no axes": ([sun], burst, Axes()),
        "a dispersed pulse at 1.3 deviations, with no axes": (power(1.3 * faint), faint, Axes()),
        **{f"a dispersed pulse at {size} deviations": (power(size * pulse), pulse, fast) for size in (3, 10, 100)},
        **{f"an unknown line at {size:g} deviations": (power(size * line), line, Axes()) for size in (0.3, 1, 3)},
        "the hydrogen line at 30 deviations": (power(30 * line), line, hydrogen),
    }
    for name, (images, where, axes) in tests.items():
        flaggers = [*(functools.partial(spikeflag.flag, model=m, **axes._asdict()) for m in MODELS), peers.flag]
        weights = np.array([where * ~np.isnan(image) for image in images])
        rows.append([name, *(f"{np.average([f(x) for x in images], weights=weights):.2%}" for f in flaggers)])
    table("The share of sky that is flagged", ["", *MODELS, "AOFlagger as shipped"], rows)


def _background(image: Floats) -> tuple[Array, Booleans]:
    """Each channel's deviation, and the samples to score: all but the file's own outliers, which medians find."""
    from scipy.ndimage import binary_dilation, median_filter

    filled = np.where(np.isnan(image), np.nanmedian(image), image)
    steps = np.sort(np.abs(np.diff(filled, axis=0)), 0)[: len(image) * 3 // 4]
    deviation = np.maximum(median_filter(steps.mean(0) * 1.35, 9, mode="nearest"), 1e-30)
    if (filled == np.round(filled)).all():
        deviation = np.maximum(deviation, 0.5)
    smooth = median_filter(median_filter(filled, (9, 1), mode="nearest"), (1, 9), mode="nearest")
    own = binary_dilation(np.abs(filled - smooth) > 4 * deviation) | np.isnan(image)
    return deviation, ~(own | (own.mean(0) > 0.5))


def _injected(images: list[Floats], samples: int, seed: int) -> list[Case]:
    """Exactly 4 deviations, in the shapes of the kinds that training never draws."""
    rng, cases, backgrounds = np.random.default_rng(seed), [], [_background(image) for image in images[:48]]
    for k in range(int(np.clip(samples // images[0].size, 4, 48))):
        image, (deviation, scored) = images[k % len(images)], backgrounds[k % len(images)]
        truth = np.zeros(image.shape, bool)
        while not 0.002 < truth.mean() < 0.15:
            truth = interference.draw(rng, interference.HELD_OUT_KINDS, *image.shape) > 0
        cases.append(((image + 4 * deviation * truth).astype(np.float32), truth, scored))
    return cases


@functools.cache
def real_cases(seed: int = 2026) -> dict[str, list[Case]]:
    """Of every file with a spectrum, 12 integrations and more than 4 bits."""
    found = {}
    for path in sorted((data_folder() / "radio").iterdir()):
        images = [
            image[:512]
            for image in _real(path)[0]
            if len(image) >= 12 and image.shape[1] >= 32 and np.isfinite(image).mean() > 0.3
            if len(np.unique(image[:512, image.shape[1] // 2])) > 16 or "fit" in path.name or len(image) < 64
        ]
        if images:
            found[f"`{path.name[:22]}`"] = _injected(images, 2**20, seed)
    return found


def real_backgrounds() -> None:
    rows = []
    for name, cases in real_cases().items():
        found = [counts(cases, flags_of(model, cases)) for model in MODELS]
        rows.append([name, *(figure for each in found for figure in (each.recall, each.f1))])
    rows.append(["mean", *np.mean([row[1:] for row in rows], 0)])
    table("4 deviations on real files", ["file", *(f"{m} {x}" for m in MODELS for x in ("recall", "F1"))], rows)


def real_backgrounds_peers() -> None:
    rows = []
    for name, cases in real_cases().items():
        flags, settings = peers.best(cases)
        rows.append([name, counts(cases, flags).recall, counts(cases, flags).f1, settings])
    table("AOFlagger at its best, on the same", ["file", "recall", "F1", "settings"], rows)


if __name__ == "__main__":
    main(
        simulated, with_axes, other_hera, by_strength, sky, real_backgrounds,
        simulated_peers, real_backgrounds_peers, bare_threshold,
    )  # fmt: skip
