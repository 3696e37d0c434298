"""In place of `safetensors.numpy`."""

from __future__ import annotations

import io
import os
from typing import TYPE_CHECKING, Any

from ._access import Cache
from ._handle import safe_open
from ._progress import Progress
from ._report import Report
from ._saving import forward
from ._sources import Source

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

__all__ = ["load", "load_file", "save", "save_file"]


def load(data: bytes, *, dtype: DTypeLike | None = None) -> dict[str, NDArray[Any]]:
    """Every tensor of a checkpoint that is already in memory."""
    return load_file(io.BytesIO(data), dtype=dtype)


def load_file(
    filename: Source,
    *,
    backend: str = "mmap",
    progress: Progress = False,
    variant: str | None = None,
    cache: Cache = "auto",
    mapped: bool = False,
    dtype: DTypeLike | None = None,
    report: Report | None = None,
) -> dict[str, NDArray[Any]]:
    """Every tensor of a checkpoint, in the file's order. The arguments are as for `safe_open`."""
    with safe_open(
        filename,
        "numpy",
        backend=backend,
        variant=variant,
        cache=cache,
        mapped=mapped,
        dtype=dtype,
        report=report,
    ) as file:
        return file.get_tensors(progress=progress)


def save(tensor_dict: dict[str, NDArray[Any]], metadata: dict[str, str] | None = None) -> bytes:
    """Calls `safetensors.numpy.save`."""
    data: bytes = forward("numpy", "save", tensor_dict, metadata)
    return data


def save_file(
    tensor_dict: dict[str, NDArray[Any]],
    filename: str | os.PathLike[str],
    metadata: dict[str, str] | None = None,
) -> None:
    """Calls `safetensors.numpy.save_file`."""
    forward("numpy", "save_file", tensor_dict, filename, metadata)
