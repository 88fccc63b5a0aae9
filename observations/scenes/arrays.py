"""Whole arrays with interference: transmitters that many antennas see, and faults of one antenna or one baseline."""

from typing import NamedTuple

import numpy as np

from observations.scenes import SPLITS, interference, telescope
from observations.scenes.interference import Envelope, Kind, between
from observations.scenes.telescope import Layout, Visibilities, noise, turns
from spikeflag_base.arrays import Booleans, Doubles, Indices
from spikeflag_base.names import choose

MAX_VISIBILITIES = 2**28  # in one scene


class ArrayScene(NamedTuple):
    vis: Visibilities  # (time, baseline, frequency, polarisation), with NaN where a sample was lost
    antenna1: Indices
    antenna2: Indices
    polarisations: tuple[str, ...]
    truth: Booleans  # (time, baseline, frequency)
    sees: Booleans  # (antenna, time, frequency): it has a baseline with a transmitter or a glitch in it
    at_fault: Booleans  # (antenna, time, frequency): its own electronics spoil all of its baselines


def wide_band(rng: np.random.Generator, times: int, channels: int) -> Envelope:
    """Television or a mobile network: up to a third of the spectrum, and often always on."""
    width, t, f = between(rng, 6, max(channels / 3, 7)), np.arange(times)[:, None], np.arange(channels)
    low, start = rng.uniform(-0.1 * width, channels - 0.9 * width), rng.integers(-8, times)
    on = (t >= start) & (t < start + between(rng, 8, times + 9)) if rng.random() < 0.4 else t >= 0
    edges = np.clip(np.minimum(f - low, low + width - f) / rng.choice([1e-3, 1e-3, 1e-3, 2]), 0, 1)
    return np.asarray(on * edges * np.exp(rng.choice([0, 0.1, 0.25]) * rng.normal(size=(times, 1))), np.float32)


def tone(rng: np.random.Generator, times: int, channels: int) -> Envelope:
    """One channel, always on or keyed."""
    period = between(rng, 4, 60)
    on = (np.arange(times) / period + rng.random()) % 1 < (1 if rng.random() < 0.5 else rng.uniform(0.2, 0.8))
    return np.outer(on, np.arange(channels) == rng.integers(channels)).astype(np.float32)


def flash(rng: np.random.Generator, times: int, channels: int) -> Envelope:
    """One integration, in every channel."""
    return np.outer(np.arange(times) == rng.integers(times), np.ones(channels)).astype(np.float32)


def sparks(rng: np.random.Generator, times: int, channels: int) -> Envelope:
    """Single samples, all of one strength."""
    return (rng.random((times, channels)) < between(rng, 5e-4, 6e-3)).astype(np.float32)


def spell(rng: np.random.Generator, times: int, channels: int) -> Envelope:
    """A few channels, for a while."""
    envelope, low, start = np.zeros((times, channels), np.float32), rng.integers(channels), rng.integers(-5, times)
    envelope[max(start, 0) : max(start + int(between(rng, 4, 60)), 1), low : low + int(between(rng, 1, 10))] = 1
    return envelope


# Each kind with its mean number in a scene, and the faintest that is drawn: in deviations of one sample of the sum.
KINDS: dict[Kind, tuple[float, float]] = {
    interference.carrier: (1.0, 0.5),
    interference.band: (0.3, 0.25),
    interference.burst: (0.5, 0.25),
    interference.patch: (0.6, 0.25),
    interference.packets: (0.15, 0.7),
    interference.drift: (0.6, 1.3),
    interference.blips: (0.2, 2.5),
    sparks: (0.7, 2.5),
    interference.comb: (0.05, 0.6),
    wide_band: (0.7, 0.15),
    tone: (1.0, 0.5),
    flash: (0.5, 0.15),
    spell: (0.8, 0.35),
}
HELD_OUT_KINDS: dict[Kind, tuple[float, float]] = dict.fromkeys(interference.HELD_OUT_KINDS, (1.0, 1.5))
_REACHES = {"all": 0.5, "near": 0.2, "fading": 0.05, "antenna": 0.16, "baseline": 0.09}


def _amplitude(rng: np.random.Generator, faintest: float) -> float:
    """Half of the draws are near the limit, as those are the hard ones."""
    low, high = [(1, 3.5), (2, 30), (10, 1000), (100, 1e5)][rng.choice(4, p=[0.5, 0.3, 0.16, 0.04])]
    return faintest * between(rng, low, high)


