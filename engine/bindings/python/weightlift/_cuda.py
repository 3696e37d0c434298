"""Reads into PyTorch's CUDA memory."""

import importlib
import os
from collections.abc import Sequence
from typing import Any

from . import _native
from ._parts import Part

# For each process and GPU, the stream that was last used there, and its sink with the pinned memory.
_sinks: dict[tuple[int, int], tuple[int, _native.CudaSink]] = {}


def start_to_cuda(
    loader: _native.Loader, parts: Sequence[Part], tensors: Sequence[Any], after: _native.Load | None
) -> _native.Load:
    """`tensors` are contiguous and on one GPU. The load keeps them until it is closed or dropped."""
    cuda = importlib.import_module("torch").cuda
    with cuda.device(tensors[0].device):
        # Work on the current stream may still use memory that PyTorch gave out, so the copies follow it.
        current = cuda.current_stream()
        # This makes the device's context current: pooled memory and the default stream name none.
        current.query()
        key = os.getpid(), current.device_index
        found = _sinks.get(key)
        if found is None or found[0] != current.cuda_stream:
            found = _sinks[key] = current.cuda_stream, _native.CudaSink(current.cuda_stream)
        addresses = [tensor.data_ptr() for tensor in tensors]
        return _native.load_to_cuda_addresses(
            loader, [part.region() for part in parts], addresses, tensors, found[1], after
        )
