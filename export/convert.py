"""Ways out of Lava."""

from pathlib import Path

import sim
from export.compare import require_equal
from export.stimuli import stimuli
from sim.model import load_model
from spikeflag_base.extras import require
from spikeflag_base.files import atomic, check_apart


def convert(source: str | Path, output: Path, channels: int | None = None) -> None:
    """An ONNX file appears only once onnxruntime has given our spikes with it."""
    model = load_model(source)
    network = model.at_width(channels)
    check_apart(output, Path(source))
    if output.suffix.lower() not in (".onnx", ".nir"):
        raise ValueError(f"cannot tell a format from the name {output}; end it in .onnx or .nir")
    with atomic(output) as draft:
        if output.suffix.lower() == ".nir":
            require("writing NIR", "nir")
            from export import to_nir

            return to_nir.write(network, draft)
        require("writing ONNX", "onnx", "onnxruntime")
        from export import to_onnx

        to_onnx.write(network, draft)
        for values in stimuli(network):
            theirs = to_onnx.run(draft, network.prepare(values))
            require_equal("the output", ("fast", "onnxruntime"), sim.run(network, values), theirs, "please report this")
