"""Whether memory is plentiful."""

import weakref
from typing import Any

from .. import _native

_MARGIN_BYTES = 128 << 20

# The storages of the mapped tensors that clients still hold, with their bytes.
_held: "weakref.WeakKeyDictionary[Any, int]" = weakref.WeakKeyDictionary()


def count_as_held(tensor: Any, size: int) -> None:
    """The kernel calls the page cache free. But more of it would push out what this mapped tensor needs."""
    _held[tensor.untyped_storage()] = size


def room() -> int:
    """The bytes that may go to the page cache and to new tensors together, in this machine and cgroup."""
    free = _native.memory_room()
    # To iterate over the weak dictionary itself would fail if another thread added to it.
    held: int = sum(_held.data.copy().values())  # type: ignore[attr-defined]
    return 1 << 62 if free is None else free - held - _MARGIN_BYTES
