"""Turns parts into the tensors that the caller asked for: on its device, and in its dtype."""

import contextlib
from collections.abc import Generator, Sequence
from typing import Any

from ._access import Access
from ._batches import Group, ReadAhead, Wanted, start_batch
from ._frameworks import Framework
from ._memory import check_room
from ._parts import Part
from ._progress import Progress, showing

DEFAULT_BUDGET_BYTES = 256 << 20
# The most memory for bytes that wait to be cast.
CAST_BUDGET_BYTES = 64 << 20
_FEWEST_BYTES_TO_BORROW = 1 << 20


def piece_bytes_for(budget_bytes: int) -> int:
    """Such a piece, with its padding, is one group of a ReadAhead with that budget."""
    return max(budget_bytes // 4 - (64 << 10), 1 << 20)


class Loading:
    """Safe from any number of threads, and in a forked child."""

    def __init__(self, access: Access, framework: Framework) -> None:
        self.access, self.framework = access, framework

    def load(
        self, parts: Sequence[Part], progress: Progress = False, *, could_stream: bool = True
    ) -> list[Any]:
        framework = self.framework
        if framework.ends_on_host:
            self.check_room(parts, could_stream=could_stream)
        is_one_batch = framework.keeps_memory or framework.is_on_nvidia
        if not is_one_batch or any(framework.result_for(part) is not part for part in parts):
            return list(self.stream(parts, DEFAULT_BUDGET_BYTES, progress))
        with contextlib.closing(start_batch(self.access, framework, parts)) as batch:
            return batch.wait(progress)

    def stream(
        self, parts: Sequence[Part], budget_bytes: int, progress: Progress
    ) -> Generator[Any, None, None]:
        """One by one. A part that is to be cast is read in pieces, so that it is never held twice."""
        framework = self.framework
        with showing(progress, total := sum(part.size for part in parts)) as show:
            if not framework.needs_bytes:
                yield from (framework.empty(framework.result_for(part)) for part in parts)
                show(total)
                return
            cast = {number for number, part in enumerate(parts) if framework.result_for(part) is not part}
            budget_bytes = min(budget_bytes, CAST_BUDGET_BYTES) if cast else budget_bytes
            pieces = [
                list(part.pieces(piece_bytes_for(budget_bytes))) if number in cast else [((), part)]
                for number, part in enumerate(parts)
            ]
            # Small ones share their batches with neighbours that aren't cast.
            wanted = (
                Wanted(piece, is_borrowed=number in cast and parts[number].size >= _FEWEST_BYTES_TO_BORROW)
                for number, each in enumerate(pieces)
                for _, piece in each
            )
            ahead = ReadAhead(self.access, framework, wanted, budget_bytes)
            done = 0
            with contextlib.closing(ahead.tensors(self._check_group)) as stored:
                for number, part in enumerate(parts):
                    show(done)
                    # No variable holds a tensor here, where it would keep one that the caller has dropped.
                    yield framework.finish(
                        self._cast_pieces(part, pieces[number], stored) if number in cast else next(stored)
                    )
                    done += part.size
            show(done)

    def deliver(self, stored: Any, part: Part) -> Any:
        """`stored` is the tensor of `part`, as a batch gives it or on the host."""
        framework = self.framework
        if (result := framework.result_for(part)) is part:
            return framework.finish(stored)
        target = self.allocate(result)
        framework.copy(framework.finish(stored) if framework.is_on_nvidia else stored, target)
        return framework.finish(target)

    def allocate(self, result: Part) -> Any:
        """On an NVIDIA GPU if that is the device. Otherwise in our own host memory, which has huge pages."""
        if self.framework.is_on_nvidia:
            return self.framework.empty(result)
        check_room([result])
        return self.framework.view(self.access.loader().allocate(result.size), result)

    def check_room(
        self, parts: Sequence[Part], *, as_stored: bool = False, could_stream: bool = True
    ) -> None:
        """For all their tensors in host memory at once: as the caller gets them, or as a batch gives them."""
        results = parts if as_stored else [self.framework.result_for(part) for part in parts]
        could_map = as_stored or self.framework.keeps_memory
        if self.access.mapped and could_map:
            results = [
                result
                for result, part in zip(results, parts, strict=True)
                if result is not part or not part.can_be_mapped()
            ]
        extra_bytes = CAST_BUDGET_BYTES if self.framework.casts and not as_stored else 0
        check_room(results, could_map=could_map, could_stream=could_stream, extra_bytes=extra_bytes)

    def _check_group(self, group: Group) -> None:
        if not self.framework.is_on_nvidia:
            self.check_room(group.parts, as_stored=True)

    def _cast_pieces(
        self, part: Part, pieces: Sequence[tuple[Any, Part]], stored: Generator[Any, None, None]
    ) -> Any:
        target = self.allocate(self.framework.result_for(part))
        for index, _ in pieces:
            self.framework.copy(next(stored), target[index])
        return target
