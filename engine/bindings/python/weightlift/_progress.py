"""Waits for loads, and tells how they are going."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import TypeAlias

from . import _native

Callback: TypeAlias = Callable[[int, int], object]
Progress: TypeAlias = bool | Callback

# Python looks for signals only between native calls.
_WAIT_MILLISECONDS = 50


class _Bar:
    def __init__(self) -> None:
        self.drawn_at: float | None = None

    def __call__(self, done: int, total: int) -> None:
        now = time.monotonic()
        if done == total or self.drawn_at is None or now - self.drawn_at >= 0.1:
            self.drawn_at = now
            share = done / total if total else 1
            line = f"\r[{'#' * int(30 * share):.<30}] {int(100 * share):3}% of {total / 1e6:,.0f} MB"
            print(line, end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def showing(progress: Progress, total: int) -> Iterator[Callable[[int], object]]:
    """Gives a function to call with the number of bytes done."""
    bar = _Bar()
    callback = progress if callable(progress) else bar if progress else None
    try:
        yield lambda done: callback is not None and callback(done, total)
    finally:
        if bar.drawn_at is not None:
            print(file=sys.stderr)


def wait_for(load: _native.Load, total: int = 0, progress: Progress = False) -> None:
    """If it raises, the load is still in flight: close it, which cancels it."""
    with showing(progress, total) as show:
        while not load.wait(_WAIT_MILLISECONDS):
            show(load.bytes_done())
        show(total)
