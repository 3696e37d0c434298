"""Reads a planned load's tensors into memory of their own, ahead of a client that may skip about."""

import threading
from collections import OrderedDict
from collections.abc import Generator
from typing import Any

from .._loading import DEFAULT_BUDGET_BYTES, Loading
from .._parts import Part


class Stream:
    """For one device and one dtype. Safe from any number of threads."""

    def __init__(self, loading: Loading, most_bytes_held: int) -> None:
        """Tensors that it passes on its way to a later one take `most_bytes_held` at most."""
        self._loading, self._room = loading, most_bytes_held
        self._lock = threading.RLock()  # For the next four, and the room.
        self._parts: dict[int, Part] = {}
        self._coming: OrderedDict[int, bool] = OrderedDict()  # Whether each is still wanted.
        self._passed: dict[int, Any] = {}
        self._tensors: Generator[Any, None, None] | None = None  # Gives those that are coming.

    def expect(self, number: int, part: Part) -> None:
        """Before the first `take`."""
        self._parts[number], self._coming[number] = part, True

    def take(self, number: int) -> Any:
        """Once for each that it expects. It gives None after `close`."""
        with self._lock:
            if number not in self._parts:
                return None
            part = self._parts[number]
            if number in self._passed:
                self._room += self._size_of(number)
                tensor = self._passed.pop(number)
            elif self._can_reach(number):
                tensor = self._read_up_to(number)
            else:
                self._coming[number] = False
                tensor = self._loading.load([part])[0]
            del self._parts[number]
            return tensor

    def close(self) -> None:
        with self._lock:
            self._stop()
            self._parts.clear()
            self._passed.clear()

    def _size_of(self, number: int) -> int:
        return self._loading.framework.result_for(self._parts[number]).size

    def _can_reach(self, number: int) -> bool:
        size = 0
        for earlier, is_wanted in self._coming.items():
            if earlier == number or size > self._room:
                break
            size += self._size_of(earlier) if is_wanted else 0
        return size <= self._room and number in self._coming

    def _read_up_to(self, number: int) -> Any:
        while True:
            if self._tensors is None or not next(iter(self._coming.values())):
                # It starts anew, so as not to read again what was taken out of turn.
                self._stop()
                self._coming = OrderedDict(each for each in self._coming.items() if each[1])
                parts = [self._parts[each] for each in self._coming]
                self._tensors = self._loading.stream(parts, DEFAULT_BUDGET_BYTES, False)
            first, _ = self._coming.popitem(last=False)
            try:
                tensor = next(self._tensors)
            except BaseException:
                self._stop()
                raise
            if first == number:
                return tensor
            self._passed[first] = tensor
            self._room -= self._size_of(first)

    def _stop(self) -> None:
        if self._tensors is not None:
            self._tensors.close()
        self._tensors = None
