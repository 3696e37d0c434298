"""Opens whatever a caller names a file by."""

import io
import os
import shutil
from typing import IO, Any, TypeAlias

from . import _native

Source: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes] | int | IO[bytes] | IO[str]


def open_file(source: Source) -> _native.File:
    """All of it, whatever its position. A descriptor or a file object stays the caller's."""
    if isinstance(source, str | bytes | os.PathLike):
        return _native.File.open(os.fsencode(source))
    if isinstance(source, int) and not isinstance(source, bool):
        return _native.File.from_descriptor(source)
    if hasattr(source, "encoding") and hasattr(source, "buffer"):  # It was opened as text.
        return open_file(source.buffer)
    if isinstance(source, bool | io.TextIOBase) or not hasattr(source, "read"):
        raise TypeError(f"give a path, a descriptor or a file object, not a {type(source).__name__}")
    # Only these hold the bytes of their fileno(): a GzipFile's is the compressed file's.
    raw = source.raw if type(source) in (io.BufferedReader, io.BufferedRandom, io.BufferedWriter) else source  # type: ignore[union-attr]
    if type(raw) is io.FileIO and raw.seekable():
        if source.writable():
            source.flush()
        return _native.File.from_descriptor(raw.fileno())
    return _copy_to_memory(source)


def open_checkpoint(source: Source | _native.File, variant: str | None) -> _native.Checkpoint:
    if isinstance(source, _native.File):
        return _native.Checkpoint.from_file(source)
    if isinstance(source, str | bytes | os.PathLike):
        return _native.Checkpoint.open(os.fsencode(source), os.fsencode(variant or ""))
    if variant:
        raise ValueError(f"an open file has no variant {variant!r}: name the model's folder")
    return _native.Checkpoint.from_file(open_file(source))


def _copy_to_memory(source: IO[Any]) -> _native.File:
    with open(_native.make_memfd(), "r+b") as copy:
        try:
            position = source.tell()
            source.seek(0)
        except (AttributeError, OSError):  # A stream, which can only be read from where it stands.
            position = None
        try:
            shutil.copyfileobj(source, copy)
        finally:
            if position is not None:
                source.seek(position)
        copy.flush()
        return _native.File.from_descriptor(copy.fileno())
