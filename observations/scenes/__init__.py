"""Labelled scenes by kind, split and seed. The splits draw from separate streams, so they never overlap."""

import functools
from collections.abc import Callable

import numpy as np

from observations.scenes import faults, hera, mixed, shapes, varied
from observations.scenes.mixed import Scene
from observations.scenes.varied import CLEAN, FLAGGED, Annotated
from spikeflag_base.extras import require
from spikeflag_base.names import choose

_THEMES = {"varied": None, "solar": "sun", "wide": "wide", "pulses": "sweeps"}  # with axes and finer labels
KINDS: dict[str, Callable[[np.random.Generator, int, int], Scene]] = {
    "hera": hera.scene,
    "mixed": mixed.scene,
    "held-out": mixed.held_out_scene,
    "clean": mixed.clean_scene,
    "varied": varied.scene,
    "hera-varied": hera.varied_scene,
    "plain": varied.plain_scene,
    "shapes": shapes.scene,
    "faults": faults.scene,
    **{kind: functools.partial(varied.scene, theme=theme) for kind, theme in _THEMES.items() if theme},
    "fringes": faults.fringes_scene,
    "dropouts": faults.dropouts_scene,
}
SPLITS = ("train", "validation", "test")
MAX_SAMPLES = 2**26  # in one scene


def _generator(kind: str, split: str, seed: int, index: int, times: int, channels: int) -> np.random.Generator:
    if choose(kind, KINDS, "kind of scene").startswith("hera"):
        require("simulating HERA", "hera_sim")
    if min(times, channels) < 2 or times * channels > MAX_SAMPLES:
        raise ValueError(
            f"a scene needs 2 or more times and channels, and {MAX_SAMPLES:,} samples at most, not {times} x {channels}"
        )
    entropy = [SPLITS.index(choose(split, SPLITS, "split")), list(KINDS).index(kind), index]
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=entropy))


def scene(kind: str, split: str, seed: int, index: int, times: int, channels: int) -> Scene:
    """Scene number `index` of a set: (time, frequency) amplitudes and their true mask."""
    rng = _generator(kind, split, seed, index, times, channels)
    return KINDS[kind](rng, times, channels)


def annotated(kind: str, split: str, seed: int, index: int, times: int, channels: int) -> Annotated:
    """The same scene with all that training can use. A `varied` one may have a single row or channel."""
    if kind in _THEMES:
        rng = _generator(kind, split, seed, index, max(times, 2), max(channels, 2))
        return varied.annotated(rng, times, channels, _THEMES[kind])
    image, mask = scene(kind, split, seed, index, max(times, 2), max(channels, 2))
    return Annotated(image, np.where(mask, FLAGGED, CLEAN))
