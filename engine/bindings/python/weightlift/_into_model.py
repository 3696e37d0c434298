"""Reads a checkpoint into the memory that a PyTorch model already has.

`load_state_dict` still runs, for its checks and its hooks. For a tensor that has been filled, it is given
that very tensor, and PyTorch skips such a copy.
"""

import contextlib
import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from typing import Any

import torch

from . import _native
from ._batches import ReadAhead, Wanted
from ._cuda import start_to_cuda
from ._frameworks import Torch, is_nvidia, name_of
from ._loading import piece_bytes_for
from ._memory import check_room
from ._parts import Part
from ._progress import Progress, showing, wait_for
from ._reader import Reader

# These three and the piece that is being copied stay under 64 MiB.
_MOST_BYTES_HELD_TWICE = 4 << 20
STAGING_BYTES = 32 << 20
_BUDGET_BYTES = 20 << 20
_LARGE_BYTES = 64 << 20

Show = Callable[[int], object]


def load_into(model: torch.nn.Module, names: Container[str], reader: Reader, progress: Progress) -> Any:
    """Gives what `load_state_dict(strict=False)` does. `names` are those in the model's `state_dict`."""
    framework = reader.loading.framework
    parts = {name: reader.part(name) for name in reader.stored}
    targets, special_prefixes = _survey(model)
    state: dict[str, torch.Tensor] = {}
    fillable: dict[str, torch.Tensor] = {}
    for name, part in parts.items():
        target = targets.get(name)
        if name.startswith(special_prefixes) or not framework.needs_bytes:
            continue
        if target is not None and _is_plain(target) and list(target.shape) == part.shape:
            fillable[name] = target.detach()
        elif part.size > part.element_bytes() and (
            name not in names if target is None else _takes_nothing(target, part)
        ):
            # Only its name and shape will be looked at.
            state[name] = torch.zeros((), dtype=framework.dtype(part), device="cpu").expand(part.shape)

    loaded_targets = {name: target for name, target in targets.items() if name in parts and name not in state}
    overwritten, entangled = _overlaps(loaded_targets, fillable)
    state |= {name: target for name, target in fillable.items() if name not in entangled}
    to_fill = [
        (parts[name], state[name]) for name in fillable if name not in entangled and name not in overwritten
    ]
    whole = [part for name, part in parts.items() if name not in state]

    whole_bytes = sum(part.size for part in whole)
    with showing(progress, whole_bytes + sum(part.size for part, _ in to_fill)) as show:
        mapped = _load_whole(reader, whole, state, show)
        _fill(reader, to_fill, lambda done: show(whole_bytes + done))
    state = {name: state[name] for name in parts}
    result = model.load_state_dict(state, strict=False)
    state.clear()
    for reference in mapped:
        if (memory := reference()) is not None:  # A module has kept the tensor, which must outlive the file.
            memory.leave_mapping()
    return result


def _load_whole(
    reader: Reader, parts: list[Part], state: dict[str, torch.Tensor], show: Show
) -> list["weakref.ref[_native.Memory]"]:
    """Adds the tensors to `state`. A lot of them come in a mapping, whose pages the kernel may drop, so that
    the model isn't held twice. Their memories are then returned, unless the caller asked for a mapping."""
    loading, framework, size = reader.loading, reader.loading.framework, sum(part.size for part in parts)
    loader = loading.access.mapping_loader() if size > _MOST_BYTES_HELD_TWICE else None
    if loader is None or not framework.keeps_memory or framework.casts:
        tensors = loading.load(parts, lambda done, _: show(done), could_stream=False)
        state |= zip((part.name for part in parts), tensors, strict=True)
        return []
    check_room([part for part in parts if not part.can_be_mapped()], could_stream=False)
    with contextlib.closing(
        _native.load_to_new_memory(loader, [part.region() for part in parts], None)
    ) as load:
        wait_for(load, size, lambda done, _: show(done))
        memories = load.memories()
    state |= {part.name: framework.view(memory, part) for part, memory in zip(parts, memories, strict=True)}
    return [weakref.ref(memory) for memory in memories]


def _survey(model: torch.nn.Module) -> tuple[dict[str, torch.Tensor], tuple[str, ...]]:
    """The model's tensors, in the order in which PyTorch loads them, and the prefixes of the modules that may
    do anything with what they are given."""
    if not isinstance(model, torch.nn.Module) or _overrides(model, "load_state_dict"):
        return {}, ("",)
    targets: dict[str, torch.Tensor] = {}
    special = []
    for prefix, module in _modules_in(model, ""):
        if module._load_state_dict_pre_hooks or _overrides(module, "_load_from_state_dict"):
            special.append(prefix)
        elif _overrides(module, "set_extra_state"):
            special.append(f"{prefix}_extra_state")
        for name, tensor in itertools.chain(module._parameters.items(), module._buffers.items()):
            if tensor is not None and name not in module._non_persistent_buffers_set:
                targets[prefix + name] = tensor
    return targets, tuple(special)


def _modules_in(module: torch.nn.Module, prefix: str) -> Iterator[tuple[str, torch.nn.Module]]:
    """As `load_state_dict` finds them. A model may override `named_modules`."""
    yield prefix, module
    for name, child in module._modules.items():
        if child is not None:
            yield from _modules_in(child, f"{prefix}{name}.")


def _overrides(module: torch.nn.Module, method: str) -> bool:
    return method in vars(module) or getattr(type(module), method) is not getattr(torch.nn.Module, method)


