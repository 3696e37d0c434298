"""Shares a load among ranks on several machines, which have no page cache in common."""

import itertools
import socket
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
import torch.distributed as dist

from .._access import Access
from .._exchange import PIECE_BYTES, load_together
from .._frameworks import Torch
from .._loading import Loading
from .._parts import Part
from .notices import say_choice
from .plan import Wish
from .room import room

# A rank holds this much at a time, and one tensor more.
_BATCH_BYTES = 128 << 20


def this_machine() -> str:
    """Containers have names of their own, but share their kernel's page cache."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    return boot.read_text() if boot.exists() else socket.gethostname()


def worth_gathering(wishes: Sequence[Wish], group: dist.ProcessGroup) -> list[int]:
    """Every rank calls it, and gets the numbers of the same tensors in its own list: those that all want.
    There are none if the ranks share a machine, or if each has the files cached."""
    machines = [""] * dist.get_world_size(group)
    dist.all_gather_object(machines, this_machine(), group)
    if len(set(machines)) == 1:
        return []
    keys = [(wish.part.name, wish.part.dtype, *wish.part.shape) for wish in wishes]
    is_cached = not any(opened.mapping() for opened in {wish.opened for wish in wishes})
    answers: list[tuple[bool, list[tuple[object, ...]]]] = [(False, [])] * len(machines)
    dist.all_gather_object(answers, (is_cached, keys), group)
    common = set(keys).intersection(*(their_keys for _, their_keys in answers))
    orders = [[key for key in their_keys if key in common] for _, their_keys in answers]
    is_alike = all(order == orders[0] for order in orders) and len({key[0] for key in common}) == len(
        orders[0]
    )
    if not is_alike or all(has_cached for has_cached, _ in answers):
        return []
    return [number for number, key in enumerate(keys) if key in common]


def gather(
    client: str,
    parts: Sequence[Part],
    group: dist.ProcessGroup,
    device: torch.device,
    may_go_on: Callable[[], bool],
) -> Iterator[torch.Tensor]:
    """Every rank goes through it, and reads only its share of each batch. It ends early, on every rank, once
    `may_go_on` is false on any."""
    size = sum(part.size for part in parts)
    say_choice(client, size, "a share for each rank, gathered across machines")
    # Each rank has the same share in every run, so that the next finds it cached.
    loading = Loading(Access("keep" if size <= room() else "auto", False, None), Torch(device))
    starts = itertools.accumulate((part.size for part in parts), initial=0)
    for _, pairs in itertools.groupby(zip(starts, parts, strict=False), lambda pair: pair[0] // _BATCH_BYTES):
        verdict = torch.tensor(int(may_go_on()), device=device)
        dist.all_reduce(verdict, dist.ReduceOp.MIN, group)
        if not verdict:
            return
        batch = [part for _, part in pairs]
        tensors = load_together(group, device, PIECE_BYTES, lambda batch=batch: (loading, batch))  # type: ignore[misc]
        for part in batch:
            yield tensors.pop(part.name)
