"""The records in which the fast simulator's kernels find a layer and an edge. Every offset counts elements."""

import numpy as np

from spikeflag_base.arrays import Array

Vector = Array  # the 16 lanes of `spikeflag_base.lanes`, which behave as an array does
U = np.uint64  # indices are unsigned, which spares Numba its check for negative ones
NOWHERE = 2**64 - 1


def _record(*names: str) -> np.dtype[np.void]:
    return np.dtype([(name, np.uint64) for name in names])


LAYER = _record(
    "kind",  # which kernel updates it: one of those below, or a code from `sim.cpu.neurons`
    "stage_end", "first_edge", "last_edge",
    "words", "ring", "values",  # words of spikes in a step; its part of the ring of spikes, and of graded values
    "given",  # an input's first column among those that a run is given
    "start", "variables", "end",  # in the state: its currents, then its neurons' variables
    "origin", "stride", "slot", "wrap",  # as in `wiring.Grid`; `wrap` masks an index into a ring of slots
    "port", "scratch",  # the distance to the next port's currents, and to those in which an edge is rounded
    "height", "vectors", "tail",  # rows, vectors in a row, and the real lanes of the last
    "settings", "period",  # rows of `period` settings, which repeat along a row
    "up", "keep",  # its drive is trunc((arriving << up) * keep / 4096)
    "keeps_current", "keeps_voltage", "safe",
    "plain",  # no ring or overflow, no voltage kept, and currents whose products with their decays fit 32 bits
    # For `sim.cpu.along`, whose `origin` and `slot` count 16-bit sums:
    "pitch", "planes",  # sums for each position, and copies of all the sums
    "levels",  # in the table of shorts: the sums above which features fire
    "resting", "memo",  # for `sim.cpu.at_once`: a position's spikes in silence, and where its memo starts
    "held",  # where its last spikes are, among the sums
    "groups", "per_group", "reach",  # groups of positions, the log of their size, and the groups that a spike reaches
    "asleep", "touched",  # among the sums: a flag for each group that sleeps, and for each that has had a spike
    "halved",  # 1 if its sums are of half the weights
    "ends", "first_end", "end_sums",  # vectors that get a correction: their count, their numbers and its values
    "spikes_to", "sent_to", "current_to", "voltage_to",  # the columns that record it, or NOWHERE
)  # fmt: skip
EDGE = _record(
    "words", "ring", "values",  # of its source
    "delay", "target",  # steps, and where its port's currents start
    "pitch", "per_pitch",  # rows for each position, and 2**40 over that
    "places", "bundles",  # its first of each
    "bundle", "tabled",  # as in `wiring.Pieces`
    "joined",  # the bits of a word that are not the last of a bundle
    "up", "down",  # it adds (sum >> down) << up
    "style",
    "tiles",  # of a WIDE edge, whose `bundles` is its first weight, and whose `values` is its first sum
    # For `sim.cpu.along`, whose `places` is its first offset, and whose `bundles` is its first row:
    "length", "halves",  # vectors in a row, and 16-bit parts of the source's spikes
    "silence", "flip_even", "flip_odd",  # the source's flipped features: as 16 such parts, and in each of two words
)  # fmt: skip
# Kinds of layer: the two inputs; Lava's LIF, in general, by `along` and by `at_once`; the first other neuron.
SPIKES, VALUES, BASIC, ALONG, AT_ONCE, OTHERS = range(6)
BINARY, GRADED, DIRECT, WIDE = range(4)  # styles of edge
# The rows of a LIF layer's settings. LEVEL is the threshold less the bias, and CONSTANT is added to each current.
KEEP_CURRENT, KEEP_VOLTAGE, BIAS, THRESHOLD, LEVEL, CONSTANT = range(6)
