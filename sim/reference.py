"""The reference simulator: Loihi's integer arithmetic in plain NumPy. With `trunc` rounding towards zero:

u = trunc(u * (4096 - current_decay) / 4096) + 64 * (W @ spikes)        wraps at 24 bits
v = trunc(v * (4096 - voltage_decay) / 4096) + u + 64 * bias            saturates at 24 bits
spike = v > 64 * threshold;  v = 0 where spike
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sim.network import MAX_DELAY, SCALE, STATE_LIMIT, UNITY, Conv, Dense, Layer, Network, Shape


class Trace(NamedTuple):
    """One layer's record, each (time, *shape). The voltage is the one before any spike resets it."""

    spikes: NDArray[np.bool_]
    current: NDArray[np.int64]
    voltage: NDArray[np.int64]


def _decay(state: NDArray[np.int64], decay: NDArray[np.int32]) -> NDArray[np.int64]:
    return np.sign(state) * (np.abs(state) * (UNITY - decay) // UNITY)


def _convolve(layer: Conv, spikes: NDArray[np.float64]) -> NDArray[np.float64]:
    (pad_y, pad_x), (step_y, step_x), (gap_y, gap_x) = layer.padding, layer.stride, layer.dilation
    _, height, width = layer.output_shape(spikes.shape[1:])
    padded = np.pad(spikes, [(0, 0), (0, 0), (pad_y, pad_y), (pad_x, pad_x)])
    weight = layer.ungrouped().astype(np.float64)
    total = np.zeros((len(spikes), height, width, layer.features))
    for y, x in np.ndindex(weight.shape[2:]):
        seen = padded[:, :, y * gap_y :: step_y, x * gap_x :: step_x][:, :, :height, :width]
        total += np.tensordot(seen, weight[:, :, y, x], (1, 1))
    return total.transpose(0, 3, 1, 2)


class LayerState:
    """One layer as it runs. Sums of weights are taken in float64, which holds them exactly."""

    def __init__(self, layer: Layer, shape: Shape) -> None:
        self.layer = layer
        self.u, self.v = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
        self.fired = np.zeros(shape, bool)
        self.past = np.zeros((MAX_DELAY, layer.weight.shape[1] if isinstance(layer, Dense) else 0))

    def _synapses(self, inputs: NDArray[Any]) -> NDArray[Any]:
        layer = self.layer
        if isinstance(layer, Conv):
            return _convolve(layer, inputs.astype(np.float64))
        if not isinstance(layer, Dense):
            return inputs
        history = np.vstack([self.past, inputs.reshape(len(inputs), layer.weight.shape[1])])
        self.past = history[-MAX_DELAY:]
        delay = np.zeros(1, int) if layer.delay is None else layer.delay
        parts = (history[MAX_DELAY - d :][: len(inputs)] @ (layer.weight * (delay == d)).T for d in np.unique(delay))
        return np.asarray(sum(parts))

    def run(self, inputs: NDArray[Any]) -> Trace:
        layer = self.layer
        per_channel = (-1,) + (1,) * (self.u.ndim - 1)
        bias = layer.bias.reshape(per_channel)
        arriving = self._synapses(inputs).astype(np.int64)
        trace = Trace(np.zeros(arriving.shape, bool), np.zeros_like(arriving), np.zeros_like(arriving))
        for t, total in enumerate(arriving):
            if isinstance(layer, Dense) and layer.feedback is not None:
                total = total + layer.feedback @ self.fired
            u = _decay(self.u, layer.current_decay.reshape(per_channel)) + SCALE * total
            u += 2 * STATE_LIMIT * ((u <= -STATE_LIMIT).astype(np.int64) - (u > STATE_LIMIT))
            v = _decay(self.v, layer.voltage_decay.reshape(per_channel)) + u + SCALE * bias
            v = np.clip(v, 1 - STATE_LIMIT, STATE_LIMIT - 1)
            self.fired = v > SCALE * layer.threshold
            self.u, self.v = u, np.where(self.fired, 0, v)
            trace.spikes[t], trace.current[t], trace.voltage[t] = self.fired, u, v
        return trace


class Reference:
    """Runs a network from rest; each call goes on where the last one stopped."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._states = [LayerState(*pair) for pair in zip(network.layers, network.shapes[1:], strict=True)]

    def trace(self, values: Any) -> list[Trace]:
        """Every layer's record for (time, *input) values."""
        inputs, traces = self._network.prepare(values), []
        for state in self._states:
            traces.append(state.run(inputs))
            inputs = traces[-1].spikes
        return traces

    def layers(self, values: Any) -> list[NDArray[np.bool_]]:
        """Every layer's spikes."""
        return [trace.spikes for trace in self.trace(values)]
