"""A load whose tensors, order, devices and dtypes are known before it begins."""

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from .._access import Access, Cache
from .._frameworks import Torch, is_nvidia, name_of
from .._loading import Loading
from .._parts import Part
from .filling import Filling
from .huge_pages import with_huge_pages
from .mapping import Range
from .notices import CACHED_ALREADY, FILLED, describe_reads, say_choice, step_aside
from .opened import REFUSALS, Opened, is_fault_of_the_file
from .room import count_as_held, room
from .stream import Stream

_MOST_BYTES_HELD = 96 << 20
_WINDOW_BYTES = 1 << 30
_CPU = torch.device("cpu")
# A GPU rounds between these just as the CPU does, which is where the clients cast.
_COMMON_FLOATS = "float32", "float16", "bfloat16"


class Wish(NamedTuple):
    """The client would compute `view().to(device, dtype)`."""

    opened: Opened
    part: Part
    view: Callable[[], torch.Tensor]  # Gives `part` in the stock loader's mapping.
    device: torch.device = _CPU
    dtype: torch.dtype | None = None

    def is_as_stored(self) -> bool:
        return self.dtype is None or name_of(self.dtype) == self.part.dtype

    def is_common_cast(self) -> bool:
        return (
            not self.is_as_stored()
            and self.part.dtype in _COMMON_FLOATS
            and name_of(self.dtype) in _COMMON_FLOATS
        )

    def stays_in_mapping(self) -> bool:
        return self.device.type == "cpu" and self.is_as_stored()

    def suits_the_sink(self) -> bool:
        return is_nvidia(self.device) and (self.is_as_stored() or self.is_common_cast())

    def first_stop(self) -> tuple[torch.device, torch.dtype | None]:
        """Where our own reads take it. Whatever remains to be done is done as the client would."""
        if self.suits_the_sink() or self.device.type == "cpu":
            return self.device, self.dtype if self.is_common_cast() else None
        return _CPU, None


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
        self._wishes = dict(enumerate(wishes))
        self._streams: dict[tuple[torch.device, torch.dtype | None], Stream] = {}

        free = room()
        free_for_cache = free - sum(map(_bytes_made_on_host, wishes))
        is_plentiful = cache == "keep" or sum(wish.part.span() for wish in wishes) <= free_for_cache
        may_fill = (
            is_plentiful
            or sum(each.part.span() for each in wishes if each.stays_in_mapping()) <= free_for_cache
        )
        reads: Cache = "keep" if cache == "auto" and is_plentiful else cache

        def way_for(wish: Wish) -> _Way:
            if cache in ("direct", "buffered") or wish.suits_the_sink():
                return _Way.READ
            if not wish.stays_in_mapping():
                return _Way.COPIED if is_plentiful else _Way.READ
            if copies_all:
                return _Way.COPIED if is_plentiful or wish.part.span() <= free // 2 else _Way.UNFILLED
            return _Way.FILLED if may_fill else _Way.UNFILLED

        self._ways = [way_for(wish) for wish in wishes]
        ranges = {}
        for number, (wish, way) in enumerate(zip(wishes, self._ways, strict=True)):
            if way is _Way.READ:
                if (stop := wish.first_stop()) not in self._streams:
                    loading = _LoadingAsStock(Access(reads, False, None), Torch(*stop))
                    self._streams[stop] = Stream(loading, 1 << 62 if keeps_all else _MOST_BYTES_HELD)
                self._streams[stop].expect(number, wish.part)
            elif way is not _Way.UNFILLED and wish.part.size and (mapping := wish.opened.mapping()):
                ranges[number] = Range(mapping, wish.part.offset, wish.part.span())
        # If memory is short, the client sets the pace, or the kernel would drop what it needs next.
        is_paced = copies_all and not is_plentiful
        self._filling = Filling(min(_WINDOW_BYTES, max(free, 0) // 4)) if is_paced else Filling()
        self._stretches = dict(zip(ranges, self._filling.add(list(ranges.values())), strict=True))

        choices = {
            _Way.FILLED: FILLED if ranges else CACHED_ALREADY,
            _Way.COPIED: "copies from a mapping, " + ("filled just ahead" if ranges else "cached already"),
            _Way.UNFILLED: "a mapping, left unfilled since it is larger than the free memory",
            _Way.READ: describe_reads(reads, any(device.type == "cuda" for device, _ in self._streams)),
        }
        if chosen := [choices[way] for way in dict.fromkeys(self._ways)]:
            say_choice(client, sum(wish.part.size for wish in wishes), "; ".join(chosen))

    def take(self, number: int) -> torch.Tensor:
        """Once for each wish, whose file may then close."""
        wish, way = self._wishes.pop(number), self._ways[number]
        tensor = self._read(number, wish) if way is _Way.READ else self._map(number, wish, way)
        return tensor.to(device=wish.device, dtype=wish.dtype)

    def close(self) -> None:
        """Tensors that were taken in a mapping are still filled. Those that weren't taken come as stock."""
        self._filling.drop_unowned()
        for stream in self._streams.values():
            stream.close()

    def _read(self, number: int, wish: Wish) -> torch.Tensor:
        stream, tensor = self._streams[wish.first_stop()], None
        try:
            tensor = stream.take(number)
        except REFUSALS as error:
            if is_fault_of_the_file(error):
                raise
            stream.close()
            step_aside("the rest of a load", str(error))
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
        if wish.device.type != "cpu" or wish.is_as_stored():
            return view
        return with_huge_pages(torch.empty_like(view, dtype=wish.dtype, device=_CPU)).copy_(view)


class _LoadingAsStock(Loading):
    """Its casts go to PyTorch's own memory. Some programs free that by resizing it, which ours refuses."""

    def allocate(self, result: Part) -> Any:
        tensor = self.framework.empty(result)
        return tensor if self.framework.is_on_nvidia else with_huge_pages(tensor)


def _bytes_made_on_host(wish: Wish) -> int:
    if wish.device.type != "cpu" or wish.dtype is None or wish.is_as_stored():
        return 0
    return wish.part.size // wish.part.element_bytes() * int(wish.dtype.itemsize)
