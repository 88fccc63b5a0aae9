"""Wide bands: stretches of the spectrum that lie between a sharp rise and a sharp fall.

They are found in the last few rows alone, so a band that was on from the start is found as well as one that fades in.
The spectrum is averaged into at most `MOST_CELLS` cells, which makes the search the same at any resolution.
"""

import numpy as np

from coding.conditioning import state as at
from coding.conditioning.state import HALO, ONE, RING
from coding.conditioning.tuning import Tuning
from coding.conditioning.windows import fill, median3, median9, mirror, nine, running_median
from spikeflag_base.arrays import Floats
from spikeflag_base.kernels import kernel
from spikeflag_base.lanes import LANES, aligned_zeros, load, magnitude, maximum, minimum, store, where

MOST_CELLS, LEAST_CELLS = 192, 6
WIDEST = 0.55  # of the spectrum: anything wider is the receiver's passband
UNEQUAL = 5.0  # the most that one of a band's edges can be higher than the other
_SPECTRUM, _SMOOTH = at.SCRATCH[:2]
# The rows of the cells' array. A step lies between a cell and the next; an edge is a run of steps that stand out.
(
    VALUE, NOISE, WIDE_MEDIAN, _STEP, _WORK, _MEDIAN, STEEPNESS, EXCESS, HEIGHT, SHARPNESS, MISMATCH, BESIDE,
    _EDGE_FIRST, _EDGE_LAST, _EDGE_HEIGHT, _EDGE_SHARPNESS,
) = np.arange(16)  # fmt: skip
_F = np.float32


def new_cells() -> Floats:
    return aligned_zeros(int(_EDGE_SHARPNESS) + 1, MOST_CELLS + 2 * HALO + LANES)


