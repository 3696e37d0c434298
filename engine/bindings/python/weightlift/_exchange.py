"""Gives every rank of a group the same tensors, of which each reads only its share."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
import torch.distributed as dist

from . import _native
from ._bytes import read_small_ranges
from ._ctrl_c import deferring_ctrl_c
from ._loading import Loading
from ._parts import Part
from ._progress import wait_for

PIECE_BYTES = 64 << 20
# Follows each rank's share of a piece. Its first byte says whether that rank has failed, so the failure
# travels with the collective that the others are already waiting in.
_STATUS_BYTES = 64
_SAMPLES, _SAMPLE_BYTES = 64, 1024
# Shares are cut at multiples of this, so that no element lies in two.
_ALIGNMENT = 8


def load_together(
    group: dist.ProcessGroup | None,
    device: str | int | torch.device,
    piece_bytes: int,
    prepare: Callable[[], tuple[Loading, list[Part]]],
) -> dict[str, torch.Tensor]:
    """Every rank of `group` calls it. `prepare` gives a loading for `device`, and the same parts on each
    rank. If that or anything else fails on one rank, all raise."""
    failure, plan, needs_bytes = None, None, True
    with deferring_ctrl_c() as heed_ctrl_c, contextlib.ExitStack() as current_gpu:
        try:
            device = torch.device(device)
            if device.type == "cuda":
                # NCCL gathers objects on the current GPU, which is the first on every rank unless it was set.
                current_gpu.enter_context(torch.cuda.device(device))
            if piece_bytes <= 0:
                raise ValueError(f"piece_bytes is {piece_bytes}: use more than 0")
            loading, parts = prepare()
            needs_bytes = loading.framework.needs_bytes
            exchange = (
                None if loading.access.mapped else _Exchange(loading, parts, device, group, piece_bytes)
            )
            plan = _fingerprint(parts, exchange.share_bytes if exchange else None)
        except BaseException as error:
            failure = error
        # A rank on the "meta" device still reads its share for those that aren't.
        if _agree(group, failure, plan, needs_bytes) and exchange:
            failure, tensors = exchange.run(heed_ctrl_c), exchange.tensors
        else:
            try:
                loaded = loading.load(parts, lambda *_: heed_ctrl_c())
                tensors = dict(zip((part.name for part in parts), loaded, strict=True))
            except BaseException as error:
                failure = error
        _agree(group, failure, plan, needs_bytes)
    return tensors


def _agree(
    group: dist.ProcessGroup | None, failure: BaseException | None, plan: str | None, needs_bytes: bool
) -> bool:
    """Raises on every rank, or on none. Gives whether any rank needs the bytes."""
    answers: list[tuple[str | None, str | None, bool]] = [(None, None, False)] * dist.get_world_size(group)
    dist.all_gather_object(answers, (None if failure is None else repr(failure), plan, needs_bytes), group)
    if failure is not None:
        raise failure
    for rank, (their_failure, _, _) in enumerate(answers):
        if their_failure is not None:
            raise RuntimeError(f"rank {rank} failed to load the checkpoint: {their_failure}")
    if any(their_plan != plan for _, their_plan, _ in answers):
        raise RuntimeError(
            "the ranks differ in their tensors, in piece_bytes or in mapped: give all the same"
        )
    return any(they_need for _, _, they_need in answers)


def _fingerprint(stored: list[Part], share_bytes: int | None) -> str:
    """Ranks with different weights would all get a mixture, so it takes in samples of the bytes too."""
    sampled = stored[:: len(stored) // _SAMPLES + 1]
    ranges = [(each.file, each.offset, min(each.size, _SAMPLE_BYTES)) for each in sampled]
    samples = read_small_ranges(ranges, _SAMPLE_BYTES)
    described = ascii(([(each.name, each.dtype, each.shape) for each in stored], share_bytes))
    return hashlib.sha256(samples + described.encode()).hexdigest()


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


class _Range(NamedTuple):
    """`size` bytes from `start` in a tensor, which lie at `place` in a share."""

    tensor: Part
    start: int
    size: int
    place: int


def _cut(tensors: list[Part], share_bytes: int) -> Iterator[list[_Range]]:
    """Cuts the tensors' bytes, end to end, into shares."""
    share: list[_Range] = []
    filled = 0
    for tensor in tensors:
        start = 0
        while start < tensor.size:
            size = min(tensor.size - start, share_bytes - filled)
            share.append(_Range(tensor, start, size, filled))
            start, filled = start + size, filled + _aligned(size)
            if filled == share_bytes:
                yield share
                share, filled = [], 0
    if share:
        yield share


