"""Tensors that load in the background, as with safetensors' `prefetch`."""

import operator
import os
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, Generic

from ._batches import Batch, Wanted, batches_at_once, groups_of, largest_group, start_batch
from ._errors import SafetensorError, printable
from ._loading import Loading
from ._parts import Part
from ._reader import Reader
from ._slices import Tensor


class PrefetchLoader(Generic[Tensor]):
    """What `safe_open.prefetch` gives. It hands each tensor out once, by `take` or by iterating, and may
    outlive its handle. Safe from any number of threads. Dropping it closes it."""

    __module__ = "weightlift"

    def __init__(self, loading: Loading, parts: list[Part]) -> None:
        self._loading = loading
        self._parts = {part.name: part for part in parts}
        self._lock = threading.RLock()  # For the next four. A signal handler may close it during a wait.
        self._process = os.getpid()
        self._is_closed = False
        self._taken: set[str] = set()
        self._arrived: dict[str, Any] = {}  # As they are stored.
        self._coming: deque[tuple[Batch, list[Part]]] = deque()

        framework = loading.framework
        if not framework.needs_bytes:
            self._arrived = {part.name: framework.empty(part) for part in parts}
            return
        if not framework.is_on_nvidia:
            loading.check_room(parts, as_stored=True)
        at_once = batches_at_once(framework)
        for group in groups_of(map(Wanted, parts), largest_group(framework)):
            after = self._coming[-at_once][0] if len(self._coming) >= at_once else None
            self._coming.append((start_batch(loading.access, framework, group.parts, after), group.parts))

    def names(self) -> list[str]:
        """All that it was started for, in the file's order."""
        return list(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def take(self, name: str) -> Tensor:
        """Waits until that tensor has arrived."""
        if name not in self._parts:
            raise SafetensorError(f"tensor {printable(str(name))} is not in the prefetch plan")
        if not (found := self._take(name)):
            raise SafetensorError(f"{printable(name)}: tensor already delivered: each is handed out once")
        return found[0]

    def __iter__(self) -> Iterator[tuple[str, Tensor]]:
        """`(name, tensor)` for those that haven't been taken."""
        for name in self._parts:
            if found := self._take(name):
                yield name, found.pop()

    def close(self) -> None:
        """Stops loading, and frees what hasn't been taken."""
        self._is_closed = True  # A thread that waits sees this after its next batch.
        if os.getpid() != self._process:  # The lock may be held for good in a forked child.
            return
        with self._lock:
            self._arrived.clear()
            while self._coming:
                self._coming.pop()[0].close()

    def __enter__(self) -> "PrefetchLoader[Tensor]":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take(self, name: str) -> list[Tensor]:
        """Empty if it has been taken."""
        with self._lock:
            while name not in self._arrived and name not in self._taken and not self._is_closed:
                self._receive()
            if self._is_closed:
                raise SafetensorError("prefetch loader closed")
            if name in self._taken:
                return []
            self._taken.add(name)
            stored = self._arrived.pop(name)
        return [self._loading.deliver(stored, self._parts[name])]

    def _receive(self) -> None:
        """Ctrl-C may come at any point, and the next call then starts over."""
        batch, parts = self._coming[0]
        try:
            self._arrived |= {part.name: tensor for part, tensor in zip(parts, batch.wait(), strict=True)}
            self._coming.popleft()
        except (ValueError, IndexError):
            if not self._is_closed:
                raise
        batch.close()


def planned_parts(reader: Reader, plan: Mapping[str, slice | None] | None) -> list[Part]:
    """In the file's order."""
    if plan is None:
        return [reader.part(name) for name in reader.stored]
    if not plan:
        raise SafetensorError("prefetch plan selects no tensors")
    parts = {name: _rows_of(reader.part(name), rows) for name, rows in plan.items()}
    return [parts[name] for name in reader.stored if name in parts]


def _rows_of(part: Part, rows: object) -> Part:
    name = printable(part.name)
    if rows is None:
        return part
    if not isinstance(rows, slice):
        raise SafetensorError(f"prefetch plan values must be None or a slice, got {type(rows)} for {name}")
    if part.sliceable == 0:
        raise SafetensorError(f"cannot slice rows of {name}, which is 0-d or comes as packed bytes")
    count = part.shape[0]
    try:
        chosen = range(count)[rows]
    except (TypeError, ValueError) as error:
        raise SafetensorError(f"invalid prefetch plan slice for {name}: {error}") from error
    if chosen.step != 1:
        raise SafetensorError(f"prefetch plan slices must have step 1, got {chosen.step} for {name}")
    # A plan that passes the tensor's end is a mistake, though Python would clamp it.
    if any(bound is not None and abs(operator.index(bound)) > count for bound in (rows.start, rows.stop)):
        raise SafetensorError(f"prefetch plan {rows} for {name} is out of range for {count} rows")
    return part.narrowed([chosen])
