"""What conditioning remembers about a stream.

The state is one float32 array of (quantity, channel), with `HALO` spare channels on each side. Only differences and
ratios of the data are used, so scaling by a power of two changes no bit. NaN marks a sample that is masked or invalid:
it scores zero and teaches nothing.
"""

import numpy as np

from spikeflag_base.arrays import Floats
from spikeflag_base.lanes import LANES, aligned_zeros, whole_vectors

WARM_UP = 16  # rows held back at the start of a stream
LOOK_AHEAD = 4  # rows seen before a row is scored
REFRESH = 8  # rows between two comparisons of each channel with its neighbours
FEW_LEVELS = 0.15  # data counts as coarsely quantised where more than this share of its samples repeat
SHARP = 8  # the least `band_sharpness` of a band that is surely a transmitter's
TINY = 1e-6  # keeps a mean that decays over invalid rows away from subnormal numbers, which are slow
HALO = 80
RING = 2 * LOOK_AHEAD + 1
ONE = np.int64(1)  # Numba would compile a helper anew for each plain integer, so strides and rows are NumPy's

# The scores, by how often they change. Most are scaled so that white noise gives them unit deviation.
SAMPLE_SCORES = (
    "sample",  # against the background
    "neighbours",  # against the nearby samples of its own row
    "recent",  # evidence in this channel over the last few rows
    "lasting",  # the same over tens of rows
    "cusum",  # the same since it last ran out
    "next",  # the same over the look-ahead
    "below",  # new evidence in the 16 channels below
    "above",  # and above
    "wide",  # and in the 64 around
    "area_before",  # evidence in the 8 channels around, over the last few rows
    "area_next",  # and over the look-ahead
    "track",  # the best of four slanted lines through this sample
    "variance",  # excess variance in this channel
    "row_variance",  # new excess variance in the 32 channels around
    "standing",  # how far this channel's own level stands above the background
    "strength",  # the mean size of this channel's last few samples
    "difference",  # the lesser of the changes from the row before and to the row after, which needs no background
    "variance_cusum",  # the log-odds that this channel has for some time been a little noisier than its neighbours
    "baseline",  # the sample against the smooth spectrum of the 70 or so channels around
    "shared",  # the mean residual of the 31 channels around, with its sign
)
PAST_SCORES = (  # these too are for each sample, and a quicker model can do without them
    "past",  # the sample against the level that its channel had tens of rows ago
    "past_mean",  # the mean of that over the last few rows
    "area_lasting",  # evidence in the 8 channels around, over the last dozen rows
    "previous",  # the `sample` score of the row before
    "following",  # and of the row after
)
SPECTRUM_SCORES = (  # these change every `REFRESH` rows
    "noisy",  # how far this channel's noise has stood above its neighbours'
    "curvature",  # how sharply the spectrum of levels bends at this channel
    "prominence",  # how far the band that this channel is in stands above the smooth spectrum
    "depth",  # how far this channel's level lies below its neighbours', against the spectrum's roughness
    "depth_share",  # the same as a share of their level
    "quantised",  # the share of nearby samples that repeat the one before
    "line",  # 1 where a known spectral line may lie
    "wander",  # how surely this channel's level has drifted against its neighbours' over hundreds of rows
    "faint",  # the log-odds of a carrier near the noise, from this channel's variance over a hundred rows or so
    "faint_pair",  # the same for a carrier that this channel shares with a neighbour
    "faint_four",  # and for one that covers four channels
    "rise",  # how far the levels of the 5 channels around have lately risen, against those further off
    "elevation",  # how far this channel's level lies above the smooth spectrum, against that spectrum's roughness
    "brightness",  # the smooth spectrum over the noise: about 2 for the amplitude of noise alone
    "redness",  # how much more the channels around wander in time than white noise would
    "waviness",  # and how much more they wander together
    "end",  # 1 over the channel's place, counted from the nearer end of the band
    "hump",  # the level's excess over the median of most of the band, as a multiple of that median
    "hump_noise",  # on a hump, the noise over the level, as an excess over its usual value: a gain leaves it at 0
    "band_sharpness",  # for a channel in a wide band: the lesser of its two edges, against the spectrum's roughness
    "band_height",  # the band's height over the noise
    "band_ratio",  # and over the level beside it
    "band_lift",  # how much of that height also stands above the median of the spectrum
    "band_cover",  # the share of all channels that lie in such bands
    "band_mismatch",  # how much its two edges differ in height; 1 if it runs off the end of the spectrum
    "band_gone",  # 1 where such a band has just ended, and less as time goes on
)
ROW_SCORES = (  # these are the same for every channel
    "narrow",  # 1 over the number of channels
    "ripple",  # the usual change of slope from one part of the spectrum to the next, as a share of the level
    "common",  # a sudden change of the whole band, over the noise
    "common_share",  # the same as a share of the level
    "gain_step",  # 1 if that change turns out to stay
    "gain_pace",  # how fast the gain or the continuum has been changing
)
BAND_SCORES = ("band_fill",)  # how much of a wide band's height this sample has
SWEEP_SCORES = ("sweep",)  # how surely a pulse is sweeping down in frequency through this channel
QUANTISED_SCORES = ("saturated",)  # for how many rows in turn, this one among them, the channel is at the top level
GROUPS = SAMPLE_SCORES + PAST_SCORES, SPECTRUM_SCORES, ROW_SCORES, BAND_SCORES, SWEEP_SCORES, QUANTISED_SCORES
SCORES = tuple(name for group in GROUPS for name in group)

_rows = iter(np.arange(256))


def _take(count: int) -> list[np.int64]:
    return [next(_rows) for _ in range(count)]


