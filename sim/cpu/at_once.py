"""The kernel for a layer of 16, 32 or 64 features with no state, behind one convolution of one tap.

Such a layer's spikes at a position depend on that position's input alone, and noise repeats a few patterns. So a *memo*
keeps recent inputs with the spikes that they gave, and only new inputs have their weights summed. Both are kept as
differences from silence, which makes a memo of zeros a true one.
"""

import numpy as np

from sim.cpu.along import Sums, next_row
from sim.cpu.basic import Halves
from sim.cpu.delivery import Words
from sim.cpu.records import U
from spikeflag_base.kernels import kernel
from spikeflag_base.lanes import LANES, bits, load, lowest_bit

_SLOT_BITS = 12
MEMO_WORDS = 3 << _SLOT_BITS  # for each slot, two words of input and one of spikes


@kernel
def _input(ring: Words, source: U, position: U, pitch: U, flips: tuple[U, U]) -> tuple[U, U]:
    if pitch > U(64):
        word = source + (position << U(1))
        return ring[word] ^ flips[0], ring[word + U(1)] ^ flips[1]
    bit = position * pitch
    return (ring[source + (bit >> U(6))] ^ flips[0]) >> (bit & U(63)) & ~U(0) >> (U(64) - pitch), U(0)


@kernel
def _slot(low: U, high: U) -> U:
    return (low * U(0x9E3779B97F4A7C15) + high * U(0xC2B2AE3D27D4EB4F) >> U(64 - _SLOT_BITS)) * U(3)


@kernel
def _write(out: Halves, at: U, length: U, fired: U) -> None:
    if length == U(4):
        out[at], out[at + U(1)], out[at + U(2)], out[at + U(3)] = fired, fired >> U(16), fired >> U(32), fired >> U(48)
    elif length == U(2):
        out[at], out[at + U(1)] = fired, fired >> U(16)
    else:
        out[at] = fired


@kernel
def _plus_two(sums: Sums, shorts: Halves, first: U, fired: U, none: U, length: U) -> tuple[Sums, U]:
    """Add the rows of the two lowest spikes, or zeros in their place, and return the spikes that are left."""
    a, b, c, d = sums
    for _ in range(2):
        at, fired = first + (next_row(fired, none) * length << U(4)), fired & (fired - U(1))
        a += load(shorts, at)
        if length > U(1):
            b += load(shorts, at + U(16))
        if length > U(2):
            c, d = c + load(shorts, at + U(32)), d + load(shorts, at + U(48))
    return (a, b, c, d), fired


@kernel
def _fired(layer: np.record, edge: np.record, low: U, high: U, shorts: Halves) -> U:
    zero, none, length, levels = load(shorts, 0) * 0, U(1) << edge.bundle, edge.length, layer.levels
    total = zero, zero, zero, zero
    while low | high:
        total, low = _plus_two(total, shorts, edge.bundles, low, none, length)
        if edge.pitch > U(64):
            total, high = _plus_two(total, shorts, edge.bundles + (U(65 * LANES) * length), high, none, length)
    lower = U(bits(total[0] > load(shorts, levels))) | U(bits(total[1] > load(shorts, levels + U(16)))) << U(16)
    upper = U(bits(total[2] > load(shorts, levels + U(32)))) | U(bits(total[3] > load(shorts, levels + U(48)))) << U(16)
    return lower | upper << U(32)


@kernel
def fire(
    layer: np.record, edge: np.record, row: U, ring: Words, out: Halves, first: U, shorts: Halves, memos: Words
) -> None:
    """A whole step. A first pass takes 64 positions from the memo, and a second mends those that were not in it."""
    source, memo, pitch, length = edge.ring + row * edge.words, memos[layer.memo :], edge.pitch, edge.length
    resting, flips, positions = layer.resting, (edge.flip_even, edge.flip_odd), layer.vectors // length
    for start in range(U(0), positions, U(64)):
        new = U(0)
        for k in range(min(positions - start, U(64))):
            low, high = _input(ring, source, start + k, pitch, flips)
            slot = _slot(low, high)
            new |= U((memo[slot] ^ low) | (memo[slot + U(1)] ^ high) != 0) << U(k)
            _write(out, first + (start + k) * length, length, memo[slot + U(2)] ^ resting)
        while new:
            position, new = start + lowest_bit(new), new & (new - U(1))
            low, high = _input(ring, source, position, pitch, flips)
            slot, fired = _slot(low, high), _fired(layer, edge, low, high, shorts)
            memo[slot], memo[slot + U(1)], memo[slot + U(2)] = low, high, fired ^ resting
            _write(out, first + position * length, length, fired)
