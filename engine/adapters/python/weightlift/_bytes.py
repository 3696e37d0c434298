"""Loads a file's bytes, whatever its format."""

import contextlib
import ctypes
import sys
from typing import Any

from . import _native
from ._progress import Progress, wait_for
from ._sources import Source, open_file


def read_into(path: Source, buffer: Any, *, offset: int = 0, progress: Progress = False) -> int:
    """Fills `buffer` with the file's bytes from `offset` on, and returns how many.

    As with `readinto`, those are fewer than the buffer holds only if the file has no more. `buffer` is anything
    writable and contiguous: a bytearray, an mmap, a NumPy array, a PyTorch tensor on the CPU.
    """
    torch = sys.modules.get("torch")
    memory = _memory_of(buffer) if torch is not None and isinstance(buffer, torch.Tensor) else buffer
    with memoryview(memory) as view:
        if view.readonly or not view.c_contiguous:
            raise BufferError("the buffer must be writable and contiguous")
        room = view.nbytes
    file = open_file(path)
    if not 0 <= offset <= file.size():
        raise ValueError(f"the offset is {offset}: keep it within the file's {file.size()} bytes")
    length = min(room, file.size() - offset)
    with contextlib.closing(_native.Engine().read([(file, offset, length, 0)], memory)) as load:
        wait_for(load, length, progress)
    return length


def _memory_of(tensor: Any) -> Any:
    """Valid while the tensor lives."""
    if tensor.device.type != "cpu" or not tensor.is_contiguous():
        raise BufferError("the tensor must be on the CPU, and contiguous")
    return (ctypes.c_char * (tensor.numel() * tensor.element_size())).from_address(tensor.data_ptr())
