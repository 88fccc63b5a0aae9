"""Each baseline's and polarisation's own scale, so that a loud antenna does not drown the others in a sum.

The level is the typical power of a visibility, and the noise is that of its second difference along frequency, which
holds next to no sky. Both are geometric means, without the samples that lie far above them. They are measured at the
start and then held, as every change leaves a step in the sums, until the noise has been far from its value twice
running.
"""

import math

import numpy as np
from numpy.typing import NDArray

from coding.pooling.baselines import Block
from spikeflag_base.arrays import Array, Booleans, Doubles, Floats, Indices
from spikeflag_base.kernels import kernel

CHECK_EVERY = 8  # integrations
SCALE, POWER, EXPECTED = range(3)  # the last axis of the weights
_FIRST_SAMPLES, _CHECK_SAMPLES = 256, 24
_LOG_BIAS = 0.5772  # Euler's constant: the mean log of an exponential variable is this far below the log of its mean
_OUTLIER, _ROUNDS = 30.0, 4  # a power over so many times the mean is interference; each round leaves out more of it
_UNITS = 1024  # `EXPECTED` is a whole number of 1/1024, so that its sums are exact in any order
NO_MASK: Booleans = np.zeros((0, 0, 0), bool)


def first_rows(channels: int) -> int:
    """The integrations from which the first weights are measured."""
    return min(-(-_FIRST_SAMPLES // channels), 8)


@kernel
def _power(value: complex) -> float:
    return float(np.float64(value.real) ** 2 + np.float64(value.imag) ** 2)


@kernel
def _means(
    vis: NDArray[np.complex64], mask: Booleans, rows: Indices, p: int, samples: int, most: float
) -> tuple[float, float, int, float]:
    """`_measure`, of the powers and second differences below `most`; and the largest of those."""
    channels, level, noise, levels, noises, largest = vis.shape[1], 0.0, 0.0, 0, 0, 0.0
    level_product = noise_product = 1.0  # a logarithm is slow, and is taken only before a product would overflow
    for row in rows:
        for f in range(1, channels - 1 if row >= 0 else 0, -(-channels // samples)):
            power = _power(vis[row, f, p])
            if not 0 < power < most or (len(mask) and mask[row, f, p]):
                continue
            level_product, levels = level_product * power, levels + 1
            below, above = vis[row, f - 1, p], vis[row, f + 1, p]
            bend = _power(vis[row, f, p] - (below + above) * np.float32(0.5)) / 1.5
            masked = len(mask) and (mask[row, f - 1, p] or mask[row, f + 1, p])
            largest = max(largest, power)
            if 0 < bend < most and below != 0 and above != 0 and not masked:
                noise_product, noises, largest = noise_product * bend, noises + 1, max(largest, bend)
            if not (1e-200 < level_product < 1e200 and 1e-200 < noise_product < 1e200):
                level, noise = level + math.log(level_product), noise + math.log(noise_product)
                level_product = noise_product = 1.0
    if not levels:
        return np.nan, np.nan, 0, 0.0
    level = (level + math.log(level_product)) / levels + _LOG_BIAS
    return level, (noise + math.log(noise_product)) / noises + _LOG_BIAS if noises > 3 else level, noises, largest


@kernel
def _measure(
    vis: NDArray[np.complex64], mask: Booleans, rows: Indices, p: int, samples: int
) -> tuple[float, float, int]:
    """The logs of the level and the noise in about so many channels of each row, and the channels behind the noise."""
    most = np.inf
    for _ in range(_ROUNDS):
        level, noise, count, largest = _means(vis, mask, rows, p, samples, most)
        most = _OUTLIER * math.exp(level)
        if not largest > most:
            break
    return level, noise, count


@kernel
def _weigh(
    vis: NDArray[np.complex64], mask: Booleans, rows: Indices, start: int, first: int,
    noises: Doubles, doubts: Indices, held: Floats, weights: Floats,
) -> None:  # fmt: skip
    for b in range(rows.shape[1]):
        for t in range(len(weights)):
            for p in range(vis.shape[2]):
                if noises[b, p] == noises[b, p] and (start + t) % CHECK_EVERY == 0:
                    _, noise, count = _measure(vis, mask, rows[t : t + 1, b], p, _CHECK_SAMPLES)
                    if count > 3:
                        far = abs(noise - noises[b, p]) > 0.7 + 4 / math.sqrt(count)
                        doubts[b, p] = (doubts[b, p] + 1) * far
                if noises[b, p] != noises[b, p] or doubts[b, p] > 1:
                    span = rows[t : t + (first if start + t == 0 else 1), b]
                    level, noise, _ = _measure(vis, mask, span, p, _FIRST_SAMPLES)
                    if level == level:
                        share = math.ceil(_UNITS * math.exp(min(noise - level, 0.0))) / _UNITS
                        noises[b, p], doubts[b, p], noise = noise, 0, max(noise, level - 25)
                        held[b, p, SCALE] = min(math.exp(-noise / 2), 1e37)
                        held[b, p, POWER], held[b, p, EXPECTED] = share * math.exp(noise - level), share
                for k in range(3):
                    weights[t, b, p, k] = held[b, p, k]


class Weigher:
    """Gives (time, baseline, polarisation, 3) weights, which are 0 until a baseline has had a valid sample.

    `SCALE` turns a visibility into units of its noise. The power of that, times `POWER`, is what goes into a sum, and
    has the mean `EXPECTED`: the share of the level that is noise. So a baseline with a bright sky counts for little.
    """

    def __init__(self, baselines: int, polarisations: int) -> None:
        self._noises = np.full((baselines, polarisations), np.nan)
        self._doubts = np.zeros((baselines, polarisations), np.int64)
        self._held = np.zeros((baselines, polarisations, 3), np.float32)

    def needs(self, start: int, times: int, part: slice) -> Booleans:
        """(time, baseline): the rows that `weigh` may look at."""
        checked = (start + np.arange(times)) % CHECK_EVERY == 0
        return checked[:, None] | np.isnan(self._noises[part]).any(1)

    def weigh(self, block: Block, start: int, times: int, part: slice = slice(None)) -> Floats:
        """For `times` integrations from number `start` on. At the very start, the block reaches to `first_rows`."""
        held = self._held[part]
        weights = np.empty((times, *held.shape), np.float32)
        state = self._noises[part], self._doubts[part], held
        _weigh(*as_kernel_input(block), start, first_rows(block.vis.shape[1]), *state, weights)
        return weights


def is_outshone(vis: Array, mask: Booleans | None) -> bool:
    """Whether one (baseline, frequency, polarisation) integration is nine tenths sky or more, in every polarisation.

    Sums of power then follow the beating of the sky's fringes, which a detector of one stream follows better.
    """
    with np.errstate(over="ignore"):
        vis, mask = np.ascontiguousarray(vis, np.complex64), None if mask is None else np.ascontiguousarray(mask)
    shares = Weigher(len(vis), vis.shape[2]).weigh(Block(vis, mask, np.arange(len(vis))[None]), 0, 1)[0, :, :, EXPECTED]
    return not any(each.any() and np.median(each[each > 0]) > 0.1 for each in shares.T)


def as_kernel_input(block: Block) -> tuple[NDArray[np.complex64], Booleans, Indices]:
    """Read-only views, so that Numba compiles one version for data that can be written and for data that cannot."""
    vis, mask = block.vis.view(), (NO_MASK if block.mask is None else block.mask).view()
    vis.flags.writeable = mask.flags.writeable = False
    return vis, mask, np.ascontiguousarray(block.rows)
