"""Holds Ctrl-C back until a moment when it is safe."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType


@contextlib.contextmanager
def deferring_ctrl_c() -> Iterator[Callable[[], None]]:
    """Gives a function that heeds it. Raised just anywhere, it would leave the other ranks waiting."""
    handler = signal.getsignal(signal.SIGINT)
    pending: list[FrameType | None] = []

    def heed() -> None:
        if pending and callable(handler):
            handler(signal.SIGINT, pending.pop())

    defers = callable(handler) and threading.current_thread() is threading.main_thread()
    if defers:
        signal.signal(signal.SIGINT, lambda _, frame: pending.append(frame))
    try:
        yield heed
    finally:
        if defers:
            signal.signal(signal.SIGINT, handler)
    heed()