@kernel
def cell_width(n: int) -> int:
    return max(-(-n // MOST_CELLS), 4 if n >= 96 else 2)


@kernel
def _average(s: Floats, n: int, cells: Floats, count: int) -> None:
    """The recent spectrum, without brief bursts or narrow carriers, and its mean in each cell."""
    for f in range(HALO, HALO + n, LANES):
        spectrum = load(s, (at.CHANNEL, f)) * 0
        for slot in range(at.SAMPLE, at.SAMPLE + 3):
            spectrum += median3(load(s, (slot, f)), load(s, (slot + 3, f)), load(s, (slot + 6, f))) * (1 / 3)
        store(s, (_SPECTRUM, f), spectrum)
    running_median(s, n, _SPECTRUM, ONE, _SMOOTH)
    width, smooth, per_noise = np.uint64(cell_width(n)), s[_SMOOTH], s[at.PER_NOISE]
    for c in range(np.uint64(count)):
        first, mean = np.uint64(HALO) + c * width, _F(0)
        for f in range(first, first + width):
            mean += smooth[f] / _F(width)
        cells[VALUE, np.uint64(HALO) + c], cells[NOISE, np.uint64(HALO) + c] = mean, _F(1) / per_noise[first]


@kernel
def _steps(cells: Floats, count: int, width: int, p: Tuning) -> None:
    """Each step less the local slope, and that against the roughness and noise of its calmer side."""
    mirror(cells, VALUE, count, 2 * ONE)
    for c in range(HALO - 1, HALO + count, LANES):
        store(cells, (_STEP, c), load(cells, (VALUE, c + 1)) - load(cells, (VALUE, c)))
    for c in range(HALO, HALO + count, LANES):
        store(cells, (_WORK, c), magnitude(load(cells, (_STEP, c)) - load(cells, (_STEP, c - 1))))
    running_median(cells, count, _WORK, ONE, _MEDIAN)
    mirror(cells, _MEDIAN, count, 6 * ONE)
    mirror(cells, NOISE, count, 6 * ONE)
    mirror(cells, _STEP, count, 8 * ONE)
    error = p.edge_noise * _F(min(9 / width, 1) ** 0.5)
    for c in range(HALO, HALO + count, LANES):
        slope = median9(nine(cells, _STEP, c, 2 * ONE))
        excess = load(cells, (_STEP, c)) - slope
        flank = minimum(magnitude(load(cells, (_STEP, c - 3))), magnitude(load(cells, (_STEP, c + 3))))
        rough = minimum(load(cells, (_MEDIAN, c - 5)), load(cells, (_MEDIAN, c + 6)))
        noise = minimum(load(cells, (NOISE, c - 2)), load(cells, (NOISE, c + 3)))
        store(cells, (EXCESS, c), excess)
        store(cells, (STEEPNESS, c), excess / maximum(maximum(rough * p.edge_roughness, noise * error), flank))


@kernel
def _edges(cells: Floats, count: int) -> int:
    """List the edges, and count them."""
    found, c = 0, HALO
    while c < HALO + count - 1:
        first, sign, height, sharpness = c, _F(1 if cells[STEEPNESS, c] > 0 else -1), _F(0), _F(0)
        while c < HALO + count - 1 and cells[STEEPNESS, c] * sign > 0.7:
            height, sharpness, c = height + cells[EXCESS, c], sharpness + cells[STEEPNESS, c] * sign, c + 1
        if sharpness > 1.8 * _F(c - first) ** 0.5:
            cells[_EDGE_FIRST, found], cells[_EDGE_LAST, found] = first, c
            cells[_EDGE_HEIGHT, found], cells[_EDGE_SHARPNESS, found] = height, sharpness / _F(c - first) ** 0.5
            found += 1
        c += c == first
    return found


@kernel
def _pair(cells: Floats, count: int, edges: int, p: Tuning) -> bool:
    """From each edge, go up its high side until half of its height is lost again. A cell keeps its highest band."""
    fill(cells, count + 1, HEIGHT, 0.0)
    found = False
    for start in range(edges):
        way = 1 if cells[_EDGE_HEIGHT, start] > 0 else -1
        height = left = abs(cells[_EDGE_HEIGHT, start])
        end, sharpness = start + way, cells[_EDGE_SHARPNESS, start]
        while 0 <= end < edges and (left := left + cells[_EDGE_HEIGHT, end] * way) > 0.5 * height:
            end += way
        is_open, low, high = not 0 <= end < edges, min(start, end), max(start, end)
        first = int(cells[_EDGE_FIRST, low]) if low >= 0 else HALO
        last = int(cells[_EDGE_LAST, high]) if high < edges else HALO + count - 1
        if last - first > WIDEST * count:
            continue
        beside = max(cells[VALUE, first] if low >= 0 else -np.inf, cells[VALUE, last] if high < edges else -np.inf)
        mismatch = _F(1)
        if not is_open:
            other = abs(cells[_EDGE_HEIGHT, end])
            is_open = other > UNEQUAL * height  # the passband's edge, rather than this band's
            mismatch = abs(height - other) / max(height, other)
            height, sharpness = min(height, other), min(sharpness, cells[_EDGE_SHARPNESS, end])
        if last - first < 2 + cells[_EDGE_LAST, start] - cells[_EDGE_FIRST, start]:  # a slope with no top
            continue
        ends = abs(cells[VALUE, first - 1]), abs(cells[VALUE, last + 1])
        if (
            low >= 0 and high < edges and min(ends) * 2.5 + cells[NOISE, first] < max(ends)
        ):  # one side lies outside the passband
            is_open, mismatch, beside = True, _F(1), max(beside, max(ends))
        is_open |= bool(mismatch > 0.3 and last - first > count / 4)
        if sharpness < (4 if is_open else 2.3) or height < abs(beside) * (
            1.5 if is_open else p.band_contrast / sharpness
        ):
            continue
        for c in range(first, last + 1):
            if height > cells[HEIGHT, c]:
                cells[HEIGHT, c], cells[SHARPNESS, c], cells[MISMATCH, c] = height, sharpness, mismatch
                cells[BESIDE, c] = min(beside, cells[VALUE, c] - height * (first < c < last))
                cells[BESIDE, c] = max(cells[BESIDE, c], min(cells[VALUE, first], cells[VALUE, last]))
        found = True
    return found


@kernel
def _overall(cells: Floats, row: int, count: int) -> float:
    """The median of nine cells that are spread over the band."""
    store(cells, (_WORK, 0), median9(nine(cells, row, HALO + count // 2, (count - 1) // 9)))
    return cells[_WORK, 0]


@kernel
def _describe(s: Floats, n: int, cells: Floats, count: int) -> None:
    """Write the scores of the channels that lie in a band. One that a known spectral line could explain is left out."""
    width, covered = cell_width(n), 0
    for c in range(HALO, HALO + count):
        covered += cells[HEIGHT, c] > 0
    overall = _overall(cells, VALUE, count)
    for c in range(HALO, HALO + count):
        height, base = cells[HEIGHT, c], cells[BESIDE, c]
        if height == 0:
            continue
        first, usual = HALO + (c - HALO) * width, min(cells[WIDE_MEDIAN, c], overall)
        for f in range(first, first + width if c < HALO + count - 1 else HALO + n):
            own = s[_SMOOTH, f] - base
            if min(own, 1.5 * (s[_SMOOTH, f] - usual)) > 0.3 * height and not (
                s[at.LINE, f] > 0 and _within_lines(s, cells, count, width, c)
            ):
                s[at.BAND_BASE, f], s[at.PER_BAND_HEIGHT, f], s[at.BAND_GONE, f] = base, _F(1) / own, 0
                s[at.BAND_SHARPNESS, f], s[at.BAND_MISMATCH, f] = cells[SHARPNESS, c], cells[MISMATCH, c]
                s[at.BAND_HEIGHT, f], s[at.BAND_RATIO, f] = height / cells[NOISE, c], height / abs(base)
                s[at.BAND_LIFT, f], s[at.BAND_COVER, f] = (s[_SMOOTH, f] - usual) / height, _F(covered) / _F(count)


@kernel
def _within_lines(s: Floats, cells: Floats, count: int, width: int, c: int) -> bool:
    """Whether the band around cell `c` ends within two cells of the stretch where a line may lie, on both sides."""
    for way in -1, 1:
        end, outside = c, 0
        while HALO <= end < HALO + count and cells[HEIGHT, end] > 0 and outside <= 2:
            end, outside = end + way, outside + (s[at.LINE, HALO + (end - HALO) * width] == 0)
        if outside > 2:
            return False
    return True


@kernel
def find(s: Floats, n: int, cells: Floats, had_bands: bool, p: Tuning) -> bool:
    """Work out the scores of wide bands and humps, and return whether there is any band."""
    width = cell_width(n)
    count = n // width
    if count < LEAST_CELLS:
        return False
    _average(s, n, cells, count)
    running_median(cells, count, VALUE, ONE * max(count // 10, 1), WIDE_MEDIAN)
    overall = _overall(cells, VALUE, count)
    left = right = _F(np.inf)
    for k in range(count):  # a hump has lower ground on both sides
        left, right = min(left, cells[VALUE, HALO + k]), min(right, cells[VALUE, HALO + count - 1 - k])
        cells[_STEP, HALO + k], cells[EXCESS, HALO + count - 1 - k] = left, right
    running_median(cells, count, NOISE, ONE * max(count // 10, 1), _MEDIAN)
    for f in range(HALO, HALO + n, LANES):
        c = HALO + min((f - HALO + LANES // 2) // width, count - 1)
        usual, level, noise = (
            max(cells[WIDE_MEDIAN, c], overall, cells[_STEP, c], cells[EXCESS, c]),
            load(s, (_SMOOTH, f)),
            1 / load(s, (at.PER_NOISE, f)),
        )
        hump = where(load(s, (at.LINE, f)) > 0, 0.0, (level - usual) / max(2 * cells[_MEDIAN, c], abs(usual)))
        store(s, (at.HUMP, f), hump)
        gone = load(s, (at.BAND_GONE, f))
        store(
            s, (at.BAND_GONE, f), where(load(s, (at.PER_BAND_HEIGHT, f)) > 0, 1.0, where(gone > 0.1, gone * 0.7, 0.0))
        )
        store(s, (at.HUMP_NOISE, f), where(hump > 0.6, noise / ((1 + hump) * cells[_MEDIAN, c]) - 1, 0.0))
    if had_bands:
        for row in range(at.BAND_SHARPNESS, at.BAND_MISMATCH + 1):
            fill(s, n, row, 0.0)
        fill(s, n, at.PER_BAND_HEIGHT, 0.0)
        fill(s, n, at.BAND_FILL, 0.0)
    _steps(cells, count, width, p)
    for c in range(HALO, HALO + count, LANES):
        noise = load(cells, (NOISE, c))
        ripple = (load(cells, (_MEDIAN, c)) - noise * 0.4) / (magnitude(load(cells, (VALUE, c))) + noise)
        store(cells, (_WORK, c), ripple)
    store(s, (at.RIPPLE, HALO), _overall(cells, _WORK, count))
    found = _pair(cells, count, _edges(cells, count), p)
    if found:
        _describe(s, n, cells, count)
    return found


@kernel
def score(s: Floats, n: int, t: int) -> None:
    """Write row `t`'s `BAND_SCORES`, which are 1 where a sample has the band's height and 0 outside any band."""
    for f in range(HALO, HALO + n, LANES):
        over = load(s, (at.SAMPLE + t % RING, f)) - load(s, (at.BAND_BASE, f))
        store(s, (at.BAND_FILL, f), over * load(s, (at.PER_BAND_HEIGHT, f)))
