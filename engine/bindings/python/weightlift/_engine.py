"""The process's engine."""

import os
import weakref

from . import _native

# By process, since an engine works only in the one that made it.
_engines: "weakref.WeakValueDictionary[int, _native.Engine]" = weakref.WeakValueDictionary()
_kept: list[_native.Engine] = []
# Python warns of a fork while other threads run, so those that nobody is using end before one.
os.register_at_fork(before=_native.stop_helpers)
os.register_at_fork(before=_kept.clear)


def shared_engine() -> _native.Engine:
    """It is kept, with what it has learned of each device. Idle, it has one thread and no staging memory."""
    process = os.getpid()
    engine = _engines.get(process) or _engines.setdefault(process, _native.Engine(0))
    _kept[:] = [engine]
    return engine
