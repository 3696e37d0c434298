"""What a checkpoint stores, and the parts of it that are asked for."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from . import _native
from ._errors import SafetensorError, printable

# As PyTorch names them. NumPy and ml_dtypes agree, but have no pairs of 4-bit floats.
DTYPES = {
    "BOOL": "bool", "U8": "uint8", "U16": "uint16", "U32": "uint32", "U64": "uint64",
    "I8": "int8", "I16": "int16", "I32": "int32", "I64": "int64",
    "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64", "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn", "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2", "F8_E5M2FNUZ": "float8_e5m2fnuz", "F8_E8M0": "float8_e8m0fnu",
    "F4": "float4_e2m1fn_x2",
}  # fmt: skip


class Stored(NamedTuple):
    name: str
    dtype: str
    shape: list[int]
    shard: int
    offset: int
    size: int


class Part(NamedTuple):
    """A tensor to make, as a view of the bytes in a file: all of a stored tensor, or some of it."""

    name: str
    dtype: str  # The framework's name for it.
    shape: list[int]
    size: int
    sliceable: int  # How many of its first dimensions are the stored tensor's own.
    file: _native.File
    offset: int
    strides: list[int] | None = None  # In bytes, and ascending towards the first. None if it is contiguous.

    def element_bytes(self) -> int:
        return self.size // math.prod(self.shape) if self.size else 1

    def byte_strides(self) -> list[int]:
        if self.strides is not None:
            return list(self.strides)
        strides, stride = [], self.element_bytes()
        for count in reversed(self.shape):
            strides.append(stride)
            stride *= count
        return strides[::-1]

    def narrowed(self, ranges: Sequence[range]) -> "Part":
        """Each of `ranges` ascends, and is for one of the first dimensions."""
        element = self.element_bytes()
        shape, strides, offset = list(self.shape), self.byte_strides(), self.offset
        for dimension, chosen in enumerate(ranges):
            offset += chosen.start * strides[dimension]
            shape[dimension] = len(chosen)
            strides[dimension] *= chosen.step
        size = self.size and element * math.prod(shape)
        return Part(
            self.name,
            self.dtype,
            shape,
            size,
            self.sliceable,
            self.file,
            offset if size else self.offset,
            strides,
        )

    def cut_by(self, index: Any) -> "Part | None":
        """None unless the index is an ellipsis, or slices with no step."""
        if index is Ellipsis:
            return self
        terms = index if type(index) is tuple else (index,)
        if len(terms) > self.sliceable or not all(
            type(term) is slice and term.step is None for term in terms
        ):
            return None
        return self.narrowed([range(count)[term] for count, term in zip(self.shape, terms, strict=False)])

    def span(self) -> int:
        """How many bytes of the file lie from its first to its last."""
        if self.strides is None or self.size == 0:
            return self.size
        pairs = zip(self.shape, self.strides, strict=True)
        return self.element_bytes() + sum((count - 1) * stride for count, stride in pairs)

    def region(self) -> "_native.Region":
        run = self.element_bytes()
        alignment = run if self.sliceable >= len(self.shape) else 8
        if self.strides is None or self.size == 0:
            return self.file, self.offset, self.size, (), alignment
        steps: list[tuple[int, int]] = []
        for count, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if count == 1:
                continue
            if not steps and stride == run:
                run *= count
            elif steps and stride == steps[-1][0] * steps[-1][1]:
                steps[-1] = (steps[-1][0] * count, steps[-1][1])
            else:
                steps.append((count, stride))
        return self.file, self.offset, run, steps, alignment

    def can_be_mapped(self) -> bool:
        _, offset, _, steps, alignment = self.region()
        return not steps and offset % alignment == 0

    def pieces(
        self, most_bytes: int, within: Sequence[range] = ()
    ) -> Iterator[tuple[tuple[Any, ...], "Part"]]:
        """Cuts it into parts of `most_bytes` at most, or of one element, each with its index in this one."""
        part, dimension = self.narrowed(within) if within else self, len(within)
        if part.size <= most_bytes or dimension == len(self.shape):
            yield (*(slice(each.start, each.stop) for each in within), ...), part
            return
        count = self.shape[dimension]
        step = max(most_bytes // (part.size // count), 1)
        for start in range(0, count, step):
            yield from self.pieces(most_bytes, [*within, range(start, min(start + step, count))])


def whole(stored: Stored, file: _native.File, is_gguf: bool) -> Part:
    name, dtype, shape, _, offset, size = stored
    if dtype == "F4":
        if not shape or shape[-1] % 2:
            raise SafetensorError(
                f"{name!r} has 4-bit floats in rows that aren't whole bytes: its shape is {shape}"
            )
        return Part(name, DTYPES[dtype], [*shape[:-1], shape[-1] // 2], size, len(shape) - 1, file, offset)
    if dtype in DTYPES:
        return Part(name, DTYPES[dtype], shape, size, len(shape), file, offset)
    if not is_gguf:
        raise SafetensorError(f"Dtype not understood: {printable(dtype)}, of {name!r}")
    if dtype.startswith("TYPE_") or not shape:  # Not even the length of its rows is known.
        return Part(name, "uint8", [size], size, 0, file, offset)
    rows = shape[:-1]
    return Part(name, "uint8", [*rows, size // max(math.prod(rows), 1)], size, len(rows), file, offset)


def is_castable(dtype: str) -> bool:
    """Whether it is a floating-point type with one number in each element."""
    return dtype.startswith(("float", "bfloat")) and not dtype.startswith("float4")
