"""Indexing a tensor that is still in its file."""

import numbers
import operator
from typing import Any

from ._errors import SafetensorError
from ._parts import Part
from ._reader import Reader


class TensorSlice:
    """What `get_slice` gives. Indexing it reads only the smallest box around what is asked for."""

    def __init__(self, reader: Reader, name: str) -> None:
        self._reader = reader
        self._stored = reader.find(name)

    def get_shape(self) -> list[int]:
        """As the file gives it: in elements, even where the tensor comes as bytes."""
        return list(self._stored.shape)

    def get_dtype(self) -> str:
        """As the file spells it: "BF16", "Q4_K"."""
        return self._stored.dtype

    def __getitem__(self, index: Any) -> Any:
        reader = self._reader
        whole = reader.part(self._stored.name)
        terms = index if isinstance(index, tuple) else (index,)
        if not all(
            term is None or term is Ellipsis or isinstance(term, slice) or _is_integer(term) for term in terms
        ):
            if whole.sliceable < len(whole.shape):
                raise _cuts_rows(whole)
            # Only the framework knows what these mean.
            return reader.framework.finish(reader.load_to_host([whole])[0][index])
        part, rest = _split(whole, terms)
        if all(term is Ellipsis or term == slice(None) for term in rest):
            return reader.load([part])[0]
        # With an ellipsis, NumPy gives an array even for one element.
        ending = () if Ellipsis in rest else (...,)
        return reader.framework.finish(reader.load_to_host([part])[0][rest + ending])


def _cuts_rows(part: Part) -> SafetensorError:
    return SafetensorError(
        f"the rows of {part.name!r} come as packed bytes, so an index of elements would cut them wrongly: "
        "slice only its other dimensions, with integers and ranges"
    )


def _split(part: Part, terms: tuple[Any, ...]) -> tuple[Part, tuple[Any, ...]]:
    """The box to read, and the index to apply to that."""
    skipped = len(part.shape) - sum(term is not None and term is not Ellipsis for term in terms)
    if skipped < 0 or sum(term is Ellipsis for term in terms) > 1:
        raise IndexError(f"too many indices for {part.name!r}, which has {len(part.shape)} dimensions")

    slices, rest, dimension = [], [], 0
    for term in terms:
        if term is None or term is Ellipsis:
            dimension += skipped if term is Ellipsis else 0
            rest.append(term)
            continue
        if dimension < part.sliceable:
            begin, end, term = _narrow(term, part.shape[dimension], dimension)
            slices.append((dimension, begin, end))
        elif term != slice(None):
            raise _cuts_rows(part)
        rest.append(term)
        dimension += 1
    return part.narrowed(slices), tuple(rest)


def _narrow(term: Any, size: int, dimension: int) -> tuple[int, int, Any]:
    if not isinstance(term, slice):
        position = operator.index(term)
        if not -size <= position < size:
            raise IndexError(f"index {position} is out of bounds for dimension {dimension} with size {size}")
        return position % size, position % size + 1, 0
    begin, end, step = term.indices(size)
    if step < 0:
        return 0, size, term
    return begin, max(begin, end), slice(None, None, step if step > 1 else None)


def _is_integer(term: Any) -> bool:
    return isinstance(term, numbers.Integral) and not isinstance(term, bool)
