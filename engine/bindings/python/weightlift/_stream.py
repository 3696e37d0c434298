"""Tensors one by one, read ahead within a budget."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias, overload

from ._access import Access, Cache
from ._errors import no_such_tensor
from ._frameworks import framework_for
from ._handle import NumpyName, TorchName
from ._loading import DEFAULT_BUDGET_BYTES, Loading
from ._parts import Part
from ._progress import Progress
from ._reader import Reader
from ._report import Report
from ._sources import Source

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray

Sources: TypeAlias = Source | list[Source] | tuple[Source, ...]


@overload
def iter_tensors(
    filename: Sources,
    framework: TorchName = ...,
    device: Any = ...,
    *,
    names: Iterable[str] | None = ...,
    budget_bytes: int = ...,
    progress: Progress = ...,
    variant: str | None = ...,
    cache: Cache = ...,
    mapped: bool = ...,
    dtype: Any = ...,
    report: Report | None = ...,
) -> Generator[tuple[str, torch.Tensor], None, None]: ...


@overload
def iter_tensors(
    filename: Sources,
    framework: NumpyName,
    device: Any = ...,
    *,
    names: Iterable[str] | None = ...,
    budget_bytes: int = ...,
    progress: Progress = ...,
    variant: str | None = ...,
    cache: Cache = ...,
    mapped: bool = ...,
    dtype: Any = ...,
    report: Report | None = ...,
) -> Generator[tuple[str, NDArray[Any]], None, None]: ...


@overload
def iter_tensors(
    filename: Sources,
    framework: str,
    device: Any = ...,
    *,
    names: Iterable[str] | None = ...,
    budget_bytes: int = ...,
    progress: Progress = ...,
    variant: str | None = ...,
    cache: Cache = ...,
    mapped: bool = ...,
    dtype: Any = ...,
    report: Report | None = ...,
) -> Generator[tuple[str, Any], None, None]: ...


def iter_tensors(
    filename: Sources,
    framework: str = "pt",
    device: Any = "cpu",
    *,
    names: Iterable[str] | None = None,
    budget_bytes: int = DEFAULT_BUDGET_BYTES,
    progress: Progress = False,
    variant: str | None = None,
    cache: Cache = "auto",
    mapped: bool = False,
    dtype: Any = None,
    report: Report | None = None,
) -> Generator[tuple[str, Any], None, None]:
    """Yields `(name, tensor)` in the file's order, or for `names` in theirs, while it reads the next ones.

    The other arguments are as for `safe_open`, and `filename` may be a list. Tensors that haven't been
    yielded take `budget_bytes` at most; a larger one is read alone. Each is the caller's to keep. Closing or
    dropping the generator cancels the rest.
    """
    if budget_bytes < 0:
        raise ValueError(f"budget_bytes is {budget_bytes}: use 0 or more")
    if isinstance(names, str):
        raise TypeError("names is one string: give a list of them")
    loading = Loading(Access(cache, mapped, report), framework_for(framework, device, dtype))
    sources = filename if isinstance(filename, list | tuple) else [filename]
    readers = [Reader(source, loading, variant) for source in sources]

    wanted = [(reader, name) for reader in readers for name in reader.stored]
    if names is not None:
        owners = {name: reader for reader, name in reversed(wanted)}
        wanted = []
        for name in names:
            if name not in owners:
                raise no_such_tensor(name)
            wanted.append((owners[name], name))
    parts = [reader.part(name) for reader, name in wanted]
    # This is no generator, so a bad file or name raises at the call.
    return _named(parts, loading.stream(parts, budget_bytes, progress))


def _named(parts: list[Part], tensors: Generator[Any, None, None]) -> Generator[tuple[str, Any], None, None]:
    """Unlike zip(), it doesn't keep the latest tensor, which the caller may have dropped."""
    with contextlib.closing(tensors):
        for part in parts:
            yield part.name, next(tensors)
        next(tensors, None)  # Shows the end of the progress.
