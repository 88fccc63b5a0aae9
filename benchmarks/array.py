"""The array detector beside AOFlagger and beside each stream alone: how faint it sees, what it keeps, and its speed."""

import functools
import runpy
from collections.abc import Callable, Iterator

import numpy as np

import spikeflag
from benchmarks import peers
from benchmarks.common import data_folder, main, remembered, seconds, table
from observations.scenes.arrays import array_scene
from observations.scenes.telescope import noise
from observations.scores import Counts
from spikeflag_base.arrays import Array, Booleans

Scores = list[dict[str, float]]
Flagging = Callable[[Array, Array, Array, Array], Booleans]  # of the visibilities, their antennas and a subset


@functools.cache
def _yardstick() -> dict:
    return runpy.run_path(str(data_folder().parent / "array_scenes.py"))


def other_shapes(rng: np.random.Generator, times: int, channels: int) -> tuple[dict[str, Array], int]:
    """For the yardstick's generator: kinds that it does not draw, and of which the first four are not in training."""
    t, f = np.ogrid[:times, :channels]
    hops = 110 + rng.integers(0, 36, times)[t // 4]
    return {
        "wobble": np.abs(f - 30 - 12 * np.sin(t / 9)) < 1,
        "hopper": (f >= hops) & (f < hops + 3),
        "sawtooth": np.abs(f - 56 - 4 * (t % 11)) < 2,
        "oval": ((t - 45) / 12) ** 2 + ((f - 175) / 9 + (t - 45) / 30) ** 2 < 1,
        "comb": (f % 12 == 0) & (f > 200) & (f < 250) & (t >= 0),
        "late band": (f >= 260) & (f < 310) & (t >= 50),
        "radar": (f >= 320) & (f < 336) & (t % 9 == 4),
    }, 360


def _ladder(seed: int, **options: object) -> Iterator[tuple]:
    """The yardstick's scene at each strength. It is linear in the strength, so two scenes give them all."""
    scene, strengths = _yardstick()["scene"], _yardstick()["STRENGTHS"]
    first = scene(seed, strengths[0], **options)
    rise = (scene(seed, strengths[-1], **options).vis - first.vis) / np.float32(strengths[-1] - strengths[0])
    vis = np.empty_like(rise)
    for strength in strengths:
        np.add(first.vis, np.multiply(rise, np.float32(strength - strengths[0]), out=vis), out=vis)
        yield first._replace(vis=vis)


def scores_of(flaggers: dict[str, Flagging], seed: int = 0, **options: object) -> dict[str, Scores]:
    """On the baselines that the yardstick lets a slow peer keep to."""
    found: dict[str, Scores] = {name: [] for name in flaggers}
    for scene in _ladder(seed, **options):
        subset = np.flatnonzero(scene.antenna2 - scene.antenna1 <= 3)
        for name, flag in flaggers.items():
            found[name].append(
                _yardstick()["score"](flag(scene.vis, scene.antenna1, scene.antenna2, subset), scene, subset)
            )
    return found


def pooled(hands: slice = slice(None), model: str | None = None) -> Flagging:
    return lambda vis, one, two, subset: spikeflag.flag_visibilities(vis[..., hands], one, two, model, threads=1)[
        ..., 0
    ][:, subset]


def alone(hands: slice = slice(None)) -> Flagging:
    return lambda vis, one, two, subset: spikeflag.flag_visibilities(
        vis[:, subset, :, hands], one[subset], two[subset], "default", threads=1
    )[..., 0]


def peer_scores(name: str, **options: object) -> Scores:
    peer = {"peer": lambda vis, one, two, subset: peers.flag_baselines(vis[:, subset])}
    return remembered(f"array-aoflagger-{name}", lambda: scores_of(peer, **options)["peer"])


def summary(name: str, ours: Scores, peer: Scores) -> list[object]:
    clean, line = (np.mean([shares[key] for shares in ours]) for key in ("clean", "line"))
    return [name, f"{_yardstick()['times_fainter'](ours, peer):.1f}", f"{clean:.3%}", f"{line:.1%}"]


def _by_kind(title: str, columns: dict[str, Scores]) -> None:
    kinds = [kind for kind in next(iter(columns.values()))[0] if kind not in ("clean", "line")]
    rows = [[kind, *(f"{_yardstick()['faintest'](scores, kind):.3g}" for scores in columns.values())] for kind in kinds]
    table(title, ["kind", *columns], rows)


def yardstick() -> None:
    peer, two = peer_scores("plain"), slice(0, 4, 3)
    found = scores_of({"spikeflag": pooled(), "XX and YY": pooled(two), "each stream alone": alone()})
    found |= scores_of({"spikeflag, sky 30": pooled()}, sky=30)
    rows = [summary(name, scores, peer) for name, scores in ({"AOFlagger": peer} | found).items()]
    other_peer = peer_scores("other", shapes=other_shapes)
    other = {"AOFlagger": other_peer} | scores_of({"spikeflag": pooled()}, shapes=other_shapes)
    rows += [summary(f"{name}, other shapes", scores, other_peer) for name, scores in other.items()]
    table("The yardstick", ["flagger", "times fainter than AOFlagger", "clean data flagged", "the line flagged"], rows)
    _by_kind("The faintest strength that is found", {"AOFlagger": peer} | found)
    _by_kind("The same for other shapes", other)


def beside_each_stream() -> None:
    """On test scenes of our own, with all their faults, and with kinds of interference that training never draws."""
    rows = []
    for antennas, polarisations in (4, 1), (4, 4), (7, 1), (7, 2), (12, 4), (24, 1), (24, 4):
        row: list[object] = [antennas, polarisations]
        for held_out in True, False:
            counts = {model: Counts() for model in ("array", "default")}
            for index in range(24 if antennas < 20 else 12):
                scene = array_scene("test", 0, index, 64, 128, antennas, polarisations, held_out)
                valid = ~np.isnan(scene.vis).any(-1)
                for model in counts:
                    flags = spikeflag.flag_visibilities(scene.vis, scene.antenna1, scene.antenna2, model, threads=1)
                    counts[model] += Counts.of(flags[..., 0], scene.truth, valid)
            row += [f"{each.recall:.2f}, {each.false_alarm_rate:.2%}" for each in counts.values()]
        rows.append(row)
    header = [
        f"{kinds}: {model}" for kinds in ("held-out kinds", "trained kinds") for model in ("array", "each stream alone")
    ]
    table("Interference found, and clean data flagged", ["antennas", "polarisations", *header], rows)


def _observation(antennas: int, times: int, channels: int) -> tuple[Array, Array, Array]:
    """Noise and a source, with a tenth of the samples in interference."""
    rng, (one, two) = np.random.default_rng(0), np.triu_indices(antennas, 1)
    spectra = np.lib.stride_tricks.sliding_window_view(noise(rng, 1 << 22), 4 * channels)
    vis = spectra[rng.integers(len(spectra), size=(times, len(one)))].reshape(times, len(one), channels, 4)
    vis[..., ::3] += 1
    vis[:, :, channels // 8 : channels // 5] *= 2
    vis[times // 2 : times * 3 // 4, :, channels // 2 : channels * 3 // 5] *= 1.3
    return vis, one, two


def speed() -> None:
    rows = []
    for antennas, times, channels in (
        (64, 80, 384),
        (64, 32, 2048),
        (128, 48, 256),
        (32, 160, 384),
        (16, 320, 384),
        (8, 640, 64),
    ):
        vis, one, two = _observation(antennas, times, channels)
        images = [peers.image_set(vis[:, baseline]) for baseline in range(8)]

        def live(vis: Array = vis, one: Array = one, two: Array = two) -> None:
            flagger = spikeflag.VisibilityFlagger(one, two, *vis.shape[2:])
            for integration in vis:
                flagger.push(integration)
            flagger.flush()

        theirs = seconds(functools.partial(peers.run, images), 2) / vis[:, :8].size
        ours = [
            seconds(job, 3) / vis.size
            for job in (functools.partial(spikeflag.flag_visibilities, vis, one, two, threads=1), live)
        ]
        rates = [f"{1e-6 / each:.3g}" for each in (theirs, *ours)]
        rows.append([antennas, f"{times} x {channels}", *rates, *(f"{theirs / each:.0f}" for each in ours)])
    header = ["antennas", "integrations x channels", "AOFlagger", "flag_visibilities", "live", "ratio", "ratio, live"]
    table("Million visibilities for each CPU second", header, rows)


if __name__ == "__main__":
    main(yardstick, beside_each_stream, speed)
