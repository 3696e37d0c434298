"""An open checkpoint, and the ways of loading its tensors."""

import contextlib
import warnings
from collections.abc import Generator
from typing import Any

from . import _native
from ._engine import shared_engine
from ._errors import no_such_tensor, printable
from ._frameworks import Framework, Torch
from ._parts import Part, Stored, whole
from ._progress import WAIT_MILLISECONDS, Progress, log_fallbacks, showing, wait_for
from ._sources import Source, open_checkpoint

DEFAULT_BUDGET_BYTES = 256 << 20
# A sink pins its staging memory first, which takes longer than a pageable copy of less than this.
_FEWEST_BYTES_FOR_CUDA_SINK = 4 << 20


class Reader:
    """Safe from any number of threads, and in a forked child."""

    def __init__(self, source: Source, framework: Framework, variant: str | None) -> None:
        self.framework = framework
        self.checkpoint = open_checkpoint(source, variant)
        # By shard and offset.
        self.stored = {fields[0]: Stored(*fields) for fields in self.checkpoint.tensors()}
        self._engine: _native.Engine | None = None
        for warning in self.checkpoint.warnings():
            warnings.warn(printable(warning), stacklevel=3)

    def engine(self) -> _native.Engine:
        """Kept, so that the next tensor needn't start one."""
        engine = self._engine = shared_engine()
        return engine

    def find(self, name: str) -> Stored:
        if name not in self.stored:
            raise no_such_tensor(name)
        return self.stored[name]

    def part(self, name: str) -> Part:
        """Raises now if the framework couldn't hold it."""
        part = whole(self.find(name), self.checkpoint.is_gguf())
        self.framework.dtype(part)
        return part

    def load(self, parts: list[Part], progress: Progress = False) -> list[Any]:
        total = sum(part.size for part in parts)
        framework = self.framework
        if framework.keeps_memory:
            return self.load_to_host(parts, progress)
        if (
            isinstance(framework, Torch)
            and _has_cuda_sink(framework)
            and total >= _FEWEST_BYTES_FOR_CUDA_SINK
        ):
            return self._load_to_cuda(framework, parts, progress)
        # One by one, so that the host never holds them all.
        return [tensor for _, tensor in stream([(self, parts)], DEFAULT_BUDGET_BYTES, progress)]

    def load_to_host(self, parts: list[Part], progress: Progress = False) -> list[Any]:
        with contextlib.closing(self.engine().load_to_host(self.checkpoint, _wanted(parts))) as load:
            wait_for(load, sum(part.size for part in parts), progress)
            memories = load.take_memories()
        return [self.framework.view(memory, part) for memory, part in zip(memories, parts, strict=True)]

    def _load_to_cuda(self, framework: Torch, parts: list[Part], progress: Progress) -> list[Any]:
        tensors = [framework.empty(part, framework.device) for part in parts]
        places = [(tensor.data_ptr(), part.size) for tensor, part in zip(tensors, parts, strict=True)]
        with framework.torch.cuda.device(framework.device):
            # Work on the current stream may still use memory that PyTorch gave out, so the copies follow it.
            current = framework.torch.cuda.current_stream()
            # This makes the device's context current: pooled memory and the default stream name none.
            current.query()
            load = self.engine().load_to_cuda(self.checkpoint, _wanted(parts), places, current.cuda_stream)
        with contextlib.closing(load):
            wait_for(load, sum(part.size for part in parts), progress)
        return tensors


def stream(
    runs: list[tuple[Reader, list[Part]]], budget_bytes: int, progress: Progress
) -> Generator[tuple[str, Any], None, None]:
    done = 0
    engine = shared_engine()
    with showing(progress, sum(part.size for _, parts in runs for part in parts)) as show:
        for reader, parts in runs:
            with contextlib.closing(engine.stream(reader.checkpoint, _wanted(parts), budget_bytes)) as source:
                for part in parts:
                    show(done)
                    yield part.name, _next(source, reader.framework, part)
                    done += part.size
                log_fallbacks(source.fallbacks())
        show(done)


def _next(source: _native.Stream, framework: Framework, part: Part) -> Any:
    """Apart from stream(), whose variables would keep a tensor that the caller has dropped."""
    while (memory := source.next(WAIT_MILLISECONDS)) is None:
        pass
    return framework.finish(framework.view(memory, part))


def _wanted(parts: list[Part]) -> list[tuple[str, tuple[tuple[int, int, int], ...]]]:
    return [(part.name, part.slices) for part in parts]


def _has_cuda_sink(framework: Torch) -> bool:
    is_nvidia = framework.device.type == "cuda" and framework.torch.version.hip is None
    return is_nvidia and hasattr(_native.Engine, "load_to_cuda")
