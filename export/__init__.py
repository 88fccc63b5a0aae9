"""Export: the proof that a checkpoint and its file give equal spikes, `verify`, and other formats."""
