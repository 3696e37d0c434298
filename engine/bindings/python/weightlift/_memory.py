"""Refuses a load that would get the process killed."""

from collections.abc import Sequence

from . import _native
from ._parts import Part, is_castable

# Asking takes about as long as loading a megabyte.
FEWEST_BYTES_TO_CHECK = 32 << 20


def has_room(size: int) -> bool:
    return size < FEWEST_BYTES_TO_CHECK or _native.shortage_for(size) is None


def check_room(
    results: Sequence[Part], *, could_map: bool = True, could_stream: bool = True, extra_bytes: int = 0
) -> None:
    """`results` are the tensors that are about to be made in host memory, with the help of `extra_bytes`."""
    size = sum(result.size for result in results)
    if size < FEWEST_BYTES_TO_CHECK or (shortage := _native.shortage_for(size + extra_bytes)) is None:
        return
    halved = sum(
        result.size // max(result.element_bytes() // 2, 1) if is_castable(result.dtype) else result.size
        for result in results
    )
    ways = {
        "mapped=True with no dtype, which leaves tensors in pages that the kernel may drop": could_map
        and has_room(sum(result.size for result in results if not result.can_be_mapped())),
        "dtype='bfloat16'": has_room(halved),
        "iter_tensors, with a budget that fits, dropping each tensor when it has been used": could_stream
        and has_room(max(result.size for result in results)),
        "get_slice, for fewer rows at a time": could_stream,
        "a higher limit" if "cgroup" in shortage[0] else "more free memory": True,
    }
    owner, room = shortage
    raise MemoryError(
        f"there isn't the memory to load {size / 1e6:,.0f} MB, since {owner} has {room / 1e6:,.0f} MB left. "
        f"These would fit: {'; '.join(way for way, fits in ways.items() if fits)}."
    )
