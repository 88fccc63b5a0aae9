"""The fast simulator's one entry point, which runs a whole network for a batch of streams.

It takes a block of steps through one stage after another, so that a layer's weights and state stay in cache. Every
population's recent spikes lie in a ring, in which a later layer finds them, and a delayed edge finds older ones.
"""

import numpy as np

from sim.cpu import along, at_once, basic, neurons, wide
from sim.cpu.basic import Halves
from sim.cpu.delivery import Lists, Tables, Words, add_rows, deliver, deliver_graded
from sim.cpu.records import ALONG, AT_ONCE, BASIC, BINARY, DIRECT, GRADED, NOWHERE, SPIKES, VALUES, WIDE, U
from spikeflag_base.arrays import Array, Integers
from spikeflag_base.kernels import kernel
from spikeflag_base.lanes import LANES, bits, load, store

Stream = tuple[Integers, Words, Halves]  # its state, and its ring of spikes in two views
STEPS, AGE = range(2)  # a stream's clock: steps in all, and steps since rest


@kernel
def _clear(state: Integers, start: U, stop: U) -> None:
    for at in range(start, stop, U(LANES)):
        store(state, at, 0)


@kernel
def _copy(source: Words, first: U, target: Words, at: U, count: U) -> None:
    for i in range(count):
        target[at + i] = source[first + i]


@kernel
def _take_values(
    layer: np.record, given: Integers, out: Halves, first: U, values: Integers, at: U, trace: Integers
) -> None:
    for n in range(layer.words << U(2)):
        sent = load(given, layer.given + (n << U(4)))
        store(values, at + (n << U(4)), sent)
        out[first + n] = bits(sent != 0)
        if layer.sent_to != U(NOWHERE):
            store(trace, layer.sent_to + (n << U(4)), sent)


@kernel
def _arrive(
    layer: np.record, edge: np.record, row: U, t: U, now: U, stream: Stream, tables: Tables, lists: Lists,
    graded: Integers | None, own: U, sums: Integers | None,
) -> None:  # fmt: skip
    """Add to a layer's currents what an edge brings from the ring's `row`, in step `t` of a block."""
    state, ring, _ = stream
    to = (layer.scratch, U(0), U(NOWHERE), U(0)) if edge.down else (edge.target, now, layer.wrap, edge.up)
    if edge.style == BINARY:
        deliver(edge, row, to, ring, state, tables, lists)
    if sums is not None and edge.style == WIDE:
        add_rows(layer, sums, edge.values + (t * edge.tiles << U(7)), U(0), edge, now, state)
    if graded is not None:
        values = graded[own]
        if edge.style == DIRECT:
            at = edge.values + (row * edge.words << U(6))
            add_rows(layer, values, at, layer.vectors << U(4), edge, now, state)
        elif edge.style == GRADED:
            deliver_graded(edge, row, to, ring, values, state, tables, lists)
        if edge.down:
            add_rows(layer, state, layer.scratch + layer.origin, layer.stride, edge, now, state)
            _clear(state, layer.scratch, layer.variables)


@kernel
def _step_along(
    layer: np.record, edges: Array, row: U, stream: Stream, sums: Halves, tables: tuple[Integers, Array, Halves],
    memos: Words, lists: Lists,
) -> U:  # fmt: skip
    """A whole step of a layer along frequency. Returns 1 after an overflow."""
    (state, ring, out), (settings, offsets, shorts) = stream, tables
    first = (layer.ring + row * layer.words) << U(2)
    if layer.kind == AT_ONCE:
        at_once.fire(layer, edges[layer.first_edge], row, ring, out, first, shorts, memos)
        return U(0)
    for e in range(layer.first_edge, layer.last_edge):
        along.deliver(layer, edges[e], row, ring, out, sums, offsets, shorts, lists)
    return along.update(layer, settings, offsets, shorts, state, sums, out, first)


