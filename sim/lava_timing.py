"""How Lava's pipeline lines up with the integer network.

Every synapse takes a step in Lava, so a layer runs before its input arrives, and would integrate its bias early. netx
can reset each layer just as its first input comes; from then on Lava gives our spikes, `lags` steps late.
"""

import numpy as np

from sim.network import Dense, Network
from sim.reference import LayerState

STREAM = 2**30  # a reset interval that never comes round


def lags(network: Network) -> list[int]:
    """The steps by which each layer trails the input."""
    return [k + network.takes_spikes for k in range(len(network.layers))]


def netx_arguments(network: Network, reset_every: int | None = None) -> dict[str, int]:
    return {"reset_interval": reset_every or STREAM, "reset_offset": int(network.takes_spikes)}


def check_start_up(network: Network) -> None:
    """Refuse a network in which spikes fired before that first reset would outlive it."""
    if not network.has_spikes_in_flight:
        return
    early = np.zeros((0, *network.input_shape), bool)
    for number, (layer, shape, lag) in enumerate(
        zip(network.layers, network.shapes[1:], lags(network), strict=True), 1
    ):
        inputs = np.concatenate([np.zeros((lag - len(early), *early.shape[1:]), bool), early])
        early = LayerState(layer, shape).run(inputs).spikes
        if isinstance(layer, Dense) and (
            (layer.delay is not None and inputs.any()) or (layer.feedback is not None and early[-1].any())
        ):
            raise ValueError(
                f"layer {number}: biases alone cause spikes in the {lag} steps that Lava runs before the input "
                "arrives, and this layer's delays or feedback would keep them; train without delays "
                "(delay_shift=False) or without those biases"
            )
