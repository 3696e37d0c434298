"""Parts that are read as one load, and the ways to line such batches up."""

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from . import _native
from ._access import Access
from ._cuda import start_to_cuda
from ._frameworks import Framework
from ._parts import Part
from ._progress import Progress, wait_for


class Batch:
    """A load in flight. Dropping it cancels the load, before the memory that the load writes to is freed."""

    def __init__(self, load: _native.Load, size: int, tensors: Callable[[], list[Any]]) -> None:
        self.load, self._size, self._tensors = load, size, tensors

    def wait(self, progress: Progress = False) -> list[Any]:
        """Gives the tensors as they are stored. It keeps their memory too, until it is closed."""
        wait_for(self.load, self._size, progress)
        return self._tensors()

    def close(self) -> None:
        self.load.close()
        self._tensors = list


def _size_of(parts: Iterable[Part]) -> int:
    return sum(part.size for part in parts)


def start_batch(
    access: Access, framework: Framework, parts: Sequence[Part], after: Batch | None = None
) -> Batch:
    """Into new memory: an NVIDIA GPU's if that is the device, or else the host's."""
    earlier = after.load if after else None
    if framework.is_on_nvidia and parts:
        tensors = [framework.empty(part) for part in parts]
        return Batch(start_to_cuda(access.loader(), parts, tensors, earlier), _size_of(parts), tensors.copy)
    load = _native.load_to_new_memory(access.loader(), [part.region() for part in parts], earlier)
    return Batch(load, _size_of(parts), lambda: list(map(framework.view, load.memories(), parts)))


def _start_batch_in(
    memory: _native.Memory, access: Access, framework: Framework, parts: Sequence[Part], after: Batch | None
) -> Batch:
    regions = [part.region() for part in parts]
    offsets = _native.lay_out(regions)
    load = _native.load_to_buffer(access.loader(), regions, memory, offsets, after.load if after else None)
    views = [
        memoryview(memory)[start : start + part.size] for start, part in zip(offsets, parts, strict=True)
    ]
    return Batch(load, _size_of(parts), lambda: list(map(framework.view, views, parts)))


class Wanted(NamedTuple):
    part: Part
    is_borrowed: bool = False  # Whether its tensor is needed only until the next is asked for.


class Group(NamedTuple):
    """Neighbours that share a batch, so that small ones share their reads."""

    parts: list[Part]
    is_borrowed: bool
    room: int  # The most memory that they take, with padding.


def groups_of(wanted: Iterable[Wanted], most_bytes: int) -> Iterator[Group]:
    for is_borrowed, run in itertools.groupby(wanted, lambda each: each.is_borrowed):
        parts: list[Part] = []
        room = 0
        least = most_bytes if is_borrowed else 0  # Borrowed groups take turns in memory of one size.
        for part, _ in run:
            needed = part.size + 64 + min(part.size // 16, part.file.alignment())
            if parts and room + needed > most_bytes:
                yield Group(parts, is_borrowed, max(room, least))
                parts, room = [], 0
            parts.append(part)
            room += needed
        yield Group(parts, is_borrowed, max(room, least))


def largest_group(framework: Framework) -> int:
    return 64 << 20 if framework.is_on_nvidia else 16 << 20


def batches_at_once(framework: Framework) -> int:
    """Loads that run together take turns, so each waits for an earlier one, or the first would end no sooner
    than the last. A sink lends its pinned memory to one load at a time."""
    return 1 if framework.is_on_nvidia else 3


class ReadAhead:
    """Gives parts' tensors in order, as they are stored, while it reads the next ones within a budget."""

    def __init__(
        self, access: Access, framework: Framework, wanted: Iterable[Wanted], budget_bytes: int
    ) -> None:
        self._access, self._framework = access, framework
        self._room = budget_bytes
        self._waiting = deque(groups_of(wanted, min(budget_bytes // 4, largest_group(framework))))
        self._started: deque[tuple[Group, Batch, _native.Memory | None]] = deque()
        # New memory costs more than the read, so borrowed tensors take turns in the same.
        self._spare_memories: list[_native.Memory] = []

    def tensors(self, check: Callable[[Group], None]) -> Generator[Any, None, None]:
        """`check` may refuse a group that is read only when it is asked for, such as one over the budget."""
        try:
            self._start_what_fits()
            while self._started or self._waiting:
                if not self._started:
                    check(self._waiting[0])
                    self._start_next()
                group, batch, memory = self._started[0]
                ready = deque(batch.wait())
                batch.close()
                while len(ready) > 1:
                    yield ready.popleft()
                self._started.popleft()
                self._room += group.room
                self._start_what_fits()
                yield ready.pop()
                if memory is not None:
                    self._spare_memories.append(memory)
        finally:
            while self._started:
                self._started.pop()[1].close()

    def _start_what_fits(self) -> None:
        # What lacks memory is tried again when its turn comes, so that no earlier tensor is lost to it.
        with contextlib.suppress(*self._framework.memory_errors):
            while self._waiting and self._waiting[0].room <= self._room:
                self._start_next()

    def _start_next(self) -> None:
        group, at_once = self._waiting[0], batches_at_once(self._framework)
        after = self._started[-at_once][1] if len(self._started) >= at_once else None
        memory = None
        if group.is_borrowed and not self._access.mapped and not self._framework.is_on_nvidia:
            memory = self._spare_memories.pop() if self._spare_memories else None
            if memory is None or len(memory) < group.room:
                memory = _native.Memory(group.room)
            batch = _start_batch_in(memory, self._access, self._framework, group.parts, after)
        else:
            batch = start_batch(self._access, self._framework, group.parts, after)
        self._started.append((self._waiting.popleft(), batch, memory))
        self._room -= group.room
