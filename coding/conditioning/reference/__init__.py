"""Conditioning in plain NumPy, to read and to test the kernels against. Nothing here is tuned for speed.

Each function is one stage, and has the name of its kernel. It updates `Channels`, which holds what is known of each
channel. In order, for each row:

1. `spectrum`, every 8 rows: compare each channel with its neighbours, and choose its background and noise.
2. `past`, `wide_bands`, `faint` and `wander`, likewise: find what the levels have taken in, bands with sharp edges,
   carriers near the noise, and channels that drift slowly.
3. `gain`: take out what the whole band shares, if it is gradual.
4. `tracker`: score the row against the background, and let it teach each channel's level and noise.
5. `sweeps`: follow pulses that sweep down in frequency.
6. `scores`, for the row four earlier: sum the evidence over time, frequency and drifting tracks.
"""
