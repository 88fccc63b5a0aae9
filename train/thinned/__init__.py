"""A quicker training pass on the CPU for the detectors, whose layers are all convolutions along frequency.

`train.fused` is its plain reference. Both give the same spikes, and the same gradients on average: here a neuron's
error goes back to the layers before it only with a chance that grows with its size, and is scaled up to make up for it.
Most errors are tiny, so the way back becomes as sparse as the way forward.
"""
