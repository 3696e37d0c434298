"""The two ways to serve one `safe_open` handle, whose caller's plans are unknown."""

import bisect
import functools
import logging
import re
import threading
from collections.abc import Callable
from typing import Any, TypeAlias

from .._access import Access, Cache
from .._frameworks import Framework
from .._loading import Loading
from .._parts import Part
from .._reader import Reader
from .filling import Filling, Stretch
from .head_start import first_ranges
from .mapping import Range
from .notices import CACHED_ALREADY, FILLED, describe_reads, say_choice, step_aside
from .opened import REFUSALS, Opened, is_fault_of_the_file
from .room import count_as_held, room

Stock: TypeAlias = Callable[[], Any]  # The same call, of the stock loader.

_MOST_BYTES_AHEAD = 256 << 20
# A larger tensor may be a table, of which only a few rows will be used.
_MOST_BYTES_TO_WAIT_FOR = 1 << 30
_FEWEST_BYTES_TO_FILL = 1 << 20


class InMapping:
    """Gives tensors in a mapping at once, as the stock loader does, and fills it behind the caller's back."""

    def __init__(self, opened: Opened, cache: Cache) -> None:
        self._opened, self._cache = opened, cache
        self._filling = Filling()
        self._lock = threading.RLock()  # For the next three.
        self._guessed: dict[str, Stretch] = {}
        self._run = range(0)  # The offsets from the caller's last jump to the end of what was guessed.
        self._bytes_in_run = 0

        self._mapping = opened.mapping()
        if self._mapping and cache == "auto" and opened.size > room():
            self._mapping = None
            step_aside(f"'{opened.path}'", "it is larger than the free memory", logging.INFO)
        elif opened.file():
            choice = FILLED if self._mapping else CACHED_ALREADY
            say_choice(f"'{opened.path}'", opened.size, choice)
        if not self._mapping:
            opened.let_go()
        reader = self._mapping and opened.reader()
        self._stored = list(reader.stored.values()) if reader else []
        self._offsets = [stored.offset for stored in self._stored]

    def take_all(self, stock: Stock) -> Any:
        if not self._mapping or not self._stored:
            return stock()
        stretches = self._filling.add([Range(self._mapping, each.offset, each.size) for each in self._stored])
        tensors = {}
        for name, stretch in zip((each.name for each in self._stored), stretches, strict=True):
            get_tensor = functools.partial(self._opened.stock.get_tensor, name)
            tensors[name] = self._tensor_of(self._opened.part(name), stretch, get_tensor)
        for stretch in self._filling.add(self._start_of_next_shard()):
            stretch.keep_for(tensors[self._stored[-1].name])
        return tensors

    def take(self, name: str, index: Any, stock: Stock) -> Any:
        whole = self._opened.part(name) if self._mapping else None
        part = whole.cut_by(index) if whole and _is_within(index, whole.shape) else None
        if not self._mapping or whole is None or part is None:
            return stock()
        with self._lock:
            is_whole = part.size == whole.size
            stretch = self._guessed.pop(name, None) if is_whole else None
            if stretch is None and part.size >= max(_FEWEST_BYTES_TO_FILL, part.span() // 16):
                [stretch] = self._filling.add([Range(self._mapping, part.offset, part.span())])
            if is_whole:
                self._guess_after(part)
        return self._tensor_of(part, stretch, stock) if stretch else stock()

    def _tensor_of(self, part: Part | None, stretch: Stretch, stock: Stock) -> Any:
        tensor = self._mapping.view(part) if self._mapping and part else None
        if part is None or tensor is None:
            self._filling.wait_for(stretch)  # The stock loader is about to copy it.
            return stock()
        stretch.keep_for(tensor)
        count_as_held(tensor, part.size)
        if stretch.is_on_fuse and part.size <= _MOST_BYTES_TO_WAIT_FOR:
            self._filling.wait_for(stretch)
        return tensor

    def close(self) -> None:
        self._filling.drop_unowned()

    def _guess_after(self, part: Part) -> None:
        """A caller who goes on in the file's order gets twice as much ahead as it has taken in a row."""
        end = part.offset + part.size
        if not self._run.start <= part.offset <= self._run.stop:
            self._run, self._bytes_in_run = range(part.offset, end), part.size
            return
        self._bytes_in_run += part.size
        ahead = min(2 * self._bytes_in_run, _MOST_BYTES_AHEAD)
        if self._mapping is None or self._run.stop >= end + ahead // 2:
            return
        first, last = (
            bisect.bisect_left(self._offsets, at) for at in (max(self._run.stop, end), end + ahead)
        )
        guesses = [each for each in self._stored[first:last] if each.size <= _MOST_BYTES_AHEAD]
        stretches = self._filling.add([Range(self._mapping, each.offset, each.size) for each in guesses])
        self._guessed.update(zip((each.name for each in guesses), stretches, strict=True))
        reached = self._offsets[last] if last < len(self._offsets) else self._opened.size
        self._run = range(self._run.start, reached)

    def _start_of_next_shard(self) -> list[Range]:
        name = re.fullmatch(r"(.*-)(\d+)(-of-\d+[^/]*)", self._opened.path)
        following = [f"{name[1]}{int(name[2]) + 1:0{len(name[2])}}{name[3]}"] if name else []
        return first_ranges(following, _MOST_BYTES_AHEAD, self._cache)


class InOwnMemory:
    """Reads tensors that the stock loader would have copied, or that the user wants out of a mapping."""

    def __init__(self, opened: Opened, cache: Cache, framework: Framework) -> None:
        self._opened = opened
        if cache == "auto" and opened.size * (2 if framework.ends_on_host else 1) <= room():
            cache = "keep"
        self._reader = opened.reader(Loading(Access(cache, False, None), framework))
        if self._reader:
            say_choice(f"'{opened.path}'", opened.size, describe_reads(cache, framework.is_on_nvidia))

    def take_all(self, stock: Stock) -> Any:
        return self._read(lambda reader: reader.load_all(False), stock)

    def take(self, name: str, index: Any, stock: Stock) -> Any:
        whole = self._opened.part(name)
        part = whole.cut_by(index) if whole and _is_within(index, whole.shape) else None
        return self._read(lambda reader: reader.take(part), stock) if part else stock()

    def close(self) -> None:
        pass

    def _read(self, read: Callable[[Reader], Any], stock: Stock) -> Any:
        if reader := self._reader:
            try:
                return read(reader)
            except REFUSALS as error:
                if is_fault_of_the_file(error):
                    raise
                self._reader = None
                step_aside(f"'{self._opened.path}'", str(error))
        return stock()


def _is_within(index: Any, shape: list[int]) -> bool:
    """What the stock loader makes of any other index varies with its version and its framework."""
    if index is Ellipsis:
        return True
    for term, count in zip(index if type(index) is tuple else (index,), shape, strict=False):
        if type(term) is not slice:
            return False
        start, stop = 0 if term.start is None else term.start, count if term.stop is None else term.stop
        if type(start) is not int or type(stop) is not int or not 0 <= start < stop <= count:
            return False
    return True