# The scores come first, in the order of `SCORES`.
FIRST_SAMPLE_SCORE = _take(len(SAMPLE_SCORES))[0]
FIRST_PAST_SCORE = _take(len(PAST_SCORES))[0]
NOISY, CURVATURE, PROMINENCE, DEPTH, DEPTH_SHARE, QUANTISED, LINE, WANDER = _take(8)
FAINT, FAINT_PAIR, FAINT_FOUR, RISE, ELEVATION, BRIGHTNESS, REDNESS, WAVINESS, END, HUMP, HUMP_NOISE = _take(11)
BAND_SHARPNESS, BAND_HEIGHT, BAND_RATIO, BAND_LIFT, BAND_COVER, BAND_MISMATCH, BAND_GONE = _take(7)
NARROW, RIPPLE, COMMON, COMMON_SHARE, GAIN_STEP, GAIN_PACE, BAND_FILL, SWEEP, SATURATED = _take(9)

LEVEL = next(_rows)  # the channel's expected next sample
SLOPE = next(_rows)  # its change per row
NOISE = next(_rows)  # the deviation of samples about the level
N_SAMPLES = next(_rows)  # how many samples the level rests on; 0 if the channel has had none
PREVIOUS = next(_rows)  # the last sample
QUANTUM = next(_rows)  # the least change seen, which is the step of quantised data
REPEATS = next(_rows)  # the share of samples that equal the one before
LEVEL_SHIFT = next(_rows)  # grows while samples stay far from the level, which moves to them at 1
OWN_MEAN, SHARED_MEAN = _take(2)  # short means of the channel's residual, and of the residual that it shares
RED_NOISE, SHARED_NOISE = _take(2)  # how much those two move, as a multiple of what white noise would do
# Three estimates of the background, each less the level:
TO_BACKGROUND = next(_rows)  # the one that is used; 0 unless the neighbours speak for the channel
TO_NEIGHBOURS = next(_rows)  # the one that the neighbours would give
TO_BASELINE = next(_rows)  # the smooth spectrum
PER_NOISE, PER_SPREAD, PER_BASELINE = _take(3)  # reciprocal deviations about the level, background and smooth spectrum
PER_RED_NOISE, PER_SHARED_NOISE = _take(2)
OWN_GAIN, SHARED_GAIN = _take(2)  # how much of each residual the level follows
RAISED, RAISED_SPREAD = _take(2)  # the background of a band that stands above the smooth spectrum, and its error
NOISE_FLOOR = next(_rows)  # the noise of the wider spectrum, which no band of interference lifts
CONTINUUM = next(_rows)  # the level under a known spectral line
NOISE_RATIO = next(_rows)  # the deviation that the channel's scores are in, over that of its neighbours
RECENT, LASTING, CUSUM, AREA, VARIANCE, STRENGTH, VARIANCE_CUSUM, RECENT_PAST, LASTING_AREA = _take(9)  # running sums
MOVED = next(_rows)  # how far the level has moved in the last tens of rows, less what the channels around it share
COMMON_SLOPE, PER_PAST = _take(2)  # the slope that they share, and the reciprocal deviation about the level before
EARLIER = next(_rows)  # the level before the gain last began to change
TOP, ROWS_AT_TOP = _take(2)  # the top level of quantised data, and for how many rows the channel has had it
PAIR_ODDS, FOUR_ODDS = _take(2)  # of a faint carrier in this channel and the next, or the next three
BAND_BASE, PER_BAND_HEIGHT = _take(2)  # the level under a wide band, and the reciprocal of its height; or 0
BLOCK_SUM, BLOCK_BUSY, LONG_LEVEL, BLOCK_RESIDUAL, AUTOCOVARIANCE = _take(5)  # of blocks of rows, for `wander`
# What one stage hands to the next, about the latest row:
RESIDUAL = next(_rows)  # the sample less the level, over the noise
WEIGHT, WEIGHTED = _take(2)  # how much it may teach its own channel, and what it teaches its neighbours
GRADUAL = next(_rows)  # 1 where the residual that neighbours share has built up slowly, and less where it jumped
SHIFTS = next(_rows)  # 1 where the level moves to the sample
# and about the spectrum:
FIT, ROUGHNESS = _take(2)  # a robust line through the neighbours' levels, and their scatter about it
DEVIATION = next(_rows)  # the noise that the channel is scored in
BACKGROUND, BACKGROUND_ERROR = _take(2)  # its own level, or the neighbours' line if it stands out from that
SCRATCH = _take(6)  # each stage names these for itself
# Rings of the last `RING` rows:
Z = _take(RING)[0]  # scores against the background,
EVIDENCE = _take(RING)[0]  # the evidence of interference in each sample,
BOX = _take(RING)[0]  # its sum over eight channels,
JUMP = _take(RING)[0]  # the size of the change from the row before, or infinity where that is unknown,
SAMPLE = _take(RING)[0]  # the samples, with the level in place of an invalid one,
BASELINE = _take(RING)[0]  # scores against the smooth spectrum,
OVER_PAST = _take(RING)[0]  # scores against the level of tens of rows ago,
SHARED = _take(RING)[0]  # and the residual that neighbours share
# What follows is kept from one stream to the next.
KNOWN_LINE = next(_rows)  # 1 where a known spectral line may lie
CHANNEL = next(_rows)  # the channel's number
N_QUANTITIES = next(_rows)


def new_state(channels: int, streams: int) -> Floats:
    """(stream, quantity, channel)."""
    width = whole_vectors(channels) + 2 * HALO
    width += LANES * (width // LANES % 2 == 0)  # an odd number of cache lines keeps the rows in different sets
    state = aligned_zeros(streams * int(N_QUANTITIES), width).reshape(streams, -1, width)
    state[:, CHANNEL] = np.arange(width) - HALO
    return state
