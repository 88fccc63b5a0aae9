"""Where each of a network's weights lies in the kernels' tables.

The layers of one position lie side by side in a line, each padded to whole vectors. Going forward, a neuron's row holds
its weights to every layer that reads it. Going back, it holds its weights from every layer but the input.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from spikeflag_base.arrays import Array, Indices
from spikeflag_base.lanes import LANES, aligned_zeros, whole_vectors
from train.recipe import INPUT, LayerRecipe, wiring_of
from train.thinned.kernels import Table

# A population's neurons in a line and its 16-bit words of spikes; then its first row, their vectors, and its offsets.
PART = np.dtype(
    [(name, np.uint64) for name in ("first", "last", "first_half", "last_half", "start", "length", "places")]
)


class Link(NamedTuple):
    """One tap of a convolution, from one population."""

    source: str
    target: str
    shift: int  # from the source's position to the target's
    numbers: Indices  # (source's feature, target's feature): each weight's place among all the weights, from 1


class Order(NamedTuple):
    """A table with the places of its weights in it, or 0 for padding."""

    parts: Array
    offsets: Array
    numbers: Indices

    def filled(self, weights: Array) -> Table:
        """`weights` start with a zero."""
        values = aligned_zeros(1, len(self.numbers), weights.dtype)[0]
        return Table(self.parts, self.offsets, weights.take(self.numbers, out=values, mode="clip"))


class Plan:
    def __init__(self, layers: Sequence[LayerRecipe], wires: int) -> None:
        sources = wiring_of(layers)
        self.features = {INPUT: wires} | {name: layer.features for name, layer in zip(sources, layers, strict=True)}
        ends = np.cumsum([0, 0, *(whole_vectors(layer.features) for layer in layers)])
        halves = np.cumsum([0, *(-(-count // 64) * 4 for count in self.features.values())])
        self.first, self.pitch, self.halves = dict(zip(self.features, ends, strict=False)), int(ends[-1]), halves[-1]
        self.reach = max(layer.margins[1] for layer in layers)
        self._places = list(zip(ends, ends[1:], halves, halves[1:], strict=False))
        links, self.size = list[Link](), 1
        for (name, inputs), layer in zip(sources.items(), layers, strict=True):
            counts, taps = [self.features[source] for source in inputs], layer.kernel[1]
            numbers = self.size + np.arange(layer.features * sum(counts) * taps).reshape(layer.features, -1, taps)
            self.size += numbers.size
            for source, part in zip(inputs, np.split(numbers, np.cumsum(counts)[:-1], 1), strict=True):
                links += [Link(source, name, (taps // 2 - k) * layer.dilation[1], part[..., k].T) for k in range(taps)]
        self.forward = self._order(links)
        self.backward = self._order(Link(x.target, x.source, -x.shift, x.numbers.T) for x in links if x.source != INPUT)

    def _order(self, given: Iterable[Link]) -> Order:
        links, parts, offsets, numbers = list(given), [], list[int](), list[Indices]()
        for (name, count), place in zip(self.features.items(), self._places, strict=True):
            rows, first = [np.zeros((count, 0), np.int64)], len(offsets)
            for link in (link for link in links if link.source == name):
                rows.append(np.pad(link.numbers, [(0, 0), (0, -link.numbers.shape[1] % LANES)]))
                start = link.shift * self.pitch + self.first[link.target]
                offsets += range(start, start + rows[-1].shape[1], LANES)
            parts.append((*place, sum(map(len, numbers)), len(offsets) - first, first))
            numbers.append(np.hstack(rows).ravel())
        return Order(np.array(parts, PART), np.array(offsets, np.int64).view(np.uint64), np.concatenate(numbers))
