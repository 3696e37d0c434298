"""Takes an index apart, as NumPy and PyTorch do, into what it selects in each dimension."""

import numbers
import operator
from typing import Any, NamedTuple

from ._errors import BadIndex, SafetensorError
from ._frameworks import Framework, Torch
from ._parts import Part


class Selection(NamedTuple):
    # For each dimension, the positions that are needed, ascending. Where an array picks them, its span.
    ranges: list[range]
    # By dimension: arrays of positions within that dimension's range. They are broadcast together.
    arrays: dict[int, Any]
    # The index for a tensor that holds just the ranges: each term, with its dimension if it has one.
    terms: list[tuple[Any, int | None]]
    # The result's shape, if the result is the ranges' elements in their order.
    shape: list[int] | None


def select(part: Part, index: Any, framework: Framework) -> Selection:
    terms = _simple_terms(index, framework)
    skipped = len(part.shape) - sum(not _takes_no_dimension(term) for term in terms)
    if sum(term is Ellipsis for term in terms) > 1:
        raise BadIndex("an index can have only one ellipsis")
    if skipped < 0:
        raise BadIndex(f"too many indices for {part.name!r}, which has {len(part.shape)} dimensions")

    ranges = [range(count) for count in part.shape]
    arrays: dict[int, Any] = {}
    rest: list[tuple[Any, int | None]] = []
    shape: list[int] = []
    is_plain, dimension = True, 0
    for term in terms:
        if _takes_no_dimension(term):
            passed = skipped if term is Ellipsis else 0
            shape += [1] if term is None else part.shape[dimension : dimension + passed]
            is_plain &= not isinstance(term, bool)
            rest.append((term, None))
            dimension += passed
            continue
        count = part.shape[dimension]
        if dimension >= part.sliceable and not (isinstance(term, slice) and term == slice(None)):
            raise SafetensorError(
                f"the rows of {part.name!r} come as packed bytes, so an index of elements would cut them "
                "wrongly: index only its other dimensions"
            )
        if isinstance(term, slice):
            chosen = ranges[dimension][term]
            ranges[dimension] = chosen if chosen.step > 0 else chosen[::-1]
            shape.append(len(chosen))
            is_plain &= chosen.step > 0
            term = slice(None, None, None if chosen.step > 0 else -1)
        elif isinstance(term, int):
            _check_position(term, dimension, count)
            ranges[dimension], term = range(term % count, term % count + 1), 0
        else:
            ranges[dimension], arrays[dimension] = _span_of(term, dimension, count)
            is_plain, term = False, arrays[dimension]
        rest.append((term, dimension))
        dimension += 1
    return Selection(ranges, arrays, rest, shape + part.shape[dimension:] if is_plain else None)


class _Array(NamedTuple):
    positions: Any
    mask_length: int | None  # What the dimension's size must be, if it comes from a mask.


def _takes_no_dimension(term: Any) -> bool:
    return term is None or term is Ellipsis or term is True or term is False


def _simple_terms(index: Any, framework: Framework) -> list[Any]:
    """Each is None, an ellipsis, a bool, an int, a slice, or an _Array for one dimension."""
    is_tuple = isinstance(index, tuple) or (isinstance(framework, Torch) and _passes_for_a_tuple(index))
    terms: list[Any] = []
    for term in index if is_tuple else (index,):
        if isinstance(term, slice) or _takes_no_dimension(term):
            terms.append(term)
        elif isinstance(term, numbers.Integral) or (hasattr(term, "__index__") and not hasattr(term, "ndim")):
            terms.append(operator.index(term))
        elif getattr(term, "ndim", None) == 0 and isinstance(term.item(), int):
            is_a_mask = isinstance(framework, Torch) and str(term.dtype) == "torch.uint8"
            terms.append(bool(term) if is_a_mask else term.item())
        else:
            arrays, mask_shape = framework.positions(term)
            terms += map(_Array, arrays, mask_shape) if mask_shape else [_Array(arrays[0], None)]
    return terms


def _passes_for_a_tuple(index: Any) -> bool:
    """PyTorch takes a short list for one, if it holds more than numbers."""
    return (
        isinstance(index, list)
        and len(index) < 32
        and any(
            each is None or each is Ellipsis or isinstance(each, slice) or hasattr(each, "__len__")
            for each in index
        )
    )


def _check_position(position: int, dimension: int, count: int) -> None:
    if not -count <= position < count:
        raise BadIndex(f"Invalid index {position} for dimension {dimension} of size {count}")


def _span_of(array: _Array, dimension: int, count: int) -> tuple[range, Any]:
    positions, mask_length = array
    if mask_length not in (None, count):
        raise BadIndex(f"a mask of {mask_length} doesn't match dimension {dimension} of size {count}")
    if 0 in positions.shape:
        return range(min(count, 1)), positions
    for extreme in positions.min(), positions.max():
        _check_position(int(extreme), dimension, count)
    positions = positions % count
    first = int(positions.min())
    return range(first, int(positions.max()) + 1), positions - first
