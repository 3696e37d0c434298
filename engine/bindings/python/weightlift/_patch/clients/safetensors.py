"""safetensors. Its `load_file` and `load_model` call `safe_open`, so that is the one name to replace."""

import math
from types import ModuleType
from typing import Any

from ..._access import Cache
from ..._frameworks import Torch, framework_for
from ..handles import InMapping, InOwnMemory
from ..imports import Undo, replace
from ..internals import expect_function, expect_version
from ..notices import step_aside
from ..opened import REFUSALS, Opened, version_of
from ..switch import cache_in_force

# For less than these, opening the file a second time would cost more than it could save.
_FEWEST_FILE_BYTES = 8 << 20
_FEWEST_ELEMENTS, _FEWEST_CALLS = 1 << 20, 8
_FEWEST_ELEMENTS_FOR_EACH_NAME = 16 << 10  # Its header is parsed a second time too.


def install(module: ModuleType) -> list[Undo]:
    expect_version(module, 0)
    # Only once: by the next time, someone may have put a wrapper of ours there, and we would call ourselves.
    safe_open.stock = safe_open.stock or expect_function(module, "safe_open")
    return [replace(safe_open.stock, safe_open)]


class _AlsoTheStockClass(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return type(instance) in (cls, safe_open.stock)


class safe_open(metaclass=_AlsoTheStockClass):
    """In place of `safetensors.safe_open`, with the same arguments, results and errors."""

    stock: Any = None

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        call = dict(zip(("filename", "framework", "device", "backend"), arguments, strict=False)) | keywords
        cache = cache_in_force()
        version = cache and version_of(call.get("filename"))
        handle = safe_open.stock(*arguments, **keywords)
        if cache is None or version is None:
            return handle
        self = super().__new__(cls)
        self._file = _File(Opened(call.pop("filename"), version, handle), cache, call)
        self._stock = handle
        return self

    _file: "_File | None"
    _stock: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stock"), name)

    def __dir__(self) -> list[str]:
        return dir(self._stock)

    def __enter__(self) -> "safe_open":
        self._stock.__enter__()
        return self

    def __exit__(self, *details: object) -> None:
        file, self._file = self._file, None
        if file and file.way:
            file.way.close()
        self._stock.__exit__(*details)

    def get_tensor(self, name: str) -> Any:
        way = self._file and self._file.way_for(name, None)
        return (
            way.take(name, ..., lambda: self._stock.get_tensor(name)) if way else self._stock.get_tensor(name)
        )

    def get_tensors(self, *arguments: Any, **keywords: Any) -> Any:
        way = self._file and not arguments and not keywords and self._file.chosen_way()
        return (
            way.take_all(self._stock.get_tensors) if way else self._stock.get_tensors(*arguments, **keywords)
        )

    def get_slice(self, name: str) -> Any:
        stock = self._stock.get_slice(name)
        return Slice(self._file, name, stock) if self._file else stock


def opened_by(handle: object) -> Opened | None:
    """For a client that plans its own reads. None if the handle is the stock loader's, or closed."""
    return handle._file.opened if type(handle) is safe_open and handle._file else None


class _File:
    """What a handle shares with its slices, which may outlive it."""

    def __init__(self, opened: Opened, cache: Cache, options: dict[str, Any]) -> None:
        self.opened, self._cache, self._options = opened, cache, options
        self.way: InMapping | InOwnMemory | None = None
        self._has_chosen = opened.size < _FEWEST_FILE_BYTES and cache == "auto"
        self._calls = 0 if cache == "auto" else _FEWEST_CALLS

    def way_for(self, name: str, stock_slice: Any) -> InMapping | InOwnMemory | None:
        if not self._has_chosen and self._calls < _FEWEST_CALLS:
            self._calls += 1
            shape = (self.opened.stock.get_slice(name) if stock_slice is None else stock_slice).get_shape()
            elements = math.prod(shape)
            if elements < _FEWEST_ELEMENTS or elements < _FEWEST_ELEMENTS_FOR_EACH_NAME * len(
                self.opened.stock.keys()
            ):
                return None
        return self.chosen_way()

    def chosen_way(self) -> InMapping | InOwnMemory | None:
        """None if it is left to the stock loader, and for other threads while one of them is choosing."""
        if not self._has_chosen:
            self._has_chosen = True
            self.way = self._choose(**self._options)
        return self.way

    def _choose(
        self, framework: str, device: Any = "cpu", backend: str = "mmap", **unknown: Any
    ) -> InMapping | InOwnMemory | None:
        if unknown or backend not in ("mmap", "pread"):
            step_aside(f"safe_open with {min(unknown, default=f'backend={backend}')}", "that isn't known")
            return None
        if framework not in ("pt", "torch", "pytorch", "np", "numpy"):
            step_aside(f"the framework {framework!r}", "it serves PyTorch and NumPy")
            return None
        try:
            ours = framework_for(framework, device)
        except REFUSALS as error:
            step_aside(f"the device {device!r}", str(error))
            return None
        if isinstance(ours, Torch) and not ours.keeps_memory and not ours.is_on_nvidia:
            step_aside(f"the device '{ours.device.type}'", "it serves the CPU and NVIDIA's GPUs")
            return None
        is_mapped = isinstance(ours, Torch) and ours.keeps_memory and backend == "mmap"
        if is_mapped and self._cache in ("auto", "keep"):
            return InMapping(self.opened, self._cache)
        return InOwnMemory(self.opened, self._cache, ours)


class Slice:
    """In place of what `get_slice` gives."""

    __slots__ = ("_file", "name", "stock")

    def __init__(self, file: _File, name: str, stock: Any) -> None:
        self._file, self.name, self.stock = file, name, stock

    @property
    def opened(self) -> Opened:
        return self._file.opened

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "stock"), name)

    def __getitem__(self, index: Any) -> Any:
        way = self._file.way_for(self.name, self.stock)
        return way.take(self.name, index, lambda: self.stock[index]) if way else self.stock[index]
