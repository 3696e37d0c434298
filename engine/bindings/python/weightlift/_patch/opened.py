"""A file that the stock loader has opened."""

import errno
import os
from typing import Any

from .. import _native
from .._access import Access
from .._errors import SafetensorError
from .._frameworks import Torch
from .._loading import Loading
from .._parts import Part
from .._reader import Reader
from .mapping import Mapping
from .notices import step_aside

# What we may raise for something that the stock loader could still manage.
REFUSALS = (OSError, SafetensorError, MemoryError, RuntimeError, TypeError)


def is_fault_of_the_file(error: Exception) -> bool:
    """Whether it has shrunk or its storage has failed. The stock loader would then die of SIGBUS."""
    return getattr(error, "_is_cut_short", False) or getattr(error, "errno", None) in (
        errno.EIO,
        errno.ENOTCONN,
    )


def version_of(path: Any) -> tuple[int, int, int, int] | None:
    """The size is first. None if `path` names no file."""
    try:
        status = os.stat(os.fspath(path))
    except (OSError, TypeError, ValueError):
        return None
    return status.st_size, status.st_dev, status.st_ino, status.st_mtime_ns


class Opened:
    """The stock handle has judged the file, and answers every question about it. This opens it a second time,
    but only once there is something to read, and only if the path still names the same file.

    Safe from any number of threads: at worst, two of them each open it.
    """

    def __init__(self, path: Any, version: tuple[int, int, int, int], stock: Any) -> None:
        """`version` is from before `stock` was opened."""
        self.path, self.size, self.stock = os.fsdecode(path), version[0], stock
        self._version = version
        self._is_refused = self._has_tried_mapping = False
        self._file: _native.File | None = None
        self._reader: Reader | None = None
        self._mapping: Mapping | None = None

    def file(self) -> _native.File | None:
        """Each of these gives None if the file is left to the stock loader, and has then said why."""
        if self._file is None and not self._is_refused:
            self._file = self._open()
        return self._file

    def reader(self, loading: Loading | None = None) -> Reader | None:
        """The first call decides its `loading`."""
        if self._reader is None and (file := self.file()):
            try:
                self._reader = Reader(
                    file, loading or Loading(Access("auto", False, None), Torch("cpu")), None
                )
            except REFUSALS as error:
                self._refuse(error)
        return self._reader

    def part(self, name: str) -> Part | None:
        """Also None for a tensor that isn't there, or whose dtype only the stock loader knows."""
        reader = self.reader()
        try:
            return reader.part(name) if reader else None
        except (SafetensorError, TypeError):
            return None

    def mapping(self) -> Mapping | None:
        """Also None, in silence, if the file is cached already: the stock loader's is then as good."""
        if not self._has_tried_mapping:
            self._mapping, self._has_tried_mapping = self._map(), True
        return self._mapping

    def let_go(self) -> None:
        """Closes our descriptors. The stock handle has none, and a program may keep thousands open."""
        self._file = self._reader = None

    def _map(self) -> Mapping | None:
        file = self.file()
        if file is None or file.seems_cached():
            return None
        if _native.is_on_fuse(os.fsencode(self.path)):
            # Once the kernel has read ahead through a descriptor, as it may for a header, a busy FUSE mount
            # drops what is asked for through it. That is then read a page at a time.
            file = self._open()
        try:
            return Mapping(file) if file else None
        except REFUSALS as error:
            self._refuse(error)
            return None

    def _open(self) -> _native.File | None:
        try:
            file = _native.File.open_among_many(os.fsencode(self.path))
        except REFUSALS as error:
            self._refuse(error)
            return None
        if version_of(self.path) != self._version:
            self._refuse("it has been replaced or changed since it was opened")
            return None
        return file

    def _refuse(self, reason: object) -> None:
        self._is_refused, self._file, self._reader = True, None, None
        step_aside(f"'{self.path}'", str(reason))
