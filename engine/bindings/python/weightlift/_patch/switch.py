"""Turns the patch on and off."""

import contextlib
import importlib
import os
import sys
import threading
from types import ModuleType

from .._access import Cache, check_cache
from .imports import ImportWatcher, Undo
from .internals import UnknownInternals
from .notices import step_aside

# The module to change in each client, whose file in clients/ has the package's name. The others build on what
# the first does.
_CLIENT_MODULES = (
    "safetensors",
    "transformers.modeling_utils",
    "diffusers.models.modeling_utils",
    "accelerate.utils.offload",
)


class _Call(contextlib.AbstractContextManager[None]):
    """One call of `patch`. Leaving its block takes back that call alone."""

    def __init__(self, cache: Cache) -> None:
        self.cache: Cache = cache

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        with _lock:
            _calls[:] = [call for call in _calls if call is not self]
            if not _calls:
                unpatch()


_lock = threading.RLock()  # For the next two.
_calls: list[_Call] = []
_undos: dict[str, list[Undo]] = {}  # For each module that has been seen.
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def patch(*, cache: Cache = "auto") -> contextlib.AbstractContextManager[None]:
    """Makes transformers, diffusers, accelerate and other users of `safetensors` load through weightlift, in
    every thread, whether they are imported before or after. What it can't serve is left to the stock loader.

    It holds from the call until `unpatch()`, or in a `with` statement until the end of the block. Calling it
    again only changes `cache`. "auto" chooses for each load, and logs the choice at INFO. "keep" always fills
    the page cache. "direct" and "buffered" read in that way into memory of the tensors' own.
    """
    check_cache(cache)
    call = _Call(cache)
    with _lock:
        _calls.append(call)
        if _watcher not in sys.meta_path:
            sys.meta_path.insert(0, _watcher)
    for name in _CLIENT_MODULES:
        if sys.modules.get(name) is not None:
            # That waits if another thread is still running the module.
            _install(name, importlib.import_module(name))
    return call


def unpatch() -> None:
    """Takes back every call of `patch`. Tensors and open files stay valid."""
    with _lock:
        _calls.clear()
        if _watcher in sys.meta_path:
            sys.meta_path.remove(_watcher)
        while _undos:
            for undo in reversed(_undos.popitem()[1]):
                undo()


def cache_in_force() -> Cache | None:
    """None if the patch is off. A replacement that someone has kept must then call what it replaced."""
    return next((call.cache for call in _calls[-1:]), None)


def _install(name: str, module: ModuleType) -> None:
    package = name.partition(".")[0]
    with _lock:
        if not _calls or name in _undos:
            return
        _undos[name] = []
        try:
            _undos[name] = importlib.import_module(f"{__package__}.clients.{package}").install(module)
        except (UnknownInternals, ImportError) as error:
            step_aside(
                f"{package} {getattr(sys.modules.get(package), '__version__', '')}".strip(), str(error)
            )


_watcher = ImportWatcher(_CLIENT_MODULES, _install)
