"""What a checkpoint stores, and the parts of it that are asked for."""

import math
from typing import NamedTuple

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
    """A tensor to make: all of a stored one, or `slices` (dimension, begin, end) of it."""

    name: str
    dtype: str  # The framework's name for it.
    shape: list[int]
    size: int
    sliceable: int  # How many of its first dimensions are the stored tensor's own.
    slices: tuple[tuple[int, int, int], ...] = ()

    def narrowed(self, slices: list[tuple[int, int, int]]) -> "Part":
        shape = list(self.shape)
        for dimension, begin, end in slices:
            shape[dimension] = end - begin
        size = self.size // max(math.prod(self.shape), 1) * math.prod(shape)
        return self._replace(shape=shape, size=size, slices=tuple(slices))


def whole(stored: Stored, is_gguf: bool) -> Part:
    name, dtype, shape, _, _, size = stored
    if dtype == "F4":
        if not shape or shape[-1] % 2:
            raise SafetensorError(
                f"{name!r} has 4-bit floats in rows that aren't whole bytes: its shape is {shape}"
            )
        return Part(name, DTYPES[dtype], [*shape[:-1], shape[-1] // 2], size, len(shape) - 1)
    if dtype in DTYPES:
        return Part(name, DTYPES[dtype], shape, size, len(shape))
    if not is_gguf:
        raise SafetensorError(f"Dtype not understood: {printable(dtype)}, of {name!r}")
    if dtype.startswith("TYPE_") or not shape:  # Not even the length of its rows is known.
        return Part(name, "uint8", [size], size, 0)
    rows = shape[:-1]
    return Part(name, "uint8", [*rows, size // max(math.prod(rows), 1)], size, len(rows))