def _couplings(rng: np.random.Generator, at: Layout, reach: str) -> Doubles:
    """Each antenna's voltage from a transmitter, about 1 for those that it reaches."""
    distances = np.hypot(*(at.places - rng.normal(size=2) * 0.5).T)
    if reach == "near":
        return np.asarray(distances <= np.sort(distances)[max(int(rng.uniform(0.2, 0.7) * len(distances)), 2)], float)
    return np.exp(np.median(distances) - distances).clip(0, 2) if reach == "fading" else np.ones(len(distances))


def _signal(rng: np.random.Generator, at: Layout, voltages: Doubles, when: Indices, where: Indices) -> Visibilities:
    """(sample, baseline, polarisation): a transmitter on the horizon, seen through each feed's sidelobes."""
    antennas, shape = len(at.places), (len(at.antenna1), len(at.hands))
    if (style := rng.random()) < 0.85:
        spread = rng.uniform(0, 0.6)
        feeds = np.exp(spread * rng.normal(size=(antennas, 2)) - spread**2).astype(np.float32) * voltages[
            :, None
        ].astype(np.float32)
        feeds = feeds * turns(rng.random((antennas, 2)) * (rng.random() < 0.9))
        delay, rate = (at.places @ rng.normal(size=2) * between(rng, low, 0.4) for low in (0.002, 0.001))
        return at.products(feeds * turns(delay * where[:, None] + rate * when[:, None])[..., None])
    sizes = (voltages[at.antenna1] * voltages[at.antenna2]).astype(np.float32)[:, None]
    if style < 0.93:  # so much averaged that only its power is left
        return noise(rng, len(when), *shape) * sizes
    return turns(rng.random((when.max() + 1, *shape)))[when] * sizes


def _add_source(
    rng: np.random.Generator, scene: ArrayScene, at: Layout, envelope: Envelope, faintest: float, sky: float
) -> None:
    """`faintest` is in deviations of the sum over all that the source reaches."""
    reach = str(rng.choice(list(_REACHES), p=list(_REACHES.values())))
    voltages = _couplings(rng, at, reach)
    sizes, culprit = voltages[at.antenna1] * voltages[at.antenna2], rng.integers(len(at.places))
    if reach == "antenna":
        sizes = np.asarray((at.antenna1 == culprit) | (at.antenna2 == culprit), float)
    elif reach == "baseline":
        sizes = np.asarray(np.arange(len(sizes)) == rng.integers(len(sizes)), float)
    if not (sizes.any() and envelope.any()):
        return

    hands = np.ones(len(at.hands), bool)
    if rng.random() < (0.3 if reach in ("antenna", "baseline") else 0.1) and (envelope > 0).mean(0).max() < 0.6:
        hands = np.isin(at.hands, [(0, 3), at.hands[rng.integers(len(hands))]][rng.integers(2)])
    worth = np.where(np.isin(at.hands, (1, 2)), 1 / (1 + 0.004 * sky**2), 1 / min(1 + 2 * sky**2, 200))
    samples = (sizes**4).sum() * (worth * hands).sum() ** 2 / worth.sum()
    samples /= {"all": 1, "fading": 2, "near": 3, "antenna": 2, "baseline": 6}[reach]
    faintest, visible = (faintest**2 / samples) ** 0.25, (4 / samples) ** 0.25
    envelope = envelope / np.median(envelope[envelope > 0])
    amplitude = _amplitude(rng, faintest)
    when, where = np.nonzero((envelope > 0.5) | (envelope * amplitude > visible))
    strengths, hit = (envelope[when, where] * amplitude).astype(np.float32), np.flatnonzero(sizes)

    if reach in ("antenna", "baseline"):
        steady = turns(rng.random((len(hit), len(hands))) + rng.choice([0, rng.normal()]) * when[:, None, None])
        signal = noise(rng, len(when), len(hit), len(hands)) if rng.random() < 0.6 else steady
    else:
        signal = _signal(rng, at._replace(antenna1=at.antenna1[hit], antenna2=at.antenna2[hit]), voltages, when, where)
    scene.vis[when[:, None], hit, where[:, None]] += signal * (strengths[:, None, None] * hands)

    hit = np.flatnonzero((sizes > 0.3) | (sizes * amplitude > 0.3))
    scene.truth[when[:, None], hit, where[:, None]] = True
    if reach == "antenna":
        scene.at_fault[culprit, when, where] = True
    else:
        scene.sees[np.union1d(at.antenna1[hit], at.antenna2[hit])[:, None], when, where] = True


