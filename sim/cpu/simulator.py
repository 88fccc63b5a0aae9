"""The fast backend: event-driven, on bit-packed spikes, sixteen neurons at a time."""

import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from sim.backend import Backend, Probe, Records, Result, Run
from sim.cpu import kernels
from sim.cpu.delivery import spike_lists
from sim.cpu.layout import Layout, Packed, Words
from sim.cpu.program import program_of
from sim.cpu.records import NOWHERE
from sim.network import Network
from spikeflag_base.arrays import Array, Booleans, Integers
from spikeflag_base.lanes import LANES, aligned_zeros

_NO_SPIKES, _NO_VALUES = np.zeros((0, 0, 0), np.uint64), np.zeros((0, 0, 0), np.int32)
_VALUES_AT_ONCE = 1 << 17
_LEAST_BLOCK = 4  # steps, which a large batch's rings are cut down to


class StateOverflowWarning(UserWarning):
    """A current wrapped or a voltage saturated. Loihi does the same; SLAYER does not."""


def warn_of_overflow(layer: str) -> None:
    warnings.warn(
        f"layer {layer}: a current or voltage left Loihi's 24 bits. These are the chip's spikes, and "
        "SLAYER's may differ; raise the layer's decays or shrink its weights",
        StateOverflowWarning,
        stacklevel=5,
    )


def _side_by_side(arrays: list[Array], none: Array) -> Array:
    return np.concatenate(arrays, 2) if len(arrays) > 1 else np.ascontiguousarray(arrays[0]) if arrays else none