@kernel
def advance(
    given_spikes: Words, given_values: Integers, spikes_out: Words, trace_out: Integers,
    sizes: Words, layers: Array, edges: Array, settings: Integers,
    places: Array | None, bundles: Array, offsets: Array, pairs: Integers, shorts: Halves | None,
    clocks: Words, states: Integers, short_states: Halves, rings: Words, halves: Halves,
    graded: Integers | None, sums: Integers | None, ends: Words, overflows: Words, memos: Words,
    pending: Words, listed: Array,
) -> bool:  # fmt: skip
    """The first four arrays are (stream, step, column). Returns whether any state has overflowed in this call.

    Numba compiles only the code that a network needs, as an array that it does not need is None: `shorts` for layers
    along frequency, `places` for all others, `graded` for neurons other than Lava's LIF, and `sums` for wide edges.
    """
    lists = pending, listed
    (block, mask, window), steps, overflowed = (sizes[0], sizes[1], sizes[2]), U(spikes_out.shape[1]), U(0)
    for b in range(U(len(clocks))):
        own = b if len(rings) > 1 else U(0)  # with no delays, the rings hold nothing from one block to the next
        clock, state, ring, out = clocks[b], states[b], rings[own], halves[own]
        stream = state, ring, out
        for start in range(U(0), steps, block):
            stop, first, age = min(start + block, steps), U(0), U(0)
            while first < U(len(layers)):
                last, age, row = layers[first].stage_end, clock[AGE], clock[STEPS]
                if sums is not None:
                    for e in range(layers[first].first_edge, layers[last - U(1)].last_edge):
                        if edges[e].style == WIDE:
                            wide.sum_block(edges[e], row, stop - start, mask, ring, pairs, sums, ends, lists)
                for t in range(start, stop):
                    age = U(0) if age == window else age
                    for k in range(first, last):
                        layer, trace, lost = layers[k], trace_out[b, t], U(0)
                        now = age * layer.slot & layer.wrap if layer.wrap + U(1) else U(0)
                        here = layer.ring + (row & mask) * layer.words
                        if age == 0:
                            _clear(state, layer.start, layer.end)
                        ring[here + layer.words - U(1)] = 0  # its last vectors may be padding
                        if layer.kind == SPIKES:
                            _copy(given_spikes[b, t], layer.given, ring, here, layer.words)
                        elif layer.kind == ALONG or layer.kind == AT_ONCE:
                            if shorts is not None:
                                short, totals = (settings, offsets, shorts), short_states[b]
                                lost = _step_along(layer, edges, row & mask, stream, totals, short, memos, lists)
                        elif places is not None:
                            for e in range(layer.first_edge, layer.last_edge):
                                if edges[e].delay <= age:
                                    then, tables = (row - edges[e].delay) & mask, (places, bundles, offsets, pairs)
                                    _arrive(
                                        layer, edges[e], then, t - start, now, stream, tables, lists, graded, own, sums
                                    )
                            if layer.plain:
                                basic.update_plain(layer, settings, state, out, here << U(2))
                            elif layer.kind == BASIC:
                                lost = basic.update(layer, now, settings, state, out, here << U(2), trace)
                            elif graded is not None:
                                values, sent = graded[own], layer.values + ((row & mask) * layer.words << U(6))
                                if layer.kind == VALUES:
                                    _take_values(layer, given_values[b, t], out, here << U(2), values, sent, trace)
                                else:
                                    at = here << U(2)
                                    lost = neurons.update(layer, now, settings, state, out, at, values, sent, trace)
                        if layer.spikes_to != U(NOWHERE):
                            _copy(ring, here, spikes_out[b, t], layer.spikes_to, layer.words)
                        overflows[k], overflowed = overflows[k] + lost, overflowed | lost
                    age, row = age + U(1), row + U(1)
                first = last
            clock[STEPS], clock[AGE] = clock[STEPS] + stop - start, age
    return overflowed != 0
