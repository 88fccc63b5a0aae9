"""The one import of SLAYER, which would otherwise print about data sets and CUDA."""

import contextlib
import io
import logging
import warnings

from spikeflag_base.extras import require

require("training or exporting", "torch", "lava")
logging.disable(logging.WARNING)
try:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        from lava.lib.dl import slayer
finally:
    logging.disable(logging.NOTSET)
warnings.filterwarnings("ignore", "`torch.nn.utils.weight_norm` is deprecated")  # SLAYER's call, not the user's

__all__ = ["slayer"]
