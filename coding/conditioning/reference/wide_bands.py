"""Wide bands, from the edges in a spectrum of cells."""

import itertools
from typing import NamedTuple

import numpy as np

from coding.conditioning.reference.channels import Channels, mirrored, nine, running_median
from coding.conditioning.tuning import Tuning
from coding.conditioning.wide_bands import LEAST_CELLS, UNEQUAL, WIDEST, cell_width
from spikeflag_base.arrays import Floats


class Edge(NamedTuple):
    first: int  # the cells on either side of it
    last: int
    height: float  # negative for a fall
    sharpness: float


def _roughness(cells: Floats) -> Floats:
    return running_median(np.abs(np.diff(np.pad(cells, 1, "edge"), 2)), 1)


def edges_of(cells: Floats, noise: Floats, width: int, p: Tuning) -> list[Edge]:
    """Runs of steps that stand out from the local slope, against the roughness and the noise of their calmer side."""
    steps = np.diff(cells, append=cells[-1])
    excess = steps - np.median(mirrored(steps, nine(2)), 0)
    rough = mirrored(_roughness(cells), [-5, 6]).min(0)
    error = mirrored(noise, [-2, 3]).min(0) * p.edge_noise * min(9 / width, 1) ** 0.5
    flank = np.abs(mirrored(steps, [-3, 3])).min(0)
    steepness, edges = excess / np.max([rough * p.edge_roughness, error, flank], 0), []
    for sign, group in itertools.groupby(
        range(len(cells) - 1), lambda k: np.sign(steepness[k]) * (abs(steepness[k]) > 0.7)
    ):
        run = list(group)
        if (sharpness := sign * steepness[run].sum() / len(run) ** 0.5) > 1.8:
            edges.append(Edge(run[0], run[-1] + 1, excess[run].sum(), sharpness))
    return edges


def bands_of(cells: Floats, noise: Floats, edges: list[Edge], p: Tuning) -> Floats:
    """(4, cell): the height, sharpness, mismatch and base of the highest band that each cell is in."""
    bands = np.zeros((4, len(cells)), np.float32)
    for k, edge in enumerate(edges):
        onwards = edges[k + 1 :] if edge.height > 0 else edges[:k][::-1]
        left = 1 + np.cumsum([other.height for other in onwards]) / edge.height
        ends = [edge, *[other for other, share in zip(onwards, left, strict=True) if share <= 0.5][:1]]
        first, last = min(end.first for end in ends), max(end.last for end in ends)
        height, sharpness = min(abs(end.height) for end in ends), min(end.sharpness for end in ends)
        beside, is_open = max(cells[first], cells[last]), len(ends) == 1
        if is_open:
            beside, first, last = (cells[first], first, len(cells) - 1) if edge.height > 0 else (cells[last], 0, last)
        mismatch = 1 if is_open else 1 - height / max(abs(end.height) for end in ends)
        is_open |= abs(ends[-1].height) > UNEQUAL * abs(edge.height)
        outside = np.abs(cells[[max(first - 1, 0), min(last + 1, len(cells) - 1)]])
        if len(ends) == 2 and 2.5 * outside.min() + noise[first] < outside.max():  # one side is outside the passband
            is_open, mismatch, beside = True, 1, max(beside, outside.max())
        is_open |= mismatch > 0.3 and last - first > len(cells) / 4
        slight = sharpness < (4 if is_open else 2.3) or height < abs(beside) * (
            1.5 if is_open else p.band_contrast / sharpness
        )
        if slight or not 2 + edge.last - edge.first <= last - first <= WIDEST * len(cells):
            continue
        for cell in first + np.flatnonzero(height > bands[0, first : last + 1]):
            base = min(beside, cells[cell] - height * (first < cell < last))
            bands[:, cell] = height, sharpness, mismatch, max(base, min(cells[first], cells[last]))
    return bands


def find(c: Channels, p: Tuning) -> None:
    width, f = cell_width(c.count), np.arange(c.count)
    if (count := c.count // width) < LEAST_CELLS:
        return
    smooth = running_median(np.median(c.sample.reshape(3, 3, -1), 0).mean(0), 1)
    cells, noise = smooth[: count * width].reshape(count, width).mean(1), 1 / c.per_noise[: count * width : width]
    wide_median = running_median(cells, max(count // 10, 1))
    spread = count // 2 + (count - 1) // 9 * np.arange(-4, 5)
    near = np.minimum((f // 16 * 16 + 8) // width, count - 1)
    sides = np.maximum(np.minimum.accumulate(cells), np.minimum.accumulate(cells[::-1])[::-1])
    usual = np.maximum(np.maximum(wide_median, sides)[near], np.median(cells[spread]))
    usual_noise = running_median(noise, max(count // 10, 1))[near]
    c.hump = np.where(c.line, 0, (smooth - usual) / np.maximum(2 * usual_noise, np.abs(usual)))
    c.hump_noise = np.where(c.hump > 0.6, 1 / (c.per_noise * (1 + np.maximum(c.hump, 0)) * usual_noise) - 1, 0)

    c.ripple[:16] = np.median(((_roughness(cells) - 0.4 * noise) / (np.abs(cells) + noise))[spread])
    bands, cell = bands_of(cells, noise, edges_of(cells, noise, width, p), p), np.minimum(f // width, count - 1)
    height, sharpness, mismatch, base = bands[:, cell]
    usual = np.minimum(wide_median[cell], np.median(cells[spread]))
    inside = (height > 0) & (np.minimum(smooth - base, 1.5 * (smooth - usual)) > 0.3 * height)
    for k in np.flatnonzero(inside & (c.line > 0)):  # a band that a spectral line could explain is left out
        ways = (
            itertools.takewhile(bands[0].__getitem__, way) for way in (range(cell[k], -1, -1), range(cell[k], count))
        )
        inside[k] = any(sum(c.line[other * width] == 0 for other in side) > 2 for side in ways)
    c.band_gone = np.where(c.per_band_height > 0, 1, 0.7 * c.band_gone * (c.band_gone > 0.1)) * ~inside
    with np.errstate(all="ignore"):
        scores = {
            "band_base": base,
            "per_band_height": 1 / (smooth - base),
            "band_sharpness": sharpness,
            "band_mismatch": mismatch,
            "band_height": height / noise[cell],
            "band_ratio": height / np.abs(base),
            "band_lift": (smooth - usual) / height,
            "band_cover": (bands[0] > 0).mean(),
            "band_fill": 0,
        }
    for name, values in scores.items():
        setattr(c, name, np.where(inside, values, c.band_base if name == "band_base" else 0))


def score(c: Channels, t: int) -> None:
    c.band_fill = (c.sample[t % len(c.sample)] - c.band_base) * c.per_band_height
