"""transformers 5.

`from_pretrained` takes `get_slice` of every tensor. `convert_and_load_state_dict_in_model` then calls
`spawn_materialize` for each that the model needs, with its device and dtype, before it asks for any result.
So by the first request the whole load is known. A result may be a future, or a function that gives it.
"""

import contextlib
import contextvars
import functools
import sys
from collections.abc import Callable
from concurrent.futures import Future
from types import ModuleType
from typing import Any, NamedTuple

import torch

from ..._access import Cache
from ..head_start import begin_head_start, end_head_start
from ..imports import Undo, replace
from ..internals import expect_function, expect_version
from ..notices import step_aside
from ..plan import Plan, Wish
from ..switch import cache_in_force
from .safetensors import Slice

_SPAWN_PARAMETERS = "thread_pool", "tensor", "device", "dtype", "sharding_op", "tensor_idx"

_load: "contextvars.ContextVar[_Load | None]" = contextvars.ContextVar("load", default=None)


def install(modeling_utils: ModuleType) -> list[Undo]:
    expect_version(sys.modules["transformers"], 5)
    core = sys.modules.get("transformers.core_model_loading")
    wrappers = {
        expect_function(modeling_utils, "_get_resolved_checkpoint_files"): _find_files,
        expect_function(core, "convert_and_load_state_dict_in_model"): _load_tensors,
        expect_function(core, "spawn_materialize", *_SPAWN_PARAMETERS, exactly=True): _spawn,
    }
    return [
        replace(stock, functools.wraps(stock)(functools.partial(wrapper, stock)), "transformers")
        for stock, wrapper in wrappers.items()
    ]


def _find_files(stock: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """The drive would idle while the model is built."""
    found = stock(*arguments, **keywords)
    files, cache = found[0] if isinstance(found, tuple) else None, cache_in_force()
    if cache and isinstance(files, list) and files:
        if str(files[0]).endswith(".safetensors"):
            begin_head_start(files, cache)
        else:
            step_aside(f"'{files[0]}'", "it is no safetensors file")
    return found


def _load_tensors(stock: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    cache = cache_in_force()
    token = _load.set(load := _Load(cache) if cache else None)
    try:
        return stock(*arguments, **keywords)
    finally:
        _load.reset(token)
        end_head_start()
        if load and load.plan:
            load.plan.close()


def _spawn(stock: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    load = _load.get()
    if load is None:
        return stock(*arguments, **keywords)
    call = dict(zip(_SPAWN_PARAMETERS, arguments, strict=False)) | keywords
    if load.plan is None and type(call["tensor"]) is Slice and (job := load.add(stock, call)):
        return job
    # The tensors that make one parameter must all come as futures, or all as functions.
    result = stock(**call)
    return result.result if isinstance(result, Future) else result


class _Source(NamedTuple):
    """Stands in for a slice while a rank's share is cut from it."""

    stock: Any
    on_index: Callable[[Any], torch.Tensor]

    def get_shape(self) -> Any:
        return self.stock.get_shape()

    def get_dtype(self) -> Any:
        return self.stock.get_dtype()

    def __getitem__(self, index: Any) -> torch.Tensor:
        return self.on_index(index)


class _Load:
    """One call of `convert_and_load_state_dict_in_model`. Other threads use only its plan."""

    def __init__(self, cache: Cache) -> None:
        self.plan: Plan | None = None
        self._cache: Cache = cache
        self._wishes: list[Wish] = []
        self._jobs: dict[int, Callable[[], Any]] = {}
        self._pool: Any = None

    def add(self, spawn: Callable[..., Any], call: dict[str, Any]) -> Callable[[], Any] | None:
        """Gives a function for the result, or None to leave the tensor to the stock loader."""
        source: Slice = call["tensor"]
        whole, stock = source.opened.part(source.name), source.stock
        device = torch.device("cpu" if call.get("device") is None else call["device"])
        if whole is None or device.type == "meta":
            return None
        indices = [...] if call.get("sharding_op") is None else _indices_of_share(spawn, call)
        parts = [part for index in indices if (part := whole.cut_by(index))]
        if len(parts) < len(indices):
            return None
        numbers = {repr(index): len(self._wishes) + at for at, index in reversed(list(enumerate(indices)))}
        self._wishes += [
            Wish(source.opened, part, functools.partial(stock.__getitem__, index), device, call.get("dtype"))
            for index, part in zip(indices, parts, strict=True)
        ]

        def take(index: Any) -> Any:
            number = numbers.pop(repr(index), None)
            return stock[index] if number is None or self.plan is None else self.plan.take(number)

        self._pool = call["thread_pool"]
        self._jobs[key := len(self._jobs)] = spawn(
            **call | {"thread_pool": None, "tensor": _Source(stock, take)}
        )
        return functools.partial(self._result, key)

    def _result(self, key: int) -> Any:
        if self.plan is None:
            wishes, self._wishes = self._wishes, []
            self.plan = Plan("transformers", wishes, self._cache, keeps_all=self._pool is not None)
            end_head_start()
            # Threads would only fight for the GIL over tensors that need no work.
            if self._pool is not None and not all(wish.stays_in_mapping() for wish in wishes):
                self._jobs = {each: self._pool.submit(job).result for each, job in self._jobs.items()}
        # A pool's thread would make ordinary tensors, whatever mode the caller is in.
        with torch.inference_mode(False) if self._pool is not None else contextlib.nullcontext():
            return self._jobs.pop(key)()


def _indices_of_share(spawn: Callable[..., Any], call: dict[str, Any]) -> list[Any]:
    """Learns which slices this rank will take, by a rehearsal on the device that holds no data."""
    indices: list[Any] = []
    stock = call["tensor"].stock

    def note(index: Any) -> torch.Tensor:
        indices.append(index)
        return torch.empty(stock.get_shape(), device="meta")[index]

    spawn(**call | {"thread_pool": None, "tensor": _Source(stock, note), "device": "meta", "dtype": None})()
    return indices