def _noise_rows(rng: np.random.Generator, *shape: int) -> Visibilities:
    """Each spectrum is cut from one shorter draw at a random place, which is several times as quick."""
    length = shape[2] * shape[3]
    draw = noise(rng, shape[0] * shape[1] * shape[2] // 16 + 32 * shape[2], shape[3])
    if rng.random() < 0.1:  # a filter shares noise between neighbouring channels
        share = np.float32(rng.uniform(0.1, 0.5))
        draw = (draw[1:-1] + share * (draw[2:] + draw[:-2])) / np.hypot(1, share * 2**0.5).astype(np.float32)
    spectra = np.lib.stride_tricks.sliding_window_view(draw.reshape(-1), length)
    return np.asarray(spectra[rng.integers(len(spectra), size=shape[:2])].reshape(shape))


def interfered(
    rng: np.random.Generator, at: Layout, vis: Visibilities, sky: float, kinds: dict[Kind, tuple[float, float]] = KINDS
) -> ArrayScene:
    """Add interference to `vis`, which is in units of its noise and has a sky of this brightness."""
    antennas, (times, _, channels, _) = len(at.places), vis.shape
    labels = (np.zeros((antennas, times, channels), bool) for _ in range(2))
    names = tuple(telescope.NAMES[hand] for hand in at.hands)
    made = ArrayScene(vis, at.antenna1, at.antenna2, names, np.zeros(vis.shape[:3], bool), *labels)

    crowding = between(rng, 0.5, 2.2) * (times * channels / (64 * 256)) ** 0.3
    for kind, (mean, faintest) in kinds.items():
        for _ in range(rng.poisson(mean * crowding)):
            _add_source(rng, made, at, kind(rng, times, channels), faintest, sky)
    return made


def draw(
    rng: np.random.Generator, times: int, channels: int, antennas: int | None = None, polarisations: int | None = None,
    kinds: dict[Kind, tuple[float, float]] = KINDS,
) -> ArrayScene:  # fmt: skip
    """What is not given is drawn: from 4 to 64 antennas, fewer where the scene is large, and 1, 2 or 4 polarisations.

    An array whose size is drawn may lack some baselines.
    """
    complete, most = antennas is not None, np.clip(64 * (2000 / (times * channels)) ** 0.5, 20, 64)
    antennas = antennas or int(
        between(rng, *[(4, 12), (12, 20), (0.55 * most, most + 1)][rng.choice(3, p=[0.48, 0.36, 0.16])])
    )
    polarisations = polarisations or int(rng.choice([1, 2, 4], p=[0.1, 0.35, 0.55]))
    if antennas < 4 or (count := times * channels * polarisations * antennas * (antennas - 1) // 2) > MAX_VISIBILITIES:
        size = f"{antennas} antennas" if antennas < 4 else f"{count:,} visibilities"
        raise ValueError(
            f"an array scene needs 4 or more antennas and {MAX_VISIBILITIES:,} visibilities at most, not {size}"
        )
    if polarisations not in (1, 2, 4):
        raise ValueError(f"an array scene has 1, 2 or 4 polarisations, not {polarisations}")
    at = telescope.layout(rng, antennas, polarisations, complete)
    sky = between(rng, *[(0.02, 0.5), (0.5, 3), (3, 60), (60, 1000)][rng.choice(4, p=[0.22, 0.47, 0.28, 0.03])])
    vis = _noise_rows(rng, times, len(at.antenna1), channels, polarisations)
    vis += telescope.sky(rng, at, times, channels, sky).swapaxes(0, 1)
    made = interfered(rng, at, vis, sky, kinds)
    vis *= at.products(telescope.passbands(rng, antennas, channels)).swapaxes(0, 1) * np.float32(
        between(rng, 1e-4, 1e4)
    )
    vis *= at.products(telescope.drifts(rng, antennas, times))[:, :, None]
    telescope.lose(rng, at, vis.swapaxes(0, 1))
    return made


def array_scene(
    split: str, seed: int, index: int, times: int, channels: int, antennas: int | None = None,
    polarisations: int | None = None, held_out: bool = False,
) -> ArrayScene:  # fmt: skip
    """Scene number `index` of a set. `held_out` draws only kinds of interference that training never does."""
    entropy = [SPLITS.index(choose(split, SPLITS, "split")), 1000 + held_out, index]
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=entropy))
    return draw(rng, times, channels, antennas, polarisations, HELD_OUT_KINDS if held_out else KINDS)
