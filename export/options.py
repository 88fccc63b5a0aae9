"""Options that `python -m export.to_netx` shares with the `spikeflag` command."""

from typing import Annotated

from typer import Option

Trust = Annotated[bool, Option("--trust", help="Load a checkpoint on a torch older than 2.10.")]
Rate = Annotated[float, Option(min=0.001, max=4, help="Conversion: spikes for each step at a large activation.")]
Smoothing = Annotated[
    float | None,
    Option(min=0, help="Conversion: read the output through this time constant, in steps. [default: count]"),
]
