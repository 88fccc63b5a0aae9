"""A network as the arrays that `sim.cpu.kernels.advance` reads. Runs share them, as making them takes a while."""

import math
import weakref
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from sim.bounds import bounds
from sim.cpu import along_wiring, neurons, wide
from sim.cpu.at_once import MEMO_WORDS
from sim.cpu.layout import Layout, layout_of
from sim.cpu.records import ALONG, AT_ONCE, BASIC, BINARY, DIRECT, EDGE, GRADED, LAYER, NOWHERE, SPIKES, VALUES, WIDE
from sim.cpu.wiring import BUNDLE, PLACE, Wiring, grid_for, wire_conv, wire_dense
from sim.network import Network, Projection
from sim.neurons import Cuba
from sim.synapses import Conv, Dense, Synapse
from sim.units import MAX_DELAY, SCALE, UNITY
from spikeflag_base.arrays import Array, Booleans, Integers
from spikeflag_base.lanes import LANES, aligned_zeros, whole_vectors

Fields = dict[str, int]
_BLOCK_BITS = 1 << 20  # of the widest population, so that a block's spikes stay in cache from one layer to the next
_NO_DELAY = np.zeros((1, 1), np.int32)


def _records(dtype: np.dtype[np.void], rows: Sequence[Fields]) -> Array:
    return np.array([tuple(int(row.get(name, 0)) for name in dtype.names or ()) for row in rows], dtype)


def _joined(size: int) -> int:
    """The bits of a word that are not the last of a run of `size`."""
    return sum(1 << bit for bit in range(64) if (bit + 1) % size)