def _is_plain(tensor: torch.Tensor) -> bool:
    """Whether loading it is no more than a copy into its own elements."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        return False
    if tensor.is_meta or tensor.is_quantized or tensor.is_nested or tensor.is_inference():
        return False
    if not (tensor.is_cpu or tensor.is_cuda) or not tensor.numel():
        return False
    storage = tensor.untyped_storage()  # It may have been freed.
    start = storage.data_ptr()
    return start != 0 and _span(tensor)[2] <= start + storage.nbytes() and 0 not in tensor.stride()


def _takes_nothing(target: torch.Tensor, part: Part) -> bool:
    return type(target) in (torch.Tensor, torch.nn.Parameter) and (
        target.is_meta or list(target.shape) != part.shape
    )


def _span(tensor: torch.Tensor) -> tuple[int, int, int]:
    """Its GPU's number or -1, and the addresses between which its elements lie."""
    elements, start = tensor.numel(), tensor.data_ptr()
    if not tensor.is_contiguous():
        elements = 1 + sum(
            (count - 1) * step for count, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
    return tensor.get_device(), start, start + elements * tensor.element_size()


def _overlaps(targets: dict[str, torch.Tensor], fillable: Container[str]) -> tuple[set[str], set[str]]:
    """Where targets share memory, the last one wins. Gives the names that a later one just overwrites, and
    those whose order must be left to PyTorch."""
    spans = {name: _span(target) for name, target in targets.items() if name in fillable or _is_plain(target)}
    clusters: list[list[str]] = []
    reach = (-1, 0)
    for name in sorted(spans, key=spans.__getitem__):
        device, begin, end = spans[name]
        if (device, begin) >= reach:
            clusters.append([])
        clusters[-1].append(name)
        reach = max(reach, (device, end))

    overwritten: set[str] = set()
    entangled: set[str] = set()
    for names in (names for names in clusters if len(names) > 1):
        forms = {
            (spans[name], targets[name].shape, targets[name].stride(), targets[name].dtype) for name in names
        }
        if len(forms) == 1 and all(name in fillable for name in names):
            overwritten.update(names[:-1])
        else:
            entangled.update(names)
    return overwritten, entangled


def _fill(reader: Reader, pairs: list[tuple[Part, torch.Tensor]], show: Show) -> None:
    framework = reader.loading.framework
    by_way = defaultdict(list)
    for part, target in pairs:
        is_same = framework.result_for(part) is part and name_of(target.dtype) == part.dtype
        is_reachable = target.device.type == "cpu" or is_nvidia(target.device)
        is_flat = target.is_contiguous() and not target.is_conj() and not target.is_neg()
        by_way[target.device, is_same and is_reachable and is_flat].append((part, target))
    done = 0
    for (device, is_direct), each in by_way.items():
        fill = _fill_directly if is_direct else _fill_in_pieces
        fill(reader, device, each, lambda more, before=done: show(before + more))  # type: ignore[misc]
        done += sum(part.size for part, _ in each)


def _fill_directly(
    reader: Reader, device: torch.device, pairs: list[tuple[Part, torch.Tensor]], show: Show
) -> None:
    loader = reader.loading.access.loader()
    if device.type == "cuda":
        parts, targets = zip(*pairs, strict=True)
        load, left = start_to_cuda(loader, parts, targets, None), pairs
    else:
        # The engine copies large cached tensors at full speed, but stages small neighbours.
        small = [pair for pair in pairs if pair[0].size < _LARGE_BYTES]
        copied = _native.copy_while_cached(loader, *_regions_and_addresses(small))
        left = small[copied:] + [pair for pair in pairs if pair[0].size >= _LARGE_BYTES]
        load = _native.load_to_host_addresses(loader, *_regions_and_addresses(left))
    with contextlib.closing(load):
        total = sum(part.size for part, _ in pairs)
        wait_for(load, sum(part.size for part, _ in left), lambda done, of: show(total - of + done))


def _regions_and_addresses(pairs: list[tuple[Part, torch.Tensor]]) -> tuple[list[Any], list[int]]:
    return [part.region() for part, _ in pairs], [target.data_ptr() for _, target in pairs]


def _fill_in_pieces(
    reader: Reader, device: torch.device, pairs: list[tuple[Part, torch.Tensor]], show: Show
) -> None:
    """For targets of another dtype or layout."""
    framework = reader.loading.framework
    pieces = [
        (target[index], piece)
        for part, target in pairs
        for index, piece in part.pieces(piece_bytes_for(_BUDGET_BYTES))
    ]
    wanted = (Wanted(piece, is_borrowed=True) for _, piece in pieces)
    ahead = ReadAhead(reader.loading.access, Torch(device), wanted, _BUDGET_BYTES)
    done = 0
    with contextlib.closing(ahead.tensors(lambda _: None)) as stored:
        for target, piece in pieces:
            target.copy_(next(stored).to(framework.dtype(framework.result_for(piece))))
            show(done := done + piece.size)


def aliases_in(state: dict[str, torch.Tensor], loaded: Container[str]) -> list[str]:
    """The names that another covers. One that spans a storage stands for it: the file's, if any."""
    sharers = defaultdict(list)
    for name, tensor in state.items():
        if (
            isinstance(tensor, torch.Tensor)
            and not torch.nn.parameter.is_lazy(tensor)
            and tensor.layout == torch.strided
            and not tensor.is_meta
            and tensor.numel()
        ):
            storage = tensor.untyped_storage()
            if storage.data_ptr() != 0:
                sharers[tensor.device, storage.data_ptr(), storage.nbytes()].append(name)
    aliases: list[str] = []
    for names in sharers.values():
        if spanning := [name for name in names if _spans_storage(state[name])]:
            chosen = min(spanning, key=lambda name: (name not in loaded, name))
            aliases += sorted(name for name in names if name != chosen)
    return aliases


def _spans_storage(tensor: torch.Tensor) -> bool:
    size = tensor.numel() * tensor.element_size()
    return bool(tensor.storage_offset() == 0 and size == tensor.untyped_storage().nbytes())
