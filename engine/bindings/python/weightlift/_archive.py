"""Finds the records in the zip archive that `torch.save` writes."""

import io
import struct
import zipfile
from typing import Any

from . import _native
from ._bytes import read_small_ranges
from ._errors import SafetensorError, printable

SIGNATURE = b"PK\x03\x04"
# What comes before each record: a signature, and after 22 more bytes the lengths of its name and its padding.
_LOCAL_HEADER = struct.Struct("<4s22xHH")


class _Stream(io.RawIOBase):
    def __init__(self, file: _native.File) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.size())[whence]
        if position < 0:
            raise OSError("that is before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        start = min(self._position, self._file.size())
        count = min(len(buffer), self._file.size() - start)
        buffer[:count] = self._file.read(start, count)
        self._position += count
        return count


class Archive:
    """Its records are named without the one folder that holds them all."""

    def __init__(self, file: _native.File) -> None:
        self.file = file
        try:
            listed = zipfile.ZipFile(self.stream()).infolist()
        except (zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
            raise self.refusal(
                f"is a zip archive that is cut short or damaged ({error}): download it again"
            ) from error
        self._records = {
            record.filename.partition("/")[2]: record for record in listed if not record.is_dir()
        }

    def __contains__(self, name: str) -> bool:
        return name in self._records

    def refusal(self, reason: str) -> SafetensorError:
        return SafetensorError(printable(f"'{self.file.name()}' {reason}"))

    def stream(self) -> io.RawIOBase:
        return _Stream(self.file)

    def is_compressed(self) -> bool:
        return any(record.compress_type != zipfile.ZIP_STORED for record in self._records.values())

    def extents(self) -> dict[str, tuple[int, int]]:
        """The offset and the size of each record, in the file's order."""
        records, size = self._records, _LOCAL_HEADER.size
        if any(not 0 <= record.header_offset <= self.file.size() - size for record in records.values()):
            raise self.refusal("is damaged, since a record lies outside it: download it again")
        headers = read_small_ranges(
            [(self.file, each.header_offset, size) for each in records.values()], size
        )

        extents = {}
        for (name, record), (signature, *lengths) in zip(
            records.items(), _LOCAL_HEADER.iter_unpack(headers), strict=True
        ):
            offset = record.header_offset + size + sum(lengths)
            if signature != SIGNATURE or offset + record.file_size > self.file.size():
                raise self.refusal(f"is damaged at its record '{name}': download it again")
            extents[name] = offset, record.file_size
        return dict(sorted(extents.items(), key=lambda pair: pair[1]))
