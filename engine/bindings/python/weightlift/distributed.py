"""Gives every rank a whole checkpoint, while each reads only its share of it from storage."""

import torch
import torch.distributed as dist

from ._access import Access, Cache
from ._exchange import PIECE_BYTES, load_together
from ._frameworks import Torch
from ._loading import Loading
from ._parts import Part
from ._reader import Reader
from ._report import Report
from ._sources import Source

__all__ = ["load_file"]


def load_file(
    filename: Source,
    device: str | int | torch.device = "cpu",
    *,
    group: dist.ProcessGroup | None = None,
    piece_bytes: int = PIECE_BYTES,
    variant: str | None = None,
    cache: Cache = "auto",
    mapped: bool = False,
    dtype: torch.dtype | str | None = None,
    report: Report | None = None,
) -> dict[str, torch.Tensor]:
    """As `weightlift.torch.load_file` for safetensors and GGUF, called by every rank of `group`, each with
    its own way to the model.

    The tensors' bytes are gathered `piece_bytes` at a time, and a rank holds a few times that beyond the
    result. If one rank fails, it raises its error and the others a RuntimeError that quotes it. One that is
    killed is noticed by the backend, at the latest at the group's time-out.

    With `mapped`, nothing is gathered: each rank maps the model, and one machine's ranks share its pages.
    """
    if dist.get_rank(group) < 0:
        raise ValueError("this process is not in the group")

    def prepare() -> tuple[Loading, list[Part]]:
        framework = Torch(torch.device(device), dtype)  # So a bare "cuda" is this rank's current GPU.
        reader = Reader(filename, Loading(Access(cache, mapped, report), framework), variant)
        return reader.loading, [reader.part(name) for name in reader.stored]

    return load_together(group, device, piece_bytes, prepare)