def _reciprocal(divisor: int) -> int:
    return -(-(2**40) // divisor)


class _Table:
    """An array that grows by parts, each of which starts on a whole vector."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype, self._parts, self._size = dtype, dict[int, Array](), 0

    def add(self, part: Array) -> int:
        """Returns where the part starts."""
        start, self._size = self._size, self._size + whole_vectors(max(part.size, 1))
        self._parts[start] = part.ravel()
        return start

    def whole(self) -> Array:
        """With room at its end, as the kernels read four vectors at a time."""
        array = aligned_zeros(1, self._size + 4 * LANES, self._dtype)[0]
        while self._parts:
            start, part = self._parts.popitem()
            array[start : start + len(part)] = part
        return array


def _parts(projection: Projection, flat: bool) -> Iterator[tuple[int, Synapse, Integers]]:
    """Edges: how old the spikes are that each reads, its synapse, and the further delays that a ring makes up."""
    least, synapse = int(projection.delay.min()), projection.synapse
    if flat and isinstance(synapse, Dense) and synapse.exponent >= 0 and projection.delay.max() - least <= MAX_DELAY:
        yield least, synapse, projection.delay - least
    else:
        yield from ((delay, part, _NO_DELAY) for delay, part in projection.by_delay())


class Program:
    """`traced` layers can record their currents and voltages, which rules out the fastest kernels for them.

    Offsets into the rings and the sums of wide edges count the columns of one step; `records` scales them.
    """

    def __init__(self, network: Network, traced: frozenset[str]) -> None:
        self.names, self._traced = [*network.inputs, *network.layers], traced
        self.layouts = {name: layout_of(network.populations[name].shape) for name in self.names}
        self.state_size = self.ring_words = self.ring_values = self.sum_columns = self.memo_words = 0
        self._layers: dict[str, Fields] = {}
        self._edges: list[Fields] = []
        self._flipped: dict[str, Booleans] = {name: np.zeros(x.shape[0], bool) for name, x in self.layouts.items()}
        tables = [_Table(dtype) for dtype in (np.int32, PLACE, BUNDLE, np.uint32, np.int32, np.int16)]
        self._settings, self._places, self._bundles, self._offsets, self._pairs, self._shorts = tables
        for stage in [*((name,) for name in network.inputs), *network.stages]:
            end = len(self._layers) + len(stage)
            for name in stage:
                self._layers[name] = self._rings(name, network.populations[name].neuron.graded) | {"stage_end": end}
        given = {SPIKES: 0, VALUES: 0}
        for name in network.inputs:
            kind = VALUES if network.populations[name].neuron.graded else SPIKES
            self._layers[name] |= {"kind": kind, "given": given[kind]}
            given[kind] += self.layouts[name].words * (64 if kind == VALUES else 1)
        for name in network.layers:
            self._layers[name]["first_edge"] = len(self._edges)
            (self._add_along if name not in traced and along_wiring.suits(network, name) else self._add)(network, name)
            self._layers[name] |= {"last_edge": len(self._edges), "end": self.state_size}
        kinds = {fields["kind"] for fields in self._layers.values()}
        self.along, self.general = bool(kinds & {ALONG, AT_ONCE}), bool(kinds - {SPIKES, ALONG, AT_ONCE})
        self.graded = bool(kinds - {SPIKES, BASIC, ALONG, AT_ONCE}) or any(edge.get("down") for edge in self._edges)
        widest = max(self.layouts[n].words * (64 if f["values"] == NOWHERE else 512) for n, f in self._layers.items())
        self.block = min(max(_BLOCK_BITS // widest, 1), wide.BLOCK if self.sum_columns else _BLOCK_BITS)
        self.tables = [table.whole() for table in tables]
        self._records = _records(LAYER, list(self._layers.values())), _records(EDGE, self._edges)

    def _rings(self, name: str, graded: bool) -> Fields:
        layout = self.layouts[name]
        fields = {"words": layout.words, "ring": self.ring_words, "values": self.ring_values if graded else NOWHERE}
        self.ring_words += layout.words
        self.ring_values += 64 * layout.words * graded
        fields |= {"height": layout.image[1], "vectors": layout.row // LANES, "pitch": layout.pitch}
        fields["tail"] = 0xFFFF >> layout.row - layout.image[2] * layout.pitch
        return fields | dict.fromkeys(("wrap", "spikes_to", "sent_to", "current_to", "voltage_to"), NOWHERE)

    def _source(self, projection: Projection) -> Fields:
        return {key: self._layers[projection.source][key] for key in ("words", "ring", "values")}

    def _add_settings(self, layout: Layout, rows: Sequence[ArrayLike], threshold: int | None = None) -> Fields:
        """`threshold` is the row of a neuron that fires on reaching it, which the lanes that pad a layer must not."""
        table = layout.settings(rows)
        if threshold is not None:
            table[threshold].reshape(-1, layout.pitch)[:, layout.image[0] :] = 1
        return {"settings": self._settings.add(table), "period": table.shape[1]}

    def _basic(self, network: Network, name: str, neuron: Cuba, simple: bool, constant: ArrayLike = 0) -> Fields:
        """A `simple` layer has no ring of currents, and is not traced."""
        layout, reach, keep = self.layouts[name], bounds(network, name), UNITY - neuron.current_decay
        level = SCALE * (neuron.threshold - neuron.bias)
        rows = keep, UNITY - neuron.voltage_decay, SCALE * neuron.bias, SCALE * neuron.threshold, level
        simple &= not rows[1].any()
        return self._add_settings(layout, [*rows, constant]) | {
            "kind": BASIC,
            "keeps_current": bool(keep.any()),
            "keeps_voltage": bool(rows[1].any()),
            "safe": reach.safe,
            "plain": simple and reach.safe and reach.current * keep.max() < 2**31 - UNITY,
        }

    def _add(self, network: Network, name: str) -> None:
        neuron, layout, fields = network.neuron(name), self.layouts[name], self._layers[name]
        parts = [(p, *part) for p in network.incoming(name) for part in _parts(p, len(layout.shape) == 1)]
        images = [(p.synapse, self.layouts[p.source]) for p in network.incoming(name) if isinstance(p.synapse, Conv)]
        grid = grid_for(layout, images, max(int(later.max()) for *_, later in parts))
        start, port = self.state_size, grid.slot * grid.slots
        scratch = start + neuron.ports * port
        variables = scratch + grid.slot * any(p.synapse.exponent < 0 for p in network.incoming(name))
        fields |= {"start": start, "port": port, "scratch": scratch, "variables": variables, **grid._asdict()}
        fields["wrap"] = port - 1 if grid.slots > 1 else NOWHERE
        if isinstance(neuron, Cuba) and neuron.basic and max(p.synapse.exponent for p, *_ in parts) <= 10:
            fields |= self._basic(network, name, neuron, grid.slots == 1 and name not in self._traced)
            up, kept = neuron.input_shift, fields["keeps_voltage"]
        else:
            rows = neurons.ROWS[type(neuron)]
            threshold = rows.index("threshold") if "threshold" in rows else None
            fields |= self._add_settings(layout, [getattr(neuron, row) for row in rows], threshold)
            fields |= {"kind": neurons.KINDS[type(neuron)], "up": max(neuron.input_shift, 0)}
            fields["keep"], up, kept = UNITY >> max(-neuron.input_shift, 0), 0, len(neuron.states)
        self.state_size = variables + kept * layout.image[1] * layout.row
        stage = next(stage for stage in network.stages if name in stage)
        for projection, delay, synapse, later in parts:
            edge = self._source(projection) | {
                "delay": delay,
                "style": DIRECT,
                "target": start + projection.port * port,
            }
            edge |= {"up": up + max(synapse.exponent, 0), "down": max(-synapse.exponent, 0)}
            source, binary = self.layouts[projection.source], edge["values"] == NOWHERE
            blockwise = binary and len(layout.shape) == 1 and not later.any() and projection.source not in stage
            if isinstance(synapse, Dense) and blockwise and (tiles := wide.tiles_of(synapse, source)):
                edge |= {"style": WIDE, "tiles": tiles.number, "bundles": self._pairs.add(tiles.weights)}
                edge |= {"up": edge["up"] + tiles.halved, "values": self.sum_columns}
                self.sum_columns += tiles.number * wide.TILE
            elif isinstance(synapse, Dense):
                edge |= self._add_wiring(wire_dense(synapse, later, source, layout, grid, binary), binary)
            elif isinstance(synapse, Conv):
                edge |= self._add_wiring(wire_conv(synapse, source, layout, grid, binary), binary)
            self._edges.append(edge)

    def _add_wiring(self, wiring: Wiring, binary: bool) -> Fields:
        pieces = wiring.pieces
        offsets, pairs = self._offsets.add(pieces.offsets), self._pairs.add(pieces.pairs)
        for name, earlier in ("start", offsets), ("stop", offsets), ("first", pairs):
            pieces.bundles[name] += np.uint32(earlier)
        return {
            "style": BINARY if binary else GRADED,
            "places": self._places.add(wiring.places),
            "bundles": self._bundles.add(pieces.bundles),
            "pitch": wiring.pitch,
            "per_pitch": _reciprocal(wiring.pitch) if len(wiring.places) > 1 else 0,
            "bundle": pieces.bundle,
            "tabled": pieces.tabled,
            "joined": _joined(1 << pieces.bundle),
        }

    def _add_along_edge(self, projection: Projection, conv: Conv, target: Layout, margin: int) -> None:
        source, flipped = self.layouts[projection.source], self._flipped[projection.source]
        bundle = math.gcd(source.pitch, 64)
        rows = along_wiring.rows_of(conv, flipped, source, target, bundle)
        silence = np.packbits(np.resize(source.settings([flipped])[0] > 0, 16 * LANES), bitorder="little")
        self._edges.append(self._source(projection) | {
            "places": self._offsets.add(rows.offsets + margin),
            "bundles": self._shorts.add(rows.weights),
            "length": len(rows.offsets),
            "pitch": source.pitch,
            "per_pitch": _reciprocal(source.pitch),
            "bundle": bundle.bit_length() - 1,
            "joined": _joined(bundle // LANES),
            "halves": source.row // LANES,
            "silence": self._shorts.add(silence.view(np.int16)),
            **dict(zip(("flip_even", "flip_odd"), silence.view(np.uint64).tolist(), strict=False)),
        })  # fmt: skip

    def _add_along(self, network: Network, name: str) -> None:
        neuron, layout, fields = network.neuron(name), self.layouts[name], self._layers[name]
        assert isinstance(neuron, Cuba)
        convs, halved = along_wiring.convolutions(network, name)
        brought = [along_wiring.brought_by(conv, self._flipped[p.source], layout) for p, conv in convs.items()]
        constant, rest = (np.sum(part, 0) for part in zip(*brought, strict=True))
        constant, fields["halved"] = constant << halved, halved
        self._flipped[name] = along_wiring.firing_in_silence(neuron, constant, layout)
        levels = layout.settings([((neuron.threshold - neuron.bias - constant) >> halved).clip(-(2**15), 2**15 - 1)])[0]
        fields |= self._basic(network, name, neuron, True, SCALE * constant) | {"levels": self._shorts.add(levels)}
        (first, conv), *others = convs.items()
        at_once = not (others or fields["keeps_current"]) and conv.kernel == (1, 1) and layout.pitch in (16, 32, 64)
        at_once &= self.layouts[first.source].pitch in (16, 32, 64, 128)
        margin = max(along_wiring.margin_of(conv, layout) for conv in convs.values())
        for projection, conv in convs.items():
            self._add_along_edge(projection, conv, layout, margin)
        fields |= {"start": self.state_size, "variables": self.state_size}
        if at_once:
            resting = np.packbits(np.resize(levels < 0, 64), bitorder="little").view(np.uint64).item()
            fields |= {"kind": AT_ONCE, "resting": resting, "memo": self.memo_words}
            self.memo_words += MEMO_WORDS
            return
        planes, positions = max(LANES // layout.pitch, 1), along_wiring.GROUP * max(LANES // layout.pitch, 1)
        groups, reach = -(-layout.shape[2] // positions), -(-max(c.padding[1] for c in convs.values()) // positions)
        slot, ends = layout.row + 2 * margin + LANES, np.flatnonzero(rest.reshape(-1, LANES).any(1))
        held = 2 * self.state_size + planes * slot  # after the sums come the spikes that are held, and then the flags
        asleep = held + layout.row // LANES
        fields |= {"kind": ALONG, "planes": planes, "slot": slot, "origin": margin, "held": held, "asleep": asleep}
        fields |= {"groups": groups, "per_group": positions.bit_length() - 1, "reach": reach, "ends": len(ends)}
        fields |= {"touched": asleep + groups + reach, "variables": whole_vectors(asleep // 2 + groups + reach + 1)}
        fields |= {"first_end": self._offsets.add(ends), "end_sums": self._shorts.add(rest.reshape(-1, LANES)[ends])}
        self.state_size = fields["variables"] + layout.row * fields["keeps_current"]

    def records(self, rows: int) -> tuple[Array, Array]:
        """The layers and the edges, for rings of so many steps."""
        layers, edges = (records.copy() for records in self._records)
        for records in layers, edges:
            records["ring"] *= np.uint64(rows)
            if self.ring_values or self.sum_columns:
                records["values"][records["values"] != NOWHERE] *= np.uint64(rows)
        return layers, edges


_programs: "weakref.WeakKeyDictionary[Network, dict[frozenset[str], Program]]" = weakref.WeakKeyDictionary()


def program_of(network: Network, traced: frozenset[str]) -> Program:
    programs = _programs.setdefault(network, {})
    if traced not in programs:
        programs[traced] = Program(network, traced)
    return programs[traced]
