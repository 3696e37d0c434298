"""An open checkpoint."""

import warnings
from typing import Any

from . import _native
from ._errors import no_such_tensor, printable
from ._loading import CAST_BUDGET_BYTES, Loading
from ._memory import FEWEST_BYTES_TO_CHECK
from ._parts import Part, Stored, whole
from ._progress import Progress
from ._sources import Source, open_checkpoint

# Less than this gets to a GPU sooner by being read ahead and copied from pageable memory.
_FEWEST_BYTES_FOR_CUDA_SINK = 4 << 20


class Reader:
    """Safe from any number of threads, and in a forked child."""

    def __init__(self, source: Source | _native.File, loading: Loading, variant: str | None) -> None:
        self.loading = loading
        self.checkpoint = open_checkpoint(source, variant)
        self.shards = self.checkpoint.shards()
        self._is_gguf = self.checkpoint.is_gguf()
        # By shard and offset.
        self.stored = {fields[0]: Stored._make(fields) for fields in self.checkpoint.tensors()}
        self._numbers = {name: number for number, name in enumerate(self.stored)}
        self._data_starts: dict[int, int] = {}
        self._source: tuple[_native.Loader, _native.TensorSource] | None = None
        # From this size on, a tensor is loaded as a batch of its own, and isn't read ahead.
        self._batch_bytes = 1 << 63
        if loading.framework.is_on_nvidia:
            self._batch_bytes = _FEWEST_BYTES_FOR_CUDA_SINK
        elif loading.framework.casts:
            self._batch_bytes = CAST_BUDGET_BYTES
        for warning in self.checkpoint.warnings():
            warnings.warn(printable(warning), stacklevel=3)

    def find(self, name: str) -> Stored:
        if name not in self.stored:
            raise no_such_tensor(name)
        return self.stored[name]

    def part(self, name: str) -> Part:
        """Raises now if the framework couldn't hold it."""
        stored = self.find(name)
        part = whole(stored, self.shards[stored.shard], self._is_gguf)
        self.loading.framework.dtype(part)
        return part

    def load_all(self, progress: Progress) -> dict[str, Any]:
        tensors = self.loading.load([self.part(name) for name in self.stored], progress)
        return dict(zip(self.stored, tensors, strict=True))

    def take(self, part: Part) -> Any:
        """The tensor that the caller asked for, as one of many such calls."""
        if part.size >= self._batch_bytes or not self.loading.framework.needs_bytes:
            return self.loading.load([part])[0]
        return self.loading.deliver(self.take_to_host(part), part)

    def take_to_host(self, part: Part) -> Any:
        """As it is stored."""
        if part.size >= FEWEST_BYTES_TO_CHECK:
            self.loading.check_room([part], as_stored=True)
        loader, source = self.loading.access.loader(), self._source
        if source is None or source[0] is not loader:
            source = self._source = (
                loader,
                _native.TensorSource(loader, self.checkpoint, self._batch_bytes - 1),
            )
        memory = source[1].take(self._numbers[part.name], part.region()) if part.size else None
        return self.loading.framework.view(memory, part)

    def data_start(self, shard: int) -> int:
        """The offset in the shard from which its header counts the offsets of its tensors."""
        if shard not in self._data_starts:
            self._data_starts[shard] = (
                next(stored.offset for stored in self.stored.values() if stored.shard == shard)
                if self._is_gguf
                else 8 + int.from_bytes(self.shards[shard].read(0, 8), "little")
            )
        return self._data_starts[shard]
