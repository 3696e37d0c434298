"""Writers of checkpoints, sound or not, and a base for the tests that open them."""

import json
import struct
import tempfile
from pathlib import Path

from harness import CommandTest


def safetensors_from(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(dtype, shape, begin, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def safetensors(**tensors):
    """Each is a row of bytes. The header lists them in the opposite order to their data."""
    header, data = {}, b""
    for name, content in tensors.items():
        header = {name: entry("U8", [len(content)], len(data), len(data) + len(content)), **header}
        data += content
    return safetensors_from(header, data)


def gguf_string(text):
    return struct.pack("<Q", len(text)) + text


def gguf_key(name, kind, value):
    return gguf_string(name) + struct.pack("<I", kind) + value


def gguf(tensors=(), keys=(), data=b"", version=3, alignment=32):
    """A tensor is a name, dimensions (innermost first), a type and an offset."""
    header = b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(keys)) + b"".join(keys)
    for name, dimensions, kind, offset in tensors:
        count = len(dimensions)
        header += gguf_string(name) + struct.pack(f"<I{count}QIQ", count, *dimensions, kind, offset)
    return header + (bytes(-len(header) % alignment) + data if tensors else b"")


def gguf_part(number, count, total, **tensors):
    """Each tensor is 32 bytes."""
    keys = [
        gguf_key(b"split.no", 2, struct.pack("<H", number)),
        gguf_key(b"split.count", 2, struct.pack("<H", count)),
        gguf_key(b"split.tensors.count", 5, struct.pack("<i", total)),
    ]
    described = [(name.encode(), [32], 24, 32 * i) for i, name in enumerate(tensors)]
    return gguf(described, keys, b"".join(tensors.values()))


def gguf_text(name, text):
    return gguf_key(name.encode(), 8, gguf_string(text.encode()))


def index(**homes):
    return json.dumps({"metadata": {}, "weight_map": homes}).encode()


PICKLE = b"PK\x03\x04" + bytes(500)


class CheckpointTest(CommandTest):
    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return name

    def folder_of(self, *names, **contents):
        """A new folder. Each of `names` is a file whose one tensor, named as the file, holds that name."""
        folder = Path(tempfile.mkdtemp(dir=self.folder)).name
        for name in names:
            row = name.encode()
            whole = (
                gguf([(row, [len(row)], 24, 0)], data=row) if ".gguf" in name else safetensors(**{name: row})
            )
            self.write(f"{folder}/{name}", whole)
        for name, content in contents.items():
            self.write(f"{folder}/{name}", content)
        return folder

    def assert_loads(self, source, expected, *warnings, variant=None):
        """It gives those bytes, with one warning for each phrase and no others."""
        options = ["--variant", variant] if variant else []
        result = self.succeeds("load", source, *options, "--tensors=*", "--output=-")
        self.assertEqual(result.stdout, expected.encode() if isinstance(expected, str) else expected)
        given = [line for line in result.stderr.decode().splitlines() if "warning" in line]
        self.assertEqual(len(given), len(warnings), given)
        for number, words in enumerate(warnings):
            self.assertIn(words, given[number])

    def tensor_bytes(self, source, *options):
        return self.succeeds("load", source, *(options or ["--tensors", "*"]), "--output", "-").stdout

    def assert_unopened(self, source, *phrases):
        for words in phrases:
            self.assert_refused(1, words, "inspect", source)
        self.assert_refused(1, phrases[0], "load", source, "--tensors", "*")
