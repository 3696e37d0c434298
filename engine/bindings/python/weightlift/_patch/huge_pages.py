"""Much of a stock cast's or copy's time goes to faulting in small pages."""

import itertools

import torch

from .. import _native

# A smaller tensor may not span a huge page. Each advice may split a mapping, and a process has only so many.
_FEWEST_BYTES, _MOST_ADVICES = 4 << 20, 8192
_advices = itertools.count()


def with_huge_pages(empty: torch.Tensor) -> torch.Tensor:
    """For a tensor on the CPU that is about to be written whole. It gives the same one."""
    if empty.nbytes >= _FEWEST_BYTES and next(_advices) < _MOST_ADVICES:
        _native.advise_huge_pages(empty.data_ptr(), empty.nbytes)
    return empty
