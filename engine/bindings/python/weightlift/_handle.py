"""`safe_open`, as the safetensors package has it."""

from typing import Any

from ._errors import SafetensorError
from ._frameworks import framework_for
from ._progress import Progress
from ._reader import Reader
from ._slices import TensorSlice
from ._sources import Source


class safe_open:
    """Opens a checkpoint, and loads its tensors as they are asked for. Safe from any number of threads.

    `filename` is a safetensors or GGUF file, an index, a model's folder, a descriptor or a file object.
    `variant` picks another of a folder's models, such as "fp16". `backend` is accepted for safetensors' sake,
    and changes nothing. Each tensor is writable, is the caller's alone, and outlives the handle.
    """

    __module__ = "weightlift"

    def __init__(
        self,
        filename: Source,
        framework: str,
        device: Any = "cpu",
        *,
        backend: str = "mmap",
        variant: str | None = None,
    ) -> None:
        if backend not in ("mmap", "pread"):
            raise SafetensorError(
                f"backend {backend!r} is invalid: use 'mmap' or 'pread', which are the same here"
            )
        self._reader: Reader | None = Reader(filename, framework_for(framework, device), variant)

    def __enter__(self) -> "safe_open":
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

    def get_tensor(self, name: str) -> Any:
        """Reads it anew at each call. For many, `get_tensors` and `iter_tensors` keep the drive busier."""
        reader = self._open()
        return reader.load([reader.part(name)])[0]

    def get_tensors(self, *, progress: Progress = False) -> dict[str, Any]:
        """All of them, as one batch."""
        reader = self._open()
        return dict(
            zip(
                reader.stored,
                reader.load([reader.part(name) for name in reader.stored], progress),
                strict=True,
            )
        )

    def get_slice(self, name: str) -> TensorSlice:
        """An object to index, with `get_shape()` and `get_dtype()`."""
        return TensorSlice(self._open(), name)

    def _open(self) -> Reader:
        if (reader := self._reader) is None:
            raise SafetensorError("File is closed")
        return reader
