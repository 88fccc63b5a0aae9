"""Kernels for a layer of convolutions along frequency, which is what the detectors are made of.

The rows of one position's spikes are summed in registers, in 16 bits, and then added to the layer's sums at once. Only
the features that keep a current need 32 bits. `sim.cpu.along_wiring` explains the tables.
"""

import numpy as np

from sim.cpu.along_wiring import GROUP, PASS
from sim.cpu.basic import Halves, saturated, scaled, shrunk, wrapped
from sim.cpu.delivery import Lists, Words, expand, queued
from sim.cpu.records import BIAS, CONSTANT, KEEP_CURRENT, LEVEL, THRESHOLD, U, Vector
from spikeflag_base.arrays import Array, Integers
from spikeflag_base.kernels import kernel
from spikeflag_base.lanes import LANES, bits, load, lowest_bit, store, widened

Sums = tuple[Vector, ...]
_SMALL = 2**19  # a current from minus this to just under it, times a decay, fits 32 bits


@kernel
def _active(edge: np.record, source: U, halves: Halves, shorts: Halves, lists: Lists) -> U:
    """List the bundles that hold a spike, each by its last 16-bit part, and count them."""
    (pending, listed), count, length = lists, U(0), edge.halves
    silence, first, joined = load(shorts, edge.silence), source << U(2), edge.joined
    for i in range(U(0), length, U(64)):
        found = U(bits(load(halves, first + i) != silence))
        for part in U(16), U(32), U(48):
            found |= U(bits(load(halves, first + i + part) != silence)) << part
        found &= ~U(0) >> U(64) - min(length - i, U(64))
        pending[count], listed[count] = queued(found, joined), i
        count += U(found != 0)
    return expand(count, lists)


@kernel
def _plus(sums: Sums, shorts: Halves, at: U, length: U) -> Sums:
    """Add the `length` vectors from `at` on, which is 1, 2, 4, 6, or 10 and more."""
    a, b, c, d, e, f, g, h, i, j = sums
    if length > U(1):
        b += load(shorts, at + U(16))
        if length > U(2):
            c, d = c + load(shorts, at + U(32)), d + load(shorts, at + U(48))
            if length > U(4):
                e, f = e + load(shorts, at + U(64)), f + load(shorts, at + U(80))
                if length > U(6):
                    g, h = g + load(shorts, at + U(96)), h + load(shorts, at + U(112))
                    i, j = i + load(shorts, at + U(128)), j + load(shorts, at + U(144))
    return a + load(shorts, at), b, c, d, e, f, g, h, i, j


@kernel
def next_row(fired: U, none: U) -> U:
    return lowest_bit(fired) if fired else none


@kernel
def _add(sums: Halves, at: U, part: Vector) -> None:
    store(sums, at, load(sums, at) + part)


@kernel
def deliver(
    layer: np.record, edge: np.record, row: U, ring: Words, halves: Halves, sums: Halves,
    offsets: Array, shorts: Halves, lists: Lists,
) -> None:  # fmt: skip
    source, listed, size, length = edge.ring + row * edge.words, lists[1], edge.bundle, edge.length
    ones, zero, width, none = ~U(0) >> (U(64) - (U(1) << size)), load(shorts, 0) * 0, length << U(4), U(1) << size
    pitch, per_pitch, features, turns, plane = edge.pitch, edge.per_pitch, layer.pitch, layer.planes - U(1), layer.slot
    start, touched, per_group, first_offset = layer.start << U(1), layer.touched, layer.per_group, edge.places
    for k in range(_active(edge, source, halves, shorts, lists)):
        bit = U(listed[k]) << U(4) >> size << size
        flips = edge.flip_odd if bit & U(64) else edge.flip_even
        fired, position = (ring[source + (bit >> U(6))] ^ flips) >> (bit & U(63)) & ones, (bit * per_pitch) >> U(40)
        first = edge.bundles + ((bit - position * pitch) >> size) * (none + U(1)) * width
        lands, j = start + (position & turns) * plane + (position & ~turns) * features, U(0)
        sums[touched + (position >> per_group)] = 1
        while j < length:
            total, rest, left = (zero, zero, zero, zero, zero, zero, zero, zero, zero, zero), fired, length - j
            while rest:
                total, rest = _plus(total, shorts, first + lowest_bit(rest) * width, left), rest & (rest - U(1))
                if length <= U(2):  # a row of zeros costs less than a wrong guess at the loop's end
                    total, rest = (
                        _plus(total, shorts, first + next_row(rest, none) * width, left),
                        rest & (rest - U(1)),
                    )
            at = first_offset + j
            _add(sums, lands + offsets[at], total[0])
            if left > U(1):
                _add(sums, lands + offsets[at + U(1)], total[1])
            if left > U(2):
                _add(sums, lands + offsets[at + U(2)], total[2])
                _add(sums, lands + offsets[at + U(3)], total[3])
            if left > U(4):
                _add(sums, lands + offsets[at + U(4)], total[4])
                _add(sums, lands + offsets[at + U(5)], total[5])
            if left > U(6):
                _add(sums, lands + offsets[at + U(6)], total[6])
                _add(sums, lands + offsets[at + U(7)], total[7])
                _add(sums, lands + offsets[at + U(8)], total[8])
                _add(sums, lands + offsets[at + U(9)], total[9])
            j, first = j + U(PASS), first + U(PASS * LANES)


