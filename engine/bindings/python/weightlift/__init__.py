"""Loads model weights at the drive's full speed, in place of the `safetensors` package's loaders."""

import importlib
from typing import TYPE_CHECKING

from . import _native
from ._bytes import read_into
from ._errors import SafetensorError
from ._handle import TensorMeta, safe_open
from ._patch.switch import patch, unpatch
from ._prefetch import PrefetchLoader
from ._report import Report
from ._slices import TensorSlice as PySafeSlice
from ._stream import iter_tensors

__all__ = [
    "PrefetchLoader",
    "PySafeSlice",
    "Report",
    "SafetensorError",
    "TensorMeta",
    "iter_tensors",
    "patch",
    "read_into",
    "safe_open",
    "unpatch",
]
__version__ = _native.version

if TYPE_CHECKING:
    from . import distributed as distributed
    from . import numpy as numpy
    from . import torch as torch
else:

    def __getattr__(name: str) -> object:
        # These import a framework, so they wait until they are used.
        if name in ("distributed", "numpy", "torch"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
