"""vLLM's `--load-format weightlift`. Only vLLM imports this, through the package's entry point.

The default loader chooses and filters the files, and passes them to `safetensors_weights_iterator`. That
call alone is replaced. A model copies its rank's slice out of each whole tensor that the iterator gives.
"""

import contextlib
import contextvars
import copy
import functools
import inspect
import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
import vllm
from huggingface_hub import try_to_load_from_cache
from safetensors import safe_open
from tqdm.auto import tqdm
from vllm import distributed
from vllm.model_executor import model_loader
from vllm.model_executor.model_loader import default_loader, weight_utils
from vllm.model_executor.models import utils as model_utils

from ..head_start import begin_head_start, end_head_start
from ..huge_pages import with_huge_pages
from ..internals import UnknownInternals, expect_function, expect_version
from ..notices import step_aside
from ..opened import Opened, version_of
from ..plan import Plan, Wish
from ..ranks import gather, worth_gathering

# A larger tensor may be a table that is meant to stay on the host, and wouldn't fit beside the model.
_MOST_BYTES_TO_GPU = 1 << 30
_HEAD_START_BYTES = 8 << 30  # Building a model takes seconds.
_MOST_BYTES_KEPT = 64 << 20
_PARAMETERS = "hf_weights_files", "use_tqdm_on_load", "safetensors_load_strategy", "local_expert_ids"

# While one of our loaders makes its iterator: what to call in place of the stock function.
_iterate: contextvars.ContextVar[Callable[..., Any] | None] = contextvars.ContextVar("iterate", default=None)


@functools.cache
def register() -> None:
    model_loader.register_model_loader("weightlift")(WeightliftLoader)


@functools.cache
def _install() -> bool:
    try:
        expect_version(vllm, 0)
        expect_function(
            default_loader.DefaultModelLoader, "_get_weights_iterator", "self", "source", exactly=True
        )
        expect_function(weight_utils, "should_skip_weight", "weight_name", "local_expert_ids", exactly=True)
        expect_function(weight_utils, "_natural_sort_key")
        expect_function(weight_utils, "enable_tqdm")
        expect_function(model_utils, "get_pp_missing_layer_names")
        stock = expect_function(default_loader, "safetensors_weights_iterator", *_PARAMETERS)
    except UnknownInternals as error:
        step_aside(f"vLLM {vllm.__version__}", str(error))
        return False

    @functools.wraps(stock)
    def iterator(*arguments: Any, **keywords: Any) -> Any:
        if (ours := _iterate.get()) is not None:
            _iterate.set(None)
            call = inspect.signature(stock).bind(*arguments, **keywords).arguments
            if (strategy := call.get("safetensors_load_strategy")) in (None, "lazy", "prefetch"):
                return ours(call["hf_weights_files"], call["use_tqdm_on_load"], call.get("local_expert_ids"))
            step_aside(f"vLLM's strategy {strategy!r}", "it has a way of its own")
        return stock(*arguments, **keywords)

    default_loader.safetensors_weights_iterator = iterator
    return True


class WeightliftLoader(default_loader.DefaultModelLoader):  # type: ignore[misc]
    def __init__(self, load_config: Any) -> None:
        # The parent refuses a format that it doesn't know.
        load_config = copy.copy(load_config)
        load_config.load_format = "auto"
        super().__init__(load_config)
        self._model: torch.nn.Module | None = None  # While all the ranks load it together.

    def load_model(self, vllm_config: Any, model_config: Any, *arguments: Any, **keywords: Any) -> Any:
        if _install():
            begin_head_start(self._files_surely_needed(model_config), "auto", _HEAD_START_BYTES)
        try:
            return super().load_model(vllm_config, model_config, *arguments, **keywords)
        finally:
            end_head_start()

    def _files_surely_needed(self, model_config: Any) -> list[str]:
        """Before the model is built: none if it may pass some over, or if they have yet to be downloaded."""
        with contextlib.suppress(Exception):  # The load itself will meet any error, and word it.
            kind = model_loader.get_model_cls(model_config)
            if model_config.multimodal_config or hasattr(kind, "is_unused_checkpoint_weight"):
                return []
            folder = model_config.model
            if not os.path.isdir(folder):
                cache_dir = self.load_config.download_dir
                folder = os.path.dirname(
                    try_to_load_from_cache(folder, "config.json", cache_dir, model_config.revision)
                )
            _, paths, is_safetensors, *_ = self._prepare_weights(folder, None, None, False, None)
            return sorted(paths, key=weight_utils._natural_sort_key) if is_safetensors else []
        return []

    def load_weights(self, model: torch.nn.Module, *arguments: Any, **keywords: Any) -> None:
        for parameter in model.parameters():
            if type(parameter.data) is torch.Tensor and parameter.is_cpu and parameter.is_contiguous():
                with_huge_pages(parameter.data)
        self._model = model
        try:
            super().load_weights(model, *arguments, **keywords)
        finally:
            self._model = None

    def _get_weights_iterator(self, source: Any) -> Any:
        token = _iterate.set(functools.partial(_weights, source, self._model) if _install() else None)
        try:
            weights = super()._get_weights_iterator(source)
            if _iterate.get() is not None:
                step_aside(
                    f"'{source.model_or_path}'", "it isn't safetensors, or vLLM's own threads were asked for"
                )
            return weights
        finally:
            _iterate.reset(token)


