"""The training kernels for the CPU, on 16 neurons at a time. Arrays are (time, neuron), padded to whole vectors."""

import numpy as np
import torch

from sim.cpu import neurons
from sim.cpu.basic import scaled
from sim.cpu.records import U, Vector
from sim.units import SCALE, UNITY
from spikeflag_base.arrays import Floats, Integers
from spikeflag_base.kernels import kernel
from spikeflag_base.lanes import LANES, load, magnitude, minimum, store, to_floats, to_integers, where
from train.neurons.layer import Layer, Surrogate
from train.slayer import Gradient

_STATE = SCALE * SCALE  # state units in one of SLAYER's
_TINY = 1e-25  # smaller gradients count as 0, because subnormal numbers are slow


@kernel
def _basic(drive: Floats, rows: Integers, state: Integers, spikes: Floats, voltage: Floats) -> None:
    """`rows` has each neuron's decays of current and voltage, its bias and its threshold."""
    us, vs = state[0], state[1]
    for t in range(len(drive)):
        for n in range(0, len(us), LANES):
            u = scaled(load(us, n), UNITY - load(rows, (0, n))) + to_integers(load(drive, (t, n)) * _STATE)
            v = scaled(load(vs, n), UNITY - load(rows, (1, n))) + u + (load(rows, (2, n)) << 6)
            fired = v > load(rows, (3, n)) << 6
            store(us, n, u)
            store(vs, n, where(fired, 0, v))
            store(voltage, (t, n), to_floats(v) * (1 / _STATE))
            store(spikes, (t, n), where(fired, 1.0, 0.0))


@kernel
def _other(
    kind: int, drive: Floats, second: Floats, rows: Integers, state: Integers, units: tuple[float, float],
    sent: Floats, voltage: Floats, current: Floats, history: Integers,
) -> None:  # fmt: skip
    """Any other model, by the fast simulator's own step. `rows` and `state` are flat. Empty records are skipped."""
    size, (spike_unit, state_unit) = drive.shape[1], units
    for t in range(len(drive)):
        for n in range(0, size, LANES):
            ports = to_integers(load(drive, (t, n)) * state_unit), to_integers(load(second, (t, n)) * state_unit)
            spike, u, v, _ = neurons.step(U(kind), (rows, U(n), U(size)), (state, U(n), U(size)), ports[0], ports[1])
            store(sent, (t, n), to_floats(spike) * (1 / spike_unit))
            store(voltage, (t, n), to_floats(v) * (1 / state_unit))
            if len(current):
                store(current, (t, n), to_floats(u) * (1 / state_unit))
            if len(history):
                store(history, (2 * t, n), load(state, 2 * size + n))
                store(history, (2 * t + 1, n), load(state, 3 * size + n))


@kernel
def exp_of_minus(x: Vector) -> Vector:
    """Within 1e-5, and flat beyond 24."""
    y = minimum(x, 24.0) * (-1 / 32)
    e = 1 + y * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120)))))
    for _ in range(5):
        e *= e
    return e


@kernel
def flushed(x: Vector) -> Vector:
    return where(magnitude(x) > _TINY, x, 0.0)


@kernel
def _leak_back(
    of_spikes: Floats, of_voltage: Floats, voltage: Floats, keeps: Floats, constants: tuple[float, float, float],
    carried: Floats, of_drive: Floats,
) -> None:  # fmt: skip
    """`carried` holds the gradients of the next step's current and voltage, and the running one of the bias."""
    threshold, per_width, height = constants
    for t in range(len(voltage) - 1, -1, -1):
        for n in range(0, voltage.shape[1], LANES):
            slope = height * exp_of_minus(magnitude(load(voltage, (t, n)) - threshold) * per_width)
            v = load(carried, (1, n)) * load(keeps, (1, n)) + load(of_spikes, (t, n)) * slope
            if len(of_voltage):
                v += load(of_voltage, (t, n))
            v = flushed(v)
            u = flushed(load(carried, (0, n)) * load(keeps, (0, n)) + v)
            store(of_drive, (t, n), u)
            store(carried, (0, n), u)
            store(carried, (1, n), v)
            store(carried, (2, n), load(carried, (2, n)) + v)


