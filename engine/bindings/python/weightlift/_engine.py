"""The process's engine."""

import os
import weakref

from . import _native

# By process, since an engine works only in the one that made it.
_engines: "weakref.WeakValueDictionary[int, _native.Engine]" = weakref.WeakValueDictionary()


def shared_engine() -> _native.Engine:
    """A model's hundreds of open shards share one. Its threads and staging memory go with its last user."""
    process = os.getpid()
    return _engines.get(process) or _engines.setdefault(process, _native.Engine())