def _weights(
    source: Any,
    model: torch.nn.Module | None,
    paths: list[str],
    shows_progress: bool,
    experts: set[int] | None,
) -> Iterator[tuple[str, torch.Tensor]]:
    """The default loader's tensors, in its order."""
    entries, wishes = _survey(
        sorted(paths, key=weight_utils._natural_sort_key), experts, _unused(source, model)
    )
    parameter = next(model.parameters(), None) if model is not None else None
    device = parameter.device if parameter is not None and parameter.is_cuda else torch.device("cpu")

    group = distributed.get_tp_group() if model is not None else None
    movable = [place for place, wish in wishes.items() if wish.part.size <= _MOST_BYTES_TO_GPU]
    shared: set[int] = set()
    gathered: Iterator[torch.Tensor] = iter(())
    copies = _Copies()
    if group is not None and group.world_size > 1:
        places = [
            movable[each] for each in worth_gathering([wishes[each] for each in movable], group.cpu_group)
        ]
        transport = group.device_group if device.type == "cuda" else group.cpu_group
        gathered = gather(
            "vLLM", [wishes.pop(place).part for place in places], transport, device, copies.are_few
        )
        shared.update(places)
    elif group is not None and torch.distributed.get_world_size() == 1:
        # Other ranks would want the same bytes, which they share only in a mapping.
        wishes |= {place: wishes[place]._replace(device=device) for place in movable}

    plan = Plan("vLLM", list(wishes.values()), "auto", copies_all=True)
    end_head_start()
    numbers = {place: number for number, place in enumerate(wishes)}
    wishes.clear()  # So that each file closes once it is done.

    def take(place: int) -> torch.Tensor | None:
        if place in shared:
            return copies.note(next(gathered, None))
        if place not in numbers:
            return None
        tensor = plan.take(numbers[place])
        if tensor.is_cuda and not copies.are_few():
            numbers.clear()
            plan.close()
        return copies.note(tensor) if tensor.is_cuda else tensor

    hides = not weight_utils.enable_tqdm(shows_progress)
    with contextlib.closing(plan):
        for place in tqdm(list(entries), "Loading safetensors with weightlift", disable=hides, mininterval=5):
            name, stock = entries.pop(place)
            yield name, stock() if (tensor := take(place)) is None else tensor


class _Copies:
    """The tensors in memory of their own that a model still has. Some models collect all before they copy
    any, which in a mapping costs nothing."""

    def __init__(self) -> None:
        self._sizes: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def note(self, tensor: torch.Tensor | None) -> torch.Tensor | None:
        if tensor is not None:
            self._sizes[tensor.untyped_storage()] = tensor.nbytes
        return tensor

    def are_few(self) -> bool:
        # Any model's loops still hold the last one or two.
        if sum(sorted(self._sizes.values())[:-2]) <= _MOST_BYTES_KEPT:
            return True
        step_aside("the rest of this model", "it keeps the tensors that it is given")
        return False


def _survey(
    paths: list[str], experts: set[int] | None, is_unused: Callable[[str], bool]
) -> tuple[dict[int, tuple[str, Callable[[], torch.Tensor]]], dict[int, Wish]]:
    """By their place in the order: each tensor's name and stock call, and a wish if it is worth reading."""
    entries: dict[int, tuple[str, Callable[[], torch.Tensor]]] = {}
    wishes = {}
    for path in paths:
        version = version_of(path)
        handle = getattr(safe_open, "stock", safe_open)(path, framework="pt")  # patch() may be on as well.
        opened = version and Opened(path, version, handle)
        for name in handle.keys():  # noqa: SIM118
            if not weight_utils.should_skip_weight(name, experts):
                view = functools.partial(handle.get_tensor, name)
                if opened and not is_unused(name) and (part := opened.part(name)):
                    wishes[len(entries)] = Wish(opened, part, view)
                entries[len(entries)] = name, view
    return entries, wishes


def _unused(source: Any, model: torch.nn.Module | None) -> Callable[[str], bool]:
    """Says which tensors the model won't touch: those that it names, and other pipeline stages' layers.
    They are still given, in a mapping that isn't filled, so a wrong answer costs only time."""
    is_named = getattr(source, "is_unused_weight", None) or (lambda _: False)
    elsewhere = tuple(model_utils.get_pp_missing_layer_names(model)) if model is not None else ()
    rename = getattr(getattr(model, "hf_to_vllm_mapper", None), "apply_list", list)
    return lambda name: bool(
        is_named(name)
        or (elsewhere and all(each.startswith(elsewhere) for each in rename([source.prefix + name])))
    )
