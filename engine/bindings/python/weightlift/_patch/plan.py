"""A load whose tensors, order, devices and dtypes are known before it begins."""

import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from .._access import Access, Cache
from .._frameworks import Torch, name_of
from .._loading import Loading
from .._parts import Part, is_castable
from .filling import Filling
from .mapping import Range
from .notices import CACHED_ALREADY, FILLED, describe_reads, say_choice, step_aside
from .opened import Opened
from .room import count_as_held, room
from .stream import Stream

_MOST_BYTES_HELD = 96 << 20
_WINDOW_BYTES = 1 << 30
_CPU = torch.device("cpu")


class Wish(NamedTuple):
    """The client would compute `view().to(device, dtype)`."""

    opened: Opened
    part: Part
    view: Callable[[], torch.Tensor]  # Gives `part` in the stock loader's mapping.
    device: torch.device = _CPU
    dtype: torch.dtype | None = None

    def cast(self) -> torch.dtype | None:
        """The dtype, if it is a change that our own loads can make."""
        name = name_of(self.dtype)
        return (
            self.dtype
            if name != self.part.dtype and is_castable(name) and is_castable(self.part.dtype)
            else None
        )

    def stays_in_mapping(self) -> bool:
        return self.device.type == "cpu" and (self.dtype is None or name_of(self.dtype) == self.part.dtype)


class _Way(enum.Enum):
    FILLED = enum.auto()  # It stays in the mapping, which is filled behind the client's back.
    COPIED = enum.auto()  # It is copied from the mapping, once that has been filled.
    UNFILLED = enum.auto()  # As with the stock loader.
    READ = enum.auto()  # Into memory of its own, with no mapping.


class Plan:
    """Chooses a way for each wish, and reads ahead in their order. Safe from any number of threads."""

    def __init__(
        self,
        client: str,
        wishes: Sequence[Wish],
        cache: Cache,
        *,
        copies_all: bool = False,
        keeps_all: bool = False,
    ) -> None:
        """`copies_all`: the client copies each tensor when it gets it, even one that it asks for as stored.
        `keeps_all`: it would itself hold tensors before their turn, so that we may too."""
        self._wishes: dict[int, Wish] = dict(enumerate(wishes))
        self._streams: dict[tuple[torch.device, torch.dtype | None], Stream] = {}
        self._casts = Loading(Access("auto", False, None), Torch("cpu"))

        free = room()
        stored_bytes = sum(wish.part.span() for wish in wishes)
        host_bytes = sum(map(_bytes_made_on_host, wishes))
        is_plentiful = cache == "keep" or stored_bytes + host_bytes <= free
        may_fill = (
            is_plentiful or sum(w.part.span() for w in wishes if w.stays_in_mapping()) + host_bytes <= free
        )
        self._ways = [_way_for(wish, cache, is_plentiful, may_fill, copies_all, free) for wish in wishes]
        reads: Cache = "keep" if cache == "auto" and is_plentiful else cache

        # If memory is short, the client sets the pace, or the kernel would drop what it needs next.
        is_paced = copies_all and not is_plentiful
        self._filling = Filling(min(_WINDOW_BYTES, max(free, 0) // 4)) if is_paced else Filling()
        ranges = {}
        for number, (wish, way) in enumerate(zip(wishes, self._ways, strict=True)):
            if way is _Way.READ:
                key = wish.device, wish.cast()
                if key not in self._streams:
                    loading = Loading(Access(reads, False, None), Torch(*key))
                    self._streams[key] = Stream(loading, 1 << 62 if keeps_all else _MOST_BYTES_HELD)
                self._streams[key].expect(number, wish.part)
            elif way is not _Way.UNFILLED and wish.part.size and (mapping := wish.opened.mapping()):
                ranges[number] = Range(mapping, wish.part.offset, wish.part.span())
        self._stretches = dict(zip(ranges, self._filling.add(list(ranges.values())), strict=True))

        choices = {
            _Way.FILLED: FILLED if ranges else CACHED_ALREADY,
            _Way.COPIED: "copies from a mapping, " + ("filled just ahead" if ranges else "cached already"),
            _Way.UNFILLED: "a mapping, left unfilled since it is larger than the free memory",
            _Way.READ: describe_reads(reads, any(_is_nvidia(device) for device, _ in self._streams)),
        }
        if chosen := [choices[way] for way in dict.fromkeys(self._ways)]:
            say_choice(client, sum(wish.part.size for wish in wishes), "; ".join(chosen))

    def take(self, number: int) -> torch.Tensor:
        """Once for each wish, whose file may then close."""
        wish, way = self._wishes.pop(number), self._ways[number]
        try:
            tensor = self._read(number, wish) if way is _Way.READ else self._map(number, wish, way)
        except MemoryError:  # We refuse sooner than the kernel does.
            step_aside(f"some of '{wish.opened.path}'", "memory is short")
            tensor = wish.view()
        return tensor.to(device=wish.device, dtype=wish.dtype)

    def close(self) -> None:
        """Tensors that were taken in a mapping are still filled. Those that weren't taken come as stock."""
        self._filling.drop_unowned()
        for stream in self._streams.values():
            stream.close()

    def _read(self, number: int, wish: Wish) -> torch.Tensor:
        tensor: torch.Tensor | None = self._streams[wish.device, wish.cast()].take(number)
        return wish.view() if tensor is None else tensor

    def _map(self, number: int, wish: Wish, way: _Way) -> torch.Tensor:
        stretch = self._stretches.pop(number, None)
        view: torch.Tensor | None = (
            mapping.view(wish.part) if stretch and (mapping := wish.opened.mapping()) else None
        )
        if stretch and view is not None and way is _Way.FILLED:
            stretch.keep_for(view)
            count_as_held(view, wish.part.size)
        if stretch and (view is None or way is _Way.COPIED or stretch.is_on_fuse):
            self._filling.wait_for(stretch)
        if view is None:
            view = wish.view()
        if wish.device.type != "cpu" or (dtype := wish.cast()) is None:
            return view
        # Most of a stock cast's time goes to faulting in small pages, and our memory has huge ones.
        result = wish.part._replace(dtype=name_of(dtype), size=view.numel() * dtype.itemsize)
        target: torch.Tensor = self._casts.allocate(result)
        return target.copy_(view)


def _is_nvidia(device: torch.device) -> bool:
    return device.type == "cuda" and torch.version.hip is None


def _bytes_made_on_host(wish: Wish) -> int:
    if wish.device.type != "cpu" or wish.dtype is None or wish.stays_in_mapping():
        return 0
    return wish.part.size // wish.part.element_bytes() * int(wish.dtype.itemsize)


def _way_for(
    wish: Wish, cache: Cache, is_plentiful: bool, may_fill: bool, copies_all: bool, free: int
) -> _Way:
    if cache in ("direct", "buffered") or _is_nvidia(wish.device):
        return _Way.READ
    if not wish.stays_in_mapping():
        return _Way.COPIED if is_plentiful else _Way.READ
    if copies_all:
        return _Way.COPIED if is_plentiful or wish.part.span() <= free // 2 else _Way.UNFILLED
    return _Way.FILLED if may_fill else _Way.UNFILLED
