"""One row of one crop at a time, through every layer, so that all but the voltages stay in the nearest caches.

A *line* holds a value for each neuron of each position, with spare positions at both ends. `train.thinned.tables`
explains the rest.
"""

from typing import NamedTuple

import numpy as np

from coding.wires import Words
from sim.cpu.basic import Halves, scaled
from sim.cpu.records import U
from spikeflag_base.arrays import Array, Floats, Integers
from spikeflag_base.kernels import kernel
from spikeflag_base.lanes import LANES, bits, load, lowest_bit, magnitude, maximum, store, to_floats, where
from train.neurons.cpu import exp_of_minus, flushed

DRAWS = 4096  # random numbers that are used in turn


class Table(NamedTuple):
    """For each neuron, a row of all that it adds to a line near its position."""

    parts: Array  # a record for each population
    offsets: Array  # of each vector of a row, from the position's place in the line
    weights: Array


class Neurons(NamedTuple):
    """Each is (neuron,), for the neurons of one position. Voltages are in Loihi's integers."""

    keep: Integers  # of the current, in 4,096ths
    level: Integers  # the threshold less the bias
    per_width: Floats  # of the surrogate
    height: Floats
    cost: Floats  # the gradient that the cost of spikes gives to each


@kernel
def _list_spikes(fired: Halves, row: U, part: np.record, found: Array) -> U:
    """Write (position, neuron) for each spike of a population, and count them."""
    count = U(0)
    for f in range(U(fired.shape[1])):
        for first in range(part.first_half, part.last_half, U(4)):
            word = U(0)
            for k in range(U(4)):
                word |= U(U(np.uint16(fired[row, f, first + k])) << (k << U(4)))
            while word:
                found[count, 0], found[count, 1] = f, lowest_bit(word) + ((first - part.first_half) << U(4))
                count, word = count + U(1), word & (word - U(1))
    return count


@kernel
def forward(
    fired: Halves, steps: int, table: Table, neurons: Neurons, line: Integers, currents: Integers, margins: Integers,
    found: Array, counts: Words,
) -> None:  # fmt: skip
    """`fired` is (crop and time, position, 16 bits) and starts with the input's spikes; `margins` has the same rows."""
    width, pitch = U(fired.shape[1]), U(len(neurons.keep))
    origin = (U(len(line)) - width * pitch) >> U(1)
    for row in range(U(len(fired))):
        for number in range(len(table.parts)):
            part = table.parts[number]
            for n in range(part.first, part.last, U(LANES)):
                keep, level = load(neurons.keep, n), load(neurons.level, n)
                keeps, fresh, half = bits(keep != 0), row % U(steps) == 0, part.first_half + ((n - part.first) >> U(4))
                for f in range(width):
                    at = f * pitch + n
                    u = load(line, origin + at)
                    store(line, origin + at, 0)
                    if keeps:
                        u = u if fresh else u + load(currents, at)
                        store(currents, at, scaled(u, keep))
                    store(margins, (row, n * width + (f << U(4))), u - level)
                    fired[row, f, half] = bits(u > level)
            count = _list_spikes(fired, row, part, found)
            counts[number] += count
            for k in range(count):
                at, weights = origin + found[k, 0] * pitch, part.start + (found[k, 1] * part.length << U(4))
                for j in range(part.length):
                    to = at + table.offsets[part.places + j]
                    store(line, to, load(line, to) + load(table.weights, weights + (j << U(4))))


@kernel
def backward(
    fired: Halves, steps: int, table: Table, back: Table, neurons: Neurons, margins: Integers, of_output: Floats,
    least: float, draws: Floats, of_spikes: Floats, errors: Floats, sent: Floats, found: Array, of_biases: Floats,
) -> None:  # fmt: skip
    """Add the weights' gradients to `table`. An error under `least` goes on through `back` only by chance."""
    width, pitch, drawn = U(fired.shape[1]), U(len(neurons.keep)), U(0)
    origin, last = (U(len(errors)) - width * pitch) >> U(1), len(table.parts) - 1
    for row in range(len(fired) - 1, -1, -1):
        for f in range(width):
            for k in range(U(of_output.shape[2])):
                of_spikes[origin + f * pitch + table.parts[last].first + k] = of_output[row, f, k]
        for number in range(last, -1, -1):
            part, way, count = table.parts[number], back.parts[number], U(0)
            for n in range(part.first, part.last, U(LANES)):
                keep = to_floats(load(neurons.keep, n)) * (((row + 1) % steps > 0) / 4096)
                per_width, height, cost = load(neurons.per_width, n), load(neurons.height, n), load(neurons.cost, n)
                of_bias = cost * 0
                for f in range(width):
                    at = origin + f * pitch + n
                    error = load(of_spikes, at)
                    store(of_spikes, at, 0.0)
                    if number < last:
                        margin = magnitude(to_floats(load(margins, (row, n * width + (f << U(4))))))
                        error = (error + cost) * height * exp_of_minus(margin * per_width)
                    of_bias += error
                    error = flushed(error + load(errors, at) * keep)
                    store(errors, at, error)
                    if way.length:
                        size, drawn = magnitude(error), (drawn + U(LANES + 1)) & U(DRAWS - 1)
                        chosen = bits(size > load(draws, drawn))
                        if chosen:
                            store(sent, count << U(4), where(error < 0, -1.0, 1.0) * maximum(size, least))
                            found[count, 0], found[count, 1], found[count, 2] = f, n - part.first, chosen
                            count += U(1)
                store(of_biases, n, load(of_biases, n) + of_bias)
            for k in range(count):
                at, kept = origin + found[k, 0] * pitch, U(found[k, 2])
                while kept:
                    lane, kept = lowest_bit(kept), kept & (kept - U(1))
                    weights, value = way.start + ((found[k, 1] + lane) * way.length << U(4)), sent[(k << U(4)) + lane]
                    for j in range(way.length):
                        to = at + back.offsets[way.places + j]
                        store(of_spikes, to, load(of_spikes, to) + load(back.weights, weights + (j << U(4))) * value)
            for k in range(_list_spikes(fired, U(row), part, found) if part.length else U(0)):
                at, weights = origin + found[k, 0] * pitch, part.start + (found[k, 1] * part.length << U(4))
                for j in range(part.length):
                    to = weights + (j << U(4))
                    store(
                        table.weights, to, load(table.weights, to) + load(errors, at + table.offsets[part.places + j])
                    )