@kernel
def _merge_planes(layer: np.record, sums: Halves, first: U, stop: U) -> None:
    """Move the other planes' sums of some vectors to the first plane."""
    step, planes = layer.slot - layer.pitch, layer.planes
    for x in range(first, stop):
        at = (layer.start << U(1)) + layer.origin + (x << U(4))
        total = load(sums, at)
        for plane in range(U(1), planes):
            total += load(sums, at + plane * step)
            store(sums, at + plane * step, 0)
        store(sums, at, total)


@kernel
def _step_large(u: Vector, settings: Integers, rows: U, each: U) -> tuple[U, Vector, U]:
    """For currents that may overflow: the bits of those that fire, the decayed currents, and the bits of overflows."""
    v = wrapped(u) + load(settings, rows + U(BIAS) * each)
    fired, keep = (
        saturated(v) > load(settings, rows + U(THRESHOLD) * each),
        load(settings, rows + U(KEEP_CURRENT) * each),
    )
    return U(bits(fired)), scaled(wrapped(u), keep), U(bits((saturated(v) != v) | (wrapped(u) != u)))


@kernel
def _update_group(
    layer: np.record, first: U, stop: U, settings: Integers, shorts: Halves, state: Integers, sums: Halves
) -> tuple[U, U]:
    """Update some vectors, and hold their spikes. Returns the bits of lanes that overflowed, and that changed."""
    each, origin, held, currents = layer.period, (layer.start << U(1)) + layer.origin, layer.held, layer.variables
    period, plain, up, overflow, moved = each >> U(4), layer.plain, U(6) + layer.halved, U(0), load(settings, 0) * 0
    for j in range(period):
        rows, x = layer.settings + (j << U(4)), first + j
        keep, level = load(settings, rows + U(KEEP_CURRENT) * each), load(settings, rows + U(LEVEL) * each)
        constant, least = load(settings, rows + U(CONSTANT) * each), load(shorts, layer.levels + (j << U(4)))
        if not bits(keep != 0):
            while x < stop:
                sums[held + x] = bits(load(sums, origin + (x << U(4))) > least)
                store(sums, origin + (x << U(4)), 0)
                x += period
        while x < stop:
            before = load(state, currents + (x << U(4)))
            u = before + (widened(load(sums, origin + (x << U(4)))) << up) + constant
            if plain or not bits((u + _SMALL) >> 20 != 0):
                sums[held + x], u = bits(u > level), shrunk(u, keep)
            else:
                sums[held + x], u, lost = _step_large(u, settings, rows, each)
                overflow |= lost & (layer.tail if x + U(1) == layer.vectors else U(0xFFFF))
            store(state, currents + (x << U(4)), u)
            store(sums, origin + (x << U(4)), 0)
            moved, x = moved | (u ^ before), x + period
    return overflow, U(bits(moved != 0))


@kernel
def update(
    layer: np.record, settings: Integers, offsets: Array, shorts: Halves, state: Integers, sums: Halves,
    out: Halves, first: U,
) -> U:  # fmt: skip
    """Finish a step, and return 1 after an overflow.

    A group of vectors sleeps, and gives the spikes that it holds, while no spike comes near and its currents stay put.
    """
    size, reach, touched, overflow = (layer.period >> U(4)) * U(GROUP), layer.reach, layer.touched, U(0)
    groups, asleep = layer.groups, layer.asleep
    for k in range(layer.ends):  # what the flipped features fail to bring near the band's ends
        x = U(offsets[layer.first_end + k])
        _add(sums, (layer.start << U(1)) + layer.origin + (x << U(4)), load(shorts, layer.end_sums + (k << U(4))))
        sums[asleep + x // size] = 0
    for g in range(groups):
        near = U(0)
        for k in range(U(2) * reach + U(1)):
            near |= U(sums[touched + g + k - reach])
        if near or not sums[asleep + g]:
            start, stop = g * size, min((g + U(1)) * size, layer.vectors)
            if layer.planes > U(1):
                _merge_planes(layer, sums, start, stop)
            lost, moved = _update_group(layer, start, stop, settings, shorts, state, sums)
            overflow, sums[asleep + g] = overflow | lost, near | moved == 0
    for g in range(groups):
        sums[touched + g] = 0
    for n in range(layer.vectors):
        out[first + n] = sums[layer.held + n]
    out[first + layer.vectors - U(1)] &= layer.tail
    return U(overflow != 0)