def _transport(group: dist.ProcessGroup | None, device: torch.device) -> torch.device:
    """Where collectives run: the tensors' device if the group has a backend made for it, or the CPU."""
    backends = dict(pair.split(":") for pair in dist.get_backend_config(group).split(","))
    if backends.get(device.type, "gloo") != "gloo":
        return device
    return torch.device("cpu" if "cpu" in backends else next(iter(backends)))


class _Exchange:
    """One rank's side. It allocates everything first, so that little can fail between collectives."""

    def __init__(
        self,
        loading: Loading,
        stored: list[Part],
        device: torch.device,
        group: dist.ProcessGroup | None,
        piece_bytes: int,
    ) -> None:
        self.loading = loading
        self.group, self.rank, ranks = group, dist.get_rank(group), dist.get_world_size(group)
        if loading.framework.ends_on_host:
            loading.check_room(stored)
        allocate = loading.allocate if loading.framework.keeps_memory else loading.framework.empty
        self.tensors = {part.name: allocate(loading.framework.result_for(part)) for part in stored}

        # Pieces are made equal, so that the last one too is shared by all.
        total = max(sum(_aligned(tensor.size) for tensor in stored), 1)
        self.share_bytes = _aligned(-(-total // (ranks * -(-total // piece_bytes))))
        shares = list(_cut(stored, self.share_bytes))
        shares += [[]] * (-len(shares) % ranks)
        self.pieces = [shares[first : first + ranks] for first in range(0, len(shares), ranks)]

        size = self.share_bytes + _STATUS_BYTES
        # One is read into while the other is sent.
        self.memories = [_native.Memory(size), _native.Memory(size)]
        transport = _transport(group, device)
        self.gathered = torch.empty((ranks, size), dtype=torch.uint8, device=transport)
        self.sent = None if transport.type == "cpu" else torch.empty_like(self.gathered[0])

    def run(self, heed_ctrl_c: Callable[[], None]) -> BaseException | None:
        """Gives this rank's failure, if any. All ranks stop at the first piece that tells of one."""
        failure: BaseException | None = None
        with contextlib.ExitStack() as loads:
            ahead = None
            for number in range(len(self.pieces)):
                try:
                    if failure is None:
                        heed_ctrl_c()
                        current = ahead or self._start(number, loads)
                        ahead = self._start(number + 1, loads) if number + 1 < len(self.pieces) else None
                        wait_for(current)
                except BaseException as error:
                    failure = error
                if not self._gather(number, failure is not None):
                    break
                try:
                    self._scatter(number)
                except BaseException as error:
                    failure = error
        return failure

    def _start(self, number: int, loads: contextlib.ExitStack) -> _native.Load:
        share = self.pieces[number][self.rank]
        regions = [(tensor.file, tensor.offset + start, size, (), 1) for tensor, start, size, _ in share]
        places = [each.place for each in share]
        load = _native.load_to_buffer(
            self.loading.access.loader(), regions, self.memories[number % 2], places, None
        )
        return loads.enter_context(contextlib.closing(load))

    def _gather(self, number: int, has_failed: bool) -> bool:
        own = torch.frombuffer(self.memories[number % 2], dtype=torch.uint8)
        own[self.share_bytes] = has_failed
        dist.all_gather(list(self.gathered), own if self.sent is None else self.sent.copy_(own), self.group)
        return not self.gathered[:, self.share_bytes].any()

    def _scatter(self, number: int) -> None:
        for share, ranges in zip(self.gathered, self.pieces[number], strict=True):
            for tensor, start, size, place in ranges:
                target, received = self.tensors[tensor.name].view(-1), share[place : place + size]
                dtype = self.loading.framework.dtype(tensor)
                if target.dtype == dtype:
                    target.view(torch.uint8)[start : start + size] = received
                else:
                    target[start // dtype.itemsize : (start + size) // dtype.itemsize] = received.view(dtype)
