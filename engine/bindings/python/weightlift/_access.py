"""How one call or one handle reads, whatever it makes of the bytes."""

import os
from typing import Literal, TypeAlias

from . import _native
from ._engine import shared_engine
from ._report import Report

Cache: TypeAlias = Literal["auto", "direct", "buffered", "keep"]
_CACHES = dict(_native.Cache.__members__)


def check_cache(cache: Cache) -> None:
    if cache not in _CACHES:
        raise ValueError(f"cache is {cache!r}: use 'auto', 'direct', 'buffered' or 'keep'")


class Access:
    """Safe from any number of threads, and in a forked child."""

    def __init__(self, cache: Cache, mapped: bool, report: Report | None, *, staging_bytes: int = 0) -> None:
        """With `staging_bytes` it gets its own engine: the shared one takes more on slow storage."""
        check_cache(cache)
        if mapped and cache == "direct":
            raise ValueError("a mapping is the page cache itself: leave out mapped=True, or cache='direct'")
        if report is not None and not isinstance(report, Report):
            raise TypeError(f"report is a {type(report).__name__}: give a weightlift.Report()")
        self.mapped = bool(mapped)
        self._settings = _CACHES[cache], self.mapped, None if report is None else report._tally
        self._staging_bytes = staging_bytes
        self._made: tuple[int, _native.Loader] | None = None

    def loader(self) -> _native.Loader:
        """This process's."""
        made = self._made
        if made is None or made[0] != os.getpid():
            engine = _native.Engine(self._staging_bytes) if self._staging_bytes else shared_engine()
            made = self._made = os.getpid(), _native.Loader(engine, *self._settings)
        return made[1]

    def mapping_loader(self) -> _native.Loader | None:
        """One that maps, unless this one does or the cache policy forbids it."""
        cache, mapped, tally = self._settings
        return (
            None
            if mapped or cache == _native.Cache.direct
            else _native.Loader(shared_engine(), cache, True, tally)
        )