@kernel
def _turn_back(real: Floats, imag: Floats, turn: Floats) -> None:
    """The gradients of the state become, in place, those of the drives."""
    for t in range(len(real) - 1, 0, -1):
        for n in range(0, real.shape[1], LANES):
            x, y, sin, cos = load(real, (t, n)), load(imag, (t, n)), load(turn, (0, n)), load(turn, (1, n))
            store(real, (t - 1, n), flushed(load(real, (t - 1, n)) + cos * x + sin * y))
            store(imag, (t - 1, n), flushed(load(imag, (t - 1, n)) + cos * y - sin * x))


def _rows(tensor: torch.Tensor) -> torch.Tensor:
    rows = tensor.detach().flatten(1)
    spare = -rows.shape[1] % LANES
    return torch.nn.functional.pad(rows, (0, spare)) if spare else rows.contiguous()


def _for_each_neuron(by_channel: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    return _rows(by_channel.repeat(1, shape[1:-1].numel()))


def _shaped(rows: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    return rows[:, : shape[1:].numel()].unflatten(1, shape[1:])


class _Steps:
    def __init__(self, layer: Layer, shape: torch.Size) -> None:
        self._layer, self._rows = layer, _for_each_neuron(layer.settings[: 4 if layer.basic else None], shape).numpy()
        steps, size = shape[0], self._rows.shape[1]
        self._state = np.zeros((2 if layer.basic else 4, size), np.int32)
        records = [torch.empty(steps * wanted, size) for wanted in (True, True, layer.needs_current)]
        self._arrays = [record.numpy() for record in records]
        self._history = torch.empty(2 * steps * layer.needs_history, size, dtype=torch.int32)
        self.sent, self.voltage = (_shaped(record, shape) for record in records[:2])
        self.current = _shaped(records[2], shape) if layer.needs_current else None
        self.history = _shaped(self._history, shape).unflatten(0, (steps, 2)) if layer.needs_history else None

    def advance(self, drives: list[torch.Tensor], steps: range) -> None:
        layer, part = self._layer, slice(steps.start, steps.stop)
        ports, records = [_rows(drive[part]).numpy() for drive in drives], [array[part] for array in self._arrays]
        if layer.basic:
            _basic(ports[0], self._rows, self._state, *records[:2])
        else:
            kind, units = neurons.KINDS[type(layer.model)], (float(layer.model.unit), float(layer.state_unit))
            history = self._history.numpy()[2 * steps.start : 2 * steps.stop]
            _other(kind, ports[0], ports[-1], self._rows.ravel(), self._state.ravel(), units, *records, history)


class CpuKernels:
    def start(self, layer: Layer, like: torch.Tensor) -> _Steps:
        return _Steps(layer, like.shape)

    def leak_back(
        self, of_spikes: Gradient, of_voltage: Gradient, voltage: torch.Tensor, keeps: torch.Tensor, spike: Surrogate
    ) -> tuple[torch.Tensor, torch.Tensor]:
        voltages = _rows(voltage)
        of_drive, carried = torch.empty_like(voltages), torch.zeros(3, voltages.shape[1])
        given = (
            torch.zeros_like(voltages) if of_spikes is None else _rows(of_spikes),
            voltages[:0] if of_voltage is None else _rows(of_voltage),
            voltages,
            _for_each_neuron(keeps, voltage.shape),
        )
        constants = spike.threshold, 1 / spike.width, spike.height
        _leak_back(*(tensor.numpy() for tensor in given), constants, carried.numpy(), of_drive.numpy())
        return _shaped(of_drive, voltage.shape), _shaped(carried[2:], voltage.shape)[0]

    def turn_back(self, of_state: torch.Tensor, turn: torch.Tensor) -> torch.Tensor:
        shape, rows = of_state.shape[1:], _rows(of_state.flatten(0, 1)).clone()
        _turn_back(*np.split(rows.numpy(), 2), _for_each_neuron(turn, shape).numpy())
        return _shaped(rows, shape).unflatten(0, (2, -1))
