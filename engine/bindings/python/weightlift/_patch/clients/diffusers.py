"""diffusers.

`ModelMixin._load_pretrained_model` gets a model's shards as paths or as dictionaries. It casts and moves
each tensor that a dictionary's `items()` gives, unless that is done already. A model of one file is opened
earlier, by `load_state_dict`, and comes as `state_dict`.
"""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch

from ..._access import Cache
from ..head_start import begin_head_start, end_head_start
from ..imports import Undo
from ..internals import expect_function, expect_version
from ..notices import CACHED_ALREADY, say_choice, step_aside
from ..opened import Opened
from ..plan import Plan, Wish
from ..switch import cache_in_force
from .safetensors import opened_by, safe_open

_PARAMETERS = (
    "model",
    "state_dict",
    "resolved_model_file",
    "hf_quantizer",
    "dtype",
    "keep_in_fp32_modules",
    "device_map",
)


def install(modeling_utils: ModuleType) -> list[Undo]:
    expect_version(sys.modules["diffusers"], 0)
    mixin: Any = getattr(modeling_utils, "ModelMixin", None)
    expect_function(mixin, "_load_pretrained_model", *_PARAMETERS)
    open_one = expect_function(modeling_utils, "load_state_dict", "checkpoint_file")
    utils = sys.modules.get("diffusers.models.model_loading_utils")
    device_of = expect_function(utils, "_determine_param_device", "param_name", "device_map", exactly=True)
    method = vars(mixin)["_load_pretrained_model"]

    @functools.wraps(method.__func__)
    def load(*arguments: Any, **keywords: Any) -> Any:
        call = inspect.signature(method.__func__).bind(*arguments, **keywords)
        call.apply_defaults()
        try:
            plan = _plan(call.arguments, device_of)
        finally:
            end_head_start()
        try:
            return method.__func__(*call.args, **call.kwargs)
        finally:
            if plan:
                plan.close()

    @functools.wraps(open_one)
    def load_state_dict(checkpoint_file: Any, *arguments: Any, **keywords: Any) -> Any:
        is_plain = not arguments and keywords in ({}, {"disable_mmap": False})
        shard = _open_all([checkpoint_file])[0] if is_plain else None
        return shard if type(shard) is _Shard else open_one(checkpoint_file, *arguments, **keywords)

    def put(new_method: object, new_function: object) -> None:
        mixin._load_pretrained_model = new_method
        vars(modeling_utils)["load_state_dict"] = new_function

    put(classmethod(load), load_state_dict)
    return [lambda: put(method, open_one)]


class _Shard(dict[str, torch.Tensor]):
    """A file's tensors in a mapping, of which nothing is read until a plan says how."""

    def __init__(self, opened: Opened) -> None:
        self.opened, mapping = opened, opened.mapping()
        with torch.inference_mode(False):  # Only then do tensors count the writes to them.
            for name in opened.stock.offset_keys():
                view = mapping.view(part) if mapping and (part := opened.part(name)) else None
                self[name] = opened.stock.get_tensor(name) if view is None else view
        # A model may rename or replace tensors, so these go by id. The first keeps the ids from being reused.
        self._stored = {id(tensor): (name, tensor) for name, tensor in super().items()}
        self.takers: dict[tuple[str, int], Callable[[], torch.Tensor]] = {}

    def wish_for(self, tensor: torch.Tensor) -> Wish | None:
        """None unless the tensor is still as the file has it."""
        found = self._stored.get(id(tensor))
        part = self.opened.part(found[0]) if found and tensor._version == 0 else None
        return part and Wish(self.opened, part, tensor.detach)

    def items(self) -> Iterator[tuple[str, torch.Tensor]]:  # type: ignore[override]
        for name, tensor in super().items():
            take = self.takers.pop((name, id(tensor)), None)
            yield name, take() if take else tensor


def _open_all(sources: list[Any]) -> list[Any]:
    """A source that stays as it is will be opened by diffusers, which then words any error too."""
    if (cache := cache_in_force()) is None:
        return sources
    begin_head_start(
        [each for each in sources if isinstance(each, str) and each.endswith(".safetensors")], cache
    )
    return [each if isinstance(each, dict) else _open(each) or each for each in sources]


def _open(path: Any) -> _Shard | None:
    if not str(path).endswith(".safetensors"):
        step_aside(f"'{path}'", "it is no safetensors file")
        return None
    with contextlib.suppress(Exception), safe_open(path, framework="pt", device="cpu") as handle:
        opened = opened_by(handle)
        file = opened.file() if opened else None
        # After a header of an odd length, the stock loader would copy the tensors now, for all the shards.
        if opened and file and file.read(0, 1)[0] % 8 == 0:
            return _Shard(opened)
    return None


def _plan(call: dict[str, Any], device_of: Callable[[str, Any], Any]) -> Plan | None:
    """Puts shards whose tensors come from the plan in the call's arguments."""
    cache, state_dict = cache_in_force(), call["state_dict"]
    if cache is None or call.get("disable_mmap") or call.get("tp_shard_specs") is not None:
        return None
    if call["hf_quantizer"] is not None or not call.get("low_cpu_mem_usage", True):
        # Other code then takes the tensors, as they are stored. It opens any shards with `load_file`.
        if type(state_dict) is _Shard:
            stored = {name: wish for name in state_dict if (wish := state_dict.wish_for(state_dict[name]))}
            plan = Plan("diffusers", list(stored.values()), cache)
            state_dict.update({name: plan.take(number) for number, name in enumerate(stored)})
        return None

    if state_dict is None:
        call["resolved_model_file"] = _open_all(call["resolved_model_file"])
    sources = call["resolved_model_file"] if state_dict is None else [state_dict]
    shards = [source for source in sources if type(source) is _Shard]
    if shards and _needs_nothing(shards, call, cache):
        say_choice("diffusers", sum(shard.opened.size for shard in shards), CACHED_ALREADY)
        return None

    expected = call["model"].state_dict()
    wishes: list[Wish] = []
    places: list[tuple[_Shard, tuple[str, int]]] = []
    for shard in shards:
        for name, tensor in dict.items(shard):
            wish = shard.wish_for(tensor) if name in expected else None
            if wish and str(device := device_of(name, call["device_map"])) not in ("meta", "disk"):
                dtype = _dtype_of(name, tensor, expected[name], call)
                wishes.append(wish._replace(device=torch.device(device), dtype=dtype))
                places.append((shard, (name, id(tensor))))

    plan = Plan("diffusers", wishes, cache)
    for number, (shard, key) in enumerate(places):
        shard.takers[key] = functools.partial(plan.take, number)
    return plan


def _needs_nothing(shards: list[_Shard], call: dict[str, Any], cache: Cache) -> bool:
    """Whether the files are cached and their tensors will stay as they are. A plan would only take time."""
    dtypes = {tensor.dtype for shard in shards for tensor in shard.values() if tensor.is_floating_point()}
    return (
        cache in ("auto", "keep")
        and call["device_map"] is None
        and dtypes <= {call["dtype"] or torch.get_default_dtype()}
        and not any(shard.opened.mapping() for shard in shards)
    )


def _dtype_of(name: str, stored: torch.Tensor, target: Any, call: dict[str, Any]) -> torch.dtype | None:
    """The first dtype that diffusers would cast it to."""
    if not stored.is_floating_point():
        return None
    if call["dtype"] is None:
        return target.dtype if isinstance(target, torch.Tensor) else None
    stays_wide = not set(call["keep_in_fp32_modules"] or ()).isdisjoint(name.split("."))
    dtype: torch.dtype = torch.float32 if stays_wide else call["dtype"]
    return dtype
