"""`safe_open`, as the safetensors package has it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, overload

from ._access import Access, Cache
from ._errors import SafetensorError
from ._frameworks import framework_for
from ._loading import Loading
from ._prefetch import PrefetchLoader, planned_parts
from ._progress import Progress
from ._reader import Reader
from ._report import Report
from ._slices import Tensor, TensorSlice
from ._sources import Source

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray

TorchName: TypeAlias = Literal["pt", "torch", "pytorch"]
NumpyName: TypeAlias = Literal["np", "numpy"]


@dataclasses.dataclass(frozen=True)
class TensorMeta:
    """A tensor's entry in its file's header."""

    dtype: str
    shape: list[int]
    data_offsets: tuple[int, int]  # Where its bytes begin and end, within the data of its shard.


def check_backend(backend: str) -> None:
    if backend not in ("mmap", "pread"):
        raise SafetensorError(
            f"backend {backend!r} is invalid: use 'mmap' or 'pread', which are the same here"
        )


class safe_open(Generic[Tensor]):
    """Opens a checkpoint, and loads its tensors as they are asked for. Safe from any number of threads.

    `filename` is a safetensors or GGUF file, an index, a model's folder, a descriptor or a file object.
    `variant` picks another of a folder's models, such as "fp16". `backend` is accepted for safetensors' sake,
    and changes nothing. Each tensor is writable, is the caller's alone, and outlives the handle.

    `cache` says whether reads pass through the page cache; "keep" leaves the file there for the next run.
    With `mapped`, tensors lie in a private mapping of the file, which must then be neither rewritten nor cut
    short. Floating-point tensors are cast to `dtype`. What the loads did is added to `report`.
    """

    __module__ = "weightlift"

    @overload
    def __init__(
        self: safe_open[torch.Tensor],
        filename: Source,
        framework: TorchName,
        device: Any = ...,
        *,
        backend: str = ...,
        variant: str | None = ...,
        cache: Cache = ...,
        mapped: bool = ...,
        dtype: Any = ...,
        report: Report | None = ...,
    ) -> None: ...

    @overload
    def __init__(
        self: safe_open[NDArray[Any]],
        filename: Source,
        framework: NumpyName,
        device: Any = ...,
        *,
        backend: str = ...,
        variant: str | None = ...,
        cache: Cache = ...,
        mapped: bool = ...,
        dtype: Any = ...,
        report: Report | None = ...,
    ) -> None: ...

    @overload
    def __init__(
        self: safe_open[Any],
        filename: Source,
        framework: str,
        device: Any = ...,
        *,
        backend: str = ...,
        variant: str | None = ...,
        cache: Cache = ...,
        mapped: bool = ...,
        dtype: Any = ...,
        report: Report | None = ...,
    ) -> None: ...

    def __init__(
        self,
        filename: Source,
        framework: str,
        device: Any = "cpu",
        *,
        backend: str = "mmap",
        variant: str | None = None,
        cache: Cache = "auto",
        mapped: bool = False,
        dtype: Any = None,
        report: Report | None = None,
    ) -> None:
        check_backend(backend)
        self._framework, self._dtype = framework, dtype
        loading = Loading(Access(cache, mapped, report), framework_for(framework, device, dtype))
        self._reader: Reader | None = Reader(filename, loading, variant)

    def __enter__(self) -> safe_open[Tensor]:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader = None

    def keys(self) -> list[str]:
        """The tensors' names, sorted."""
        return sorted(self._open().stored)

    def offset_keys(self) -> list[str]:
        """The tensors' names, by shard and offset."""
        return list(self._open().stored)

    def metadata(self) -> dict[str, Any] | None:
        """Strings for safetensors; for GGUF, also numbers and lists."""
        return self._open().checkpoint.metadata()

    def get_tensor(self, name: str) -> Tensor:
        """A new tensor at each call. From the second call on, the handle reads ahead of the caller."""
        reader = self._open()
        tensor: Tensor = reader.take(reader.part(name))
        return tensor

    def get_tensors(self, *, progress: Progress = False) -> dict[str, Tensor]:
        """All of them, as one batch."""
        return self._open().load_all(progress)

    def get_slice(self, name: str) -> TensorSlice[Tensor]:
        """An object to index, with `get_shape()` and `get_dtype()`."""
        return TensorSlice(self._open(), name)

    def get_tensor_meta(self, name: str) -> TensorMeta:
        """It reads none of the tensor."""
        reader = self._open()
        stored = reader.find(name)
        begin = stored.offset - reader.data_start(stored.shard)
        return TensorMeta(stored.dtype, list(stored.shape), (begin, begin + stored.size))

    def prefetch(
        self, plan: Mapping[str, slice | None] | None = None, *, device: Any = None, threads: int = 8
    ) -> PrefetchLoader[Tensor]:
        """Starts to load every tensor in the background, or those in `plan`: each whole, or a slice of rows.

        `device` is the handle's unless it is given. `threads` is accepted for safetensors' sake, and changes
        nothing. A tensor waits as it is stored, and is cast when it is taken.
        """
        reader = self._open()
        loading = reader.loading
        if device is not None:
            loading = Loading(loading.access, framework_for(self._framework, device, self._dtype))
        return PrefetchLoader(loading, planned_parts(reader, plan))

    def _open(self) -> Reader:
        if (reader := self._reader) is None:
            raise SafetensorError("File is closed")
        return reader
