"""Indexing a tensor that is still in its file."""

import math
from typing import Any, Generic, TypeVar

from . import _native
from ._errors import BadIndex
from ._indices import Selection, select
from ._memory import check_room, has_room
from ._parts import Part
from ._reader import Reader

Tensor = TypeVar("Tensor")

# So many bytes are copied in the time that one more run of a stride costs, or one more read of a list.
_COST_OF_A_RUN, _COST_OF_A_READ = 32, 256


class TensorSlice(Generic[Tensor]):
    """What `get_slice` gives. Index it as you would the tensor, and it reads only what is asked for."""

    def __init__(self, reader: Reader, name: str) -> None:
        self._reader = reader
        self._stored = reader.find(name)

    def get_shape(self) -> list[int]:
        """As the file gives it: in elements, even where the tensor comes as bytes."""
        return list(self._stored.shape)

    def get_dtype(self) -> str:
        """As the file spells it: "BF16", "Q4_K"."""
        return self._stored.dtype

    def __getitem__(self, index: Any) -> Tensor:
        tensor: Tensor = _load(self._reader, self._reader.part(self._stored.name), index)
        return tensor


def _load(reader: Reader, whole: Part, index: Any) -> Any:
    # Most indices are plain, and taking one apart would cost more than copying a small tensor.
    if (plain := whole.cut_by(index)) is not None:
        return reader.take(plain)

    loading, framework = reader.loading, reader.loading.framework
    selection = select(whole, index, framework)
    part = whole.narrowed(selection.ranges)
    terms = [term for term, _ in selection.terms]
    if not framework.needs_bytes:
        return framework.empty(framework.result_for(part))[tuple(terms)]

    # Many tiny pieces that lie close are picked faster in memory.
    picks_in_memory = False
    if selection.arrays or any(each.step > 1 for each in selection.ranges):
        box = whole.narrowed([range(each.start, each[-1] + 1) if each else each for each in selection.ranges])
        picks_in_memory = box.size <= _cost_of_pieces(part, selection) and has_room(2 * box.size)

    if picks_in_memory:
        stored = reader.take_to_host(box)[tuple(slice(None, None, each.step) for each in selection.ranges)]
    elif selection.arrays:
        stored, terms = _gather(reader, part, selection)
    elif selection.shape is None:
        stored = reader.take_to_host(part)
    else:
        tensor = reader.take(part)
        return tensor if selection.shape == part.shape else tensor.reshape(selection.shape)
    # With an ellipsis, NumPy gives an array even for one element.
    result = stored[tuple(terms if any(term is Ellipsis for term in terms) else [*terms, ...])]
    if picks_in_memory and not selection.arrays:
        result = framework.compact(result)  # A view would keep all that lies between its elements.
    shape = list(result.shape)
    return loading.deliver(
        result, part._replace(shape=shape, size=math.prod(shape) * whole.element_bytes(), strides=None)
    )


def _shifts(part: Part, selection: Selection) -> Any:
    """How many bytes into `part` each of the arrays' picks lies."""
    strides = part.byte_strides()
    try:
        return sum(array * strides[dimension] for dimension, array in selection.arrays.items())
    except (RuntimeError, ValueError) as error:
        shapes = ", ".join(str(list(array.shape)) for array in selection.arrays.values())
        raise BadIndex(
            f"the index has arrays of shapes that can't be broadcast together: {shapes}"
        ) from error


def _one_pick(part: Part, selection: Selection) -> Part:
    """What is read for each pick of the arrays, and for each position of the dimensions before them."""
    first = min(selection.arrays, default=0)
    return part.narrowed(
        [
            range(min(count, 1) if dimension < first or dimension in selection.arrays else count)
            for dimension, count in enumerate(part.shape)
        ]
    )


def _cost_of_pieces(part: Part, selection: Selection) -> int:
    reads = 1
    if selection.arrays:
        reads = math.prod(_shifts(part, selection).shape) * math.prod(part.shape[: min(selection.arrays)])
    runs = math.prod(count for count, _ in _one_pick(part, selection).region()[3])
    return reads * (_COST_OF_A_READ + runs * _COST_OF_A_RUN)


def _gather(reader: Reader, part: Part, selection: Selection) -> tuple[Any, list[Any]]:
    """Reads the picks straight into their order. Gives a tensor of them, and the index that remains."""
    framework = reader.loading.framework
    first, shifts, pick = min(selection.arrays), _shifts(part, selection), _one_pick(part, selection)
    count = math.prod(shifts.shape)
    shape = [*part.shape[:first], count, *pick.shape[first + 1 :]]
    picked = part._replace(shape=shape, size=math.prod(shape[: first + 1]) * pick.size, strides=None)
    check_room([picked], could_map=False)
    memory = None
    if picked.size:
        outer = list(zip(part.shape[:first], part.byte_strides()[:first], strict=True))[::-1]
        memory = _native.gather(
            reader.loading.access.loader(), pick.region(), shifts.reshape(-1).tolist(), outer
        )
    stored = framework.view(memory, picked)

    others = [term for term, dimension in selection.terms if dimension != first]
    if all(term is Ellipsis or (isinstance(term, slice) and term.step is None) for term in others):
        return stored.reshape([*shape[:first], *shifts.shape, *shape[first + 1 :]]), []
    # Where the picks' dimensions go then depends on the framework, so it moves them, with one more copy.
    places = framework.arange(count).reshape(shifts.shape)
    return stored, [
        places if dimension == first else places * 0 if dimension in selection.arrays else term
        for term, dimension in selection.terms
    ]
