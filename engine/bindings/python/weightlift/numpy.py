"""In place of `safetensors.numpy`, for loading."""

import io
from typing import TYPE_CHECKING, Any

from ._handle import safe_open
from ._progress import Progress
from ._sources import Source

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = ["load", "load_file"]


def load(data: bytes) -> "dict[str, NDArray[Any]]":
    """Every tensor of a checkpoint that is already in memory."""
    return load_file(io.BytesIO(data))


def load_file(
    filename: Source, *, backend: str = "mmap", progress: Progress = False, variant: str | None = None
) -> "dict[str, NDArray[Any]]":
    """Every tensor of a checkpoint, in the file's order. The arguments are as for `safe_open`."""
    with safe_open(filename, "numpy", backend=backend, variant=variant) as file:
        return file.get_tensors(progress=progress)
