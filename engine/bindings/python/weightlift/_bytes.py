"""Loads a file's bytes, whatever its format."""

import contextlib
import ctypes
import sys
from collections.abc import Sequence
from typing import Any

from . import _native
from ._access import Access, Cache
from ._progress import Progress, wait_for
from ._report import Report
from ._sources import Source, open_file


def read_into(
    path: Source,
    buffer: Any,
    *,
    offset: int = 0,
    progress: Progress = False,
    cache: Cache = "auto",
    report: Report | None = None,
) -> int:
    """Fills `buffer` with the file's bytes from `offset` on, and returns how many.

    As with `readinto`, those are fewer than the buffer holds only if the file has no more. `buffer` is
    anything writable and contiguous: a bytearray, an mmap, a NumPy array, a PyTorch tensor on the CPU.
    `cache` and `report` are as for `safe_open`.
    """
    access = Access(cache, False, report)
    torch = sys.modules.get("torch")
    memory = _memory_of(buffer) if torch is not None and isinstance(buffer, torch.Tensor) else buffer
    try:
        room = _native.writable_size(memory)
    except ValueError as error:  # NumPy's word for it.
        raise BufferError(str(error)) from error
    file = open_file(path)
    if not 0 <= offset <= file.size():
        raise ValueError(f"the offset is {offset}: keep it within the file's {file.size()} bytes")
    length = min(room, file.size() - offset)
    load = _native.load_to_buffer(access.loader(), [(file, offset, length, (), 1)], memory, [0], None)
    with contextlib.closing(load):
        wait_for(load, length, progress)
    return length


def read_small_ranges(ranges: Sequence[tuple[_native.File, int, int]], stride: int) -> bytearray:
    """Reads each file, offset and size in one batch, and lays them `stride` bytes apart."""
    content = bytearray(len(ranges) * stride)
    regions = [(file, offset, size, (), 1) for file, offset, size in ranges]
    loader = Access("auto", False, None).loader()
    load = _native.load_to_buffer(loader, regions, content, range(0, len(content), stride), None)
    with contextlib.closing(load):
        wait_for(load)
    return content


def _memory_of(tensor: Any) -> Any:
    """Valid while the tensor lives."""
    if tensor.device.type != "cpu" or not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        raise BufferError("the tensor must be on the CPU and contiguous, and no conjugate or negative view")
    size, storage = tensor.numel() * tensor.element_size(), tensor.untyped_storage()
    if size and (
        not tensor.data_ptr() or tensor.storage_offset() * tensor.element_size() + size > storage.nbytes()
    ):
        raise BufferError(
            "the tensor has no memory of its size: its storage was freed, or it only wraps another"
        )
    return (ctypes.c_char * size).from_address(tensor.data_ptr())
