"""accelerate loads checkpoints with safetensors' own calls, and so needs nothing but one exception."""

from types import ModuleType

from ..imports import Undo
from .safetensors import safe_open


def install(offload: ModuleType) -> list[Undo]:
    """Its disk offload opens a file anew for each tensor of each forward pass, and uses only a few rows of an
    embedding. To read each tensor whole would make that slower, so it keeps the stock loader."""
    if vars(offload).get("safe_open") is safe_open:
        vars(offload)["safe_open"] = safe_open.stock
    return []
