"""Reads the start of files that a client is about to open, while it is busy with something else."""

import contextvars
import os
import sys
from collections.abc import Iterable
from typing import Any

from .. import _native
from .._access import Cache
from .filling import Filling
from .mapping import Mapping, Range
from .opened import REFUSALS
from .room import room

_PIECE_BYTES = 16 << 20
# If the client fails before it has a plan, nothing stops the reading but this.
_MOST_BYTES = 1 << 30

_filling: contextvars.ContextVar[Filling | None] = contextvars.ContextVar("head start", default=None)


def begin_head_start(paths: Iterable[Any], cache: Cache, most_bytes: int = _MOST_BYTES) -> None:
    end_head_start()
    if ranges := first_ranges(paths, most_bytes, cache):
        _filling.set(filling := Filling())
        filling.add(ranges)


def end_head_start() -> None:
    """The calling thread's. A batch that is being read is cancelled unless it arrives soon."""
    if filling := _filling.get():
        filling.drop_unowned()
        _filling.set(None)


def first_ranges(paths: Iterable[Any], most_bytes: int, cache: Cache) -> list[Range]:
    """The first `most_bytes` of those files, or nothing where a guess could do harm."""
    distributed: Any = sys.modules.get("torch.distributed")
    # A rank may want only its slices.
    if (
        distributed
        and distributed.is_available()
        and distributed.is_initialized()
        and distributed.get_world_size() > 1
    ):
        return []
    if cache not in ("auto", "keep"):
        return []
    ranges: list[Range] = []
    try:
        sizes = {path: os.stat(path).st_size for path in paths}
        for path in sizes:
            # Such a mount may empty the file's cache when the client opens it.
            if _native.is_on_fuse(os.fsencode(path)):
                return []
            file = _native.File.open_among_many(os.fsencode(path))
            size = min(file.size(), most_bytes)
            if not file.seems_cached():
                mapping = Mapping(file)
                ranges += [
                    Range(mapping, at, min(_PIECE_BYTES, size - at)) for at in range(0, size, _PIECE_BYTES)
                ]
            if (most_bytes := most_bytes - size) == 0:
                break
    except REFUSALS:  # The client will meet it too, and say so in its own words.
        return []
    # A cast may take twice the files' size beside them. If that doesn't fit, it will pass the cache by.
    return ranges if ranges and 3 * sum(sizes.values()) <= room() else []
