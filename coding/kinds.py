"""Every kind of coding that a recipe or a model file can name."""

from typing import Annotated

from pydantic import BeforeValidator

from coding.bands import Bands
from coding.classes import Classes
from coding.patches import Patches
from coding.pooling.codec import Pooled
from coding.sequences import Sequences
from spikeflag_base.names import choose

_KINDS: dict[str, type[Bands | Patches | Classes | Pooled | Sequences]] = {
    "bands": Bands,
    "patches": Patches,
    "classes": Classes,
    "pooled": Pooled,
    "sequences": Sequences,
}


def _by_kind(values: object) -> object:
    if not isinstance(values, dict):
        return values
    return _KINDS[choose(str(values.get("kind", "bands")), _KINDS, "kind of coding")].model_validate(values)


FlaggingCoding = Bands | Patches
Coding = Annotated[Bands | Patches | Classes | Pooled | Sequences, BeforeValidator(_by_kind)]