class Simulator(Run):
    """A run on the fast backend. Beside arrays it takes `Packed` spikes, and `advance` gives them."""

    def __init__(
        self,
        network: Network,
        batch: int | None = None,
        probes: Sequence[Probe] = (),
        reset_every: int | None = None,
        warn: bool = True,
    ) -> None:
        super().__init__(network, batch, probes, reset_every)
        self._program = program = program_of(network, frozenset(p.layer for p in probes if p.quantity != "spikes"))
        self._warned = set() if warn else set(network.layers)
        self._graded = [network.populations[name].neuron.graded for name in network.inputs]
        owners = self.batch if network.longest_delay else 1  # of rings
        block = max(program.block // owners, min(program.block, _LEAST_BLOCK))
        rows = 1 << ((1 << block.bit_length() - 1) + network.longest_delay - 1).bit_length()
        block, widest = min(rows - network.longest_delay, program.block), max(x.words for x in program.layouts.values())
        layers, edges = program.records(rows)
        self._columns: dict[Probe, tuple[Layout, bool, slice]] = {}  # and whether they are of packed spikes
        self._widths = [0, 0]  # of the packed spikes that are recorded, and of the integers
        for probe in self.wanted:
            self._record(layers[program.names.index(probe.layer)], probe)
        self._clocks = np.zeros((self.batch, 2), np.uint64)
        self._overflows = np.zeros(len(layers), np.uint64)
        rings = np.empty((owners, rows * program.ring_words + LANES), np.uint64)
        states = aligned_zeros(self.batch, program.state_size, np.int32)
        settings, places, bundles, offsets, pairs, shorts = program.tables
        self._arrays = (
            np.array([block, rows - 1, reset_every or NOWHERE], np.uint64),
            layers, edges, settings, places if program.general else None, bundles, offsets, pairs,
            shorts if program.along else None, self._clocks, states, states.view(np.int16),
            rings, rings.view(np.int16),
            np.empty((owners, rows * program.ring_values), np.int32) if program.graded else None,
            np.empty(rows * program.sum_columns, np.int32) if program.sum_columns else None, np.empty(block, np.uint64),
            self._overflows, np.zeros(program.memo_words, np.uint64),
            *spike_lists(widest * (block if program.sum_columns else 1)),
        )  # fmt: skip

    def _record(self, layer: np.void, probe: Probe) -> None:
        """Give a probe its columns, and tell the kernel."""
        packed = probe.quantity == "spikes" and not self.network.populations[probe.layer].neuron.graded
        layout, first = self._program.layouts[probe.layer], self._widths[not packed]
        self._widths[not packed] += layout.words * (1 if packed else 64)
        self._columns[probe] = layout, packed, slice(first, self._widths[not packed])
        layer["sent_to" if probe.quantity == "spikes" and not packed else f"{probe.quantity}_to"] = first

    @property
    def overflows(self) -> dict[str, int]:
        """For each layer, the number of steps in which some state left its 24 bits."""
        counts = dict(zip(self._program.names, self._overflows.tolist(), strict=True))
        return {name: counts[name] for name in self.network.layers}

    def _prepare(self, name: str, values: ArrayLike) -> Array:
        """(batch, time, word) spikes, or (batch, time, bit) graded values."""
        layout, graded = self._program.layouts[name], self.network.populations[name].neuron.graded
        if isinstance(values, Packed) and values.shape == layout.shape and not graded:
            if values.words.shape[1 + self._batched :] != (layout.words,) or values.words.dtype != np.uint64:
                raise ValueError(f"packed spikes of the shape {layout.shape} take {layout.words} uint64 for each step")
            return values.words if self._batched else values.words[None]
        spikes = super()._prepare(name, values)
        laid_out = (layout.spread if graded else layout.pack)(spikes.reshape(-1, *layout.shape))
        return laid_out.reshape(*spikes.shape[:2], laid_out.shape[1])

    def _run(self, inputs: list[Array]) -> tuple[Words, Integers]:
        spikes, values = inputs[0], _NO_VALUES
        if len(inputs) > 1 or self._graded[0] or not spikes.flags.c_contiguous:
            spikes = _side_by_side(
                [x for x, graded in zip(inputs, self._graded, strict=True) if not graded], _NO_SPIKES
            )
            values = _side_by_side([x for x, graded in zip(inputs, self._graded, strict=True) if graded], _NO_VALUES)
        steps = inputs[0].shape[1]
        words = np.empty((self.batch, steps, self._widths[0]), np.uint64)
        trace = np.empty((self.batch, steps, self._widths[1]), np.int32)
        if kernels.advance(spikes, values, words, trace, *self._arrays):
            for name in [name for name, count in self.overflows.items() if count and name not in self._warned]:
                self._warned.add(name)
                warn_of_overflow(name)
        return words, trace

    def _advance(self, inputs: list[Array]) -> Records:
        (words, trace), records = self._run(inputs), {}
        for probe, (layout, packed, columns) in self._columns.items():
            records[probe] = layout.unpack(words[..., columns]) if packed else layout.gather(trace[..., columns])
        return records

    def push(self, *inputs: ArrayLike) -> Result:
        """Real values are encoded a few steps at a time, so that they stay in cache until they have run."""
        if len(inputs) > 1 or not self._graded[0] or self._batched or not inputs:
            return super().push(*inputs)
        values, push = np.asarray(inputs[0]), super().push
        if values.size <= _VALUES_AT_ONCE or not self.network.takes(values):
            return push(values)
        step = max(_VALUES_AT_ONCE // values[0].size, 1)
        return Result.joined([push(values[t : t + step]) for t in range(0, len(values), step)], 0)

    def _rest(self, which: Booleans) -> None:
        self._clocks[which, kernels.AGE] = 0

    def advance(self, *inputs: ArrayLike) -> dict[str, Packed]:
        """`push`, for a run with no batch, which gives the probed layers as bits: set where a spike is not 0."""
        (words, trace), found = self._run(self._accept(inputs)), {}
        for probe in (probe for probe in self.probes if probe.quantity == "spikes"):
            layout, packed, columns = self._columns[probe]
            bits = words[0, :, columns] if packed else layout.pack(layout.gather(trace[0, :, columns]) != 0)
            found[probe.layer] = Packed(np.ascontiguousarray(bits), layout.shape)
        return found

    def run(self, *inputs: ArrayLike) -> Array | tuple[Array, ...]:
        """The output for (time, *input) values; a tuple, if the network has several outputs."""
        outputs = self.push(*inputs).outputs
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


class Fast(Backend):
    """`warn` says whether a run warns when some state leaves its 24 bits."""

    name = "fast"

    def __init__(self, warn: bool = True) -> None:
        self._warn = warn

    def _start(self, network: Network, batch: int | None, probes: Sequence[Probe], reset_every: int | None) -> Run:
        return Simulator(network, batch, probes, reset_every, self._warn)
