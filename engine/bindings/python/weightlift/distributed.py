"""Gives every rank a whole checkpoint, while each reads only its share of it from storage."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
import torch.distributed as dist

from . import _native
from ._ctrl_c import deferring_ctrl_c
from ._frameworks import Torch
from ._parts import Part, Stored
from ._progress import wait_for
from ._reader import Reader
from ._sources import Source

__all__ = ["load_file"]

# Follows each rank's share of a piece. Its first byte says whether that rank has failed, so the failure
# travels with the collective that the others are already waiting in.
_STATUS_BYTES = 64
_SAMPLES, _SAMPLE_BYTES = 64, 1024


def load_file(
    filename: Source,
    device: str | int | torch.device = "cpu",
    *,
    group: dist.ProcessGroup | None = None,
    piece_bytes: int = 64 << 20,
    variant: str | None = None,
) -> dict[str, torch.Tensor]:
    """As `weightlift.torch.load_file`, called by every rank of `group`, each with its own way to the model.

    The tensors' bytes are gathered `piece_bytes` at a time, and a rank holds a few times that beyond the
    result. If one rank fails, it raises its error and the others a RuntimeError that quotes it. One that is
    killed is noticed by the backend, at the latest at the group's time-out.
    """
    if dist.get_rank(group) < 0:
        raise ValueError("this process is not in the group")
    failure, plan = None, None
    with deferring_ctrl_c() as heed_ctrl_c:
        try:
            exchange = _Exchange(filename, variant, device, group, piece_bytes)
            plan = exchange.fingerprint()
        except BaseException as error:
            failure = error
        _agree(group, failure, plan)
        _agree(group, exchange.run(heed_ctrl_c), plan)
    return exchange.tensors


def _agree(group: dist.ProcessGroup | None, failure: BaseException | None, plan: str | None) -> None:
    """Raises on every rank, or on none."""
    answers: list[tuple[str | None, str | None]] = [(None, None)] * dist.get_world_size(group)
    dist.all_gather_object(answers, (None if failure is None else repr(failure), plan), group)
    if failure is not None:
        raise failure
    for rank, (their_failure, _) in enumerate(answers):
        if their_failure is not None:
            raise RuntimeError(f"rank {rank} failed to load the checkpoint: {their_failure}")
    if len(set(answers)) > 1:
        raise RuntimeError("the ranks differ in their tensors or in piece_bytes: give all the same")


class _Range(NamedTuple):
    """`size` bytes from `start` in a tensor, which lie at `place` in a share."""

    tensor: Stored
    start: int
    size: int
    place: int


def _cut(tensors: list[Stored], share_bytes: int) -> Iterator[list[_Range]]:
    """Cuts the tensors' bytes, end to end, into shares."""
    share: list[_Range] = []
    filled = 0
    for tensor in tensors:
        start = 0
        while start < tensor.size:
            size = min(tensor.size - start, share_bytes - filled)
            share.append(_Range(tensor, start, size, filled))
            start, filled = start + size, filled + size
            if filled == share_bytes:
                yield share
                share, filled = [], 0
    if share:
        yield share


def _allocate(framework: Torch, part: Part) -> torch.Tensor:
    """On the host, our own memory has huge pages, which fill much faster."""
    if framework.keeps_memory:
        return framework.view(_native.Memory(part.size), part)
    return framework.empty(part, framework.device)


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
        filename: Source,
        variant: str | None,
        device: str | int | torch.device,
        group: dist.ProcessGroup | None,
        piece_bytes: int,
    ) -> None:
        if piece_bytes <= 0:
            raise ValueError(f"piece_bytes is {piece_bytes}: use more than 0")
        framework = Torch(torch.device(device))  # So a bare "cuda" is this rank's current GPU.
        self.reader = Reader(filename, framework, variant)
        self.group, self.rank, ranks = group, dist.get_rank(group), dist.get_world_size(group)
        self.tensors = {name: _allocate(framework, self.reader.part(name)) for name in self.reader.stored}
        self.shards = self.reader.checkpoint.shards()

        # Pieces are made equal, so that the last one too is shared by all.
        stored = list(self.reader.stored.values())
        total = max(sum(tensor.size for tensor in stored), 1)
        self.share_bytes = -(-total // (ranks * -(-total // piece_bytes)))
        shares = list(_cut(stored, self.share_bytes))
        shares += [[]] * (-len(shares) % ranks)
        self.pieces = [shares[first : first + ranks] for first in range(0, len(shares), ranks)]

        size = self.share_bytes + _STATUS_BYTES
        # One is read into while the other is sent.
        self.memories = [_native.Memory(size), _native.Memory(size)]
        transport = _transport(group, framework.device)
        self.gathered = torch.empty((ranks, size), dtype=torch.uint8, device=transport)
        self.sent = None if transport.type == "cpu" else torch.empty_like(self.gathered[0])

    def fingerprint(self) -> str:
        """Ranks with different weights would all get a mixture, so it takes in samples of the bytes too."""
        stored = list(self.reader.stored.values())
        sampled = stored[:: len(stored) // _SAMPLES + 1]
        ranges = [
            (self.shards[each.shard], each.offset, min(each.size, _SAMPLE_BYTES), i * _SAMPLE_BYTES)
            for i, each in enumerate(sampled)
        ]
        samples = bytearray(_SAMPLES * _SAMPLE_BYTES)
        with contextlib.closing(self.reader.engine().read(ranges, samples)) as load:
            wait_for(load)
        described = ascii(([(each.name, each.dtype, each.shape) for each in stored], self.share_bytes))
        return hashlib.sha256(samples + described.encode()).hexdigest()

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
        ranges = [
            (self.shards[tensor.shard], tensor.offset + start, size, place)
            for tensor, start, size, place in self.pieces[number][self.rank]
        ]
        load = self.reader.engine().read(ranges, self.memories[number % 2])
        return loads.enter_context(contextlib.closing(load))

    def _gather(self, number: int, has_failed: bool) -> bool:
        own = torch.frombuffer(self.memories[number % 2], dtype=torch.uint8)
        own[self.share_bytes] = has_failed
        dist.all_gather(list(self.gathered), own if self.sent is None else self.sent.copy_(own), self.group)
        return not self.gathered[:, self.share_bytes].any()

    def _scatter(self, number: int) -> None:
        for share, ranges in zip(self.gathered, self.pieces[number], strict=True):
            for tensor, start, size, place in ranges:
                target = self.tensors[tensor.name].view(-1).view(torch.uint8)
                target[start : start + size] = share[place : place + size]
