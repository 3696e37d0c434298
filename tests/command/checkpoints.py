"""Writers of checkpoints, sound or not, and a base for the tests that open them."""

import json
import struct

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


class CheckpointTest(CommandTest):
    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        return name

    def tensor_bytes(self, source, *options):
        return self.succeeds("load", source, *(options or ["--tensors", "*"]), "--output", "-").stdout

    def assert_unopened(self, source, *phrases):
        for words in phrases:
            self.assert_refused(1, words, "inspect", source)
        self.assert_refused(1, phrases[0], "load", source, "--tensors", "*")
