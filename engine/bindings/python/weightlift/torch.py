"""In place of `safetensors.torch`, for loading."""

import io
from collections import defaultdict

import torch

from ._errors import printable
from ._handle import safe_open
from ._progress import Progress
from ._sources import Source

__all__ = ["load", "load_file", "load_model"]


def load(data: bytes) -> dict[str, torch.Tensor]:
    """Every tensor of a checkpoint that is already in memory."""
    return load_file(io.BytesIO(data))


def load_file(
    filename: Source,
    device: str | int | torch.device = "cpu",
    *,
    backend: str = "mmap",
    progress: Progress = False,
    variant: str | None = None,
) -> dict[str, torch.Tensor]:
    """Every tensor of a checkpoint, in the file's order. The arguments are as for `safe_open`."""
    with safe_open(filename, "pt", device, backend=backend, variant=variant) as file:
        return file.get_tensors(progress=progress)


def load_model(
    model: torch.nn.Module,
    filename: Source,
    strict: bool = True,
    device: str | int | torch.device = "cpu",
    *,
    backend: str = "mmap",
    progress: Progress = False,
    variant: str | None = None,
) -> tuple[set[str], list[str]]:
    """Loads a checkpoint into `model`, whose tied weights it need hold only once.

    Returns the model's names that got nothing, and the file's that weren't needed. If `strict`, any of either
    raises RuntimeError.
    """
    loaded = load_file(filename, device, backend=backend, progress=progress, variant=variant)
    aliases = _aliases(model.state_dict(), loaded)
    result = model.load_state_dict(loaded, strict=False)
    missing = set(result.missing_keys).difference(aliases)
    unexpected = [*result.unexpected_keys, *(name for name in aliases if name in loaded)]
    if strict and (missing or unexpected):
        lines = [f"Error(s) in loading state_dict for {type(model).__name__}:"]
        for kind, names in (("Missing", missing), ("Unexpected", unexpected)):
            if names:
                quoted = ", ".join(f'"{printable(name)}"' for name in sorted(names))
                lines.append(f"    {kind} key(s) in state_dict: {quoted}")
        raise RuntimeError("\n".join(lines))
    return missing, unexpected


def _aliases(state: dict[str, torch.Tensor], loaded: dict[str, torch.Tensor]) -> list[str]:
    """The names that another covers. One that spans a storage stands for it: the file's, if any."""
    sharers = defaultdict(list)
    for name, tensor in state.items():
        if (
            isinstance(tensor, torch.Tensor)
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
