"""One file: what is listed and loaded, and what is refused."""

import hashlib
import json
import pickle
import struct
import unittest

from checkpoints import CheckpointTest, entry, gguf, gguf_key, gguf_string, safetensors, safetensors_from


class Sound(CheckpointTest):
    def test_safetensors_by_any_name_with_odd_offsets_and_dtypes(self):
        header = {
            "floats": entry("F32", [2, 1], 3, 11),
            "__metadata__": {"format": "pt", "note": "two\nlines", "step": 5},
            "bytes": entry("U8", [3], 0, 3),
            "f4": entry("F4", [3], 11, 13),
            "f6": entry("F6_E2M3", [4], 13, 16),
            "f8": entry("F8_E8M0", [], 16, 17),
            "novel": entry("Q3_NEW", [100], 17, 24),
            "empty": entry("BF16", [0, 4], 11, 11),
        }
        for before, after in (b"", b""), (b" \n", b"\t "), (b" " * 5000, b""), (b"", b"\0\0\0"):
            text = before + json.dumps(header).encode() + after
            source = self.write("weights.gguf", safetensors_from(text, self.content[:24]))
            listed = self.json_of("inspect", source)
            self.assertEqual(listed["format"], "safetensors")
            self.assertEqual(listed["metadata"], {"format": "pt", "note": "two\nlines", "step": "5"})
            names = [tensor["name"] for tensor in listed["tensors"]]
            self.assertEqual(names, ["bytes", "floats", "empty", "f4", "f6", "f8", "novel"])
            floats = {"name": "floats", "dtype": "F32", "shape": [2, 1], "file": source, "bytes": 8}
            self.assertEqual(listed["tensors"][1], {**floats, "offset": 8 + len(text) + 3})
            self.assertEqual(self.tensor_bytes(source), self.content[:24])

    def test_gguf_with_each_kind_of_value_and_an_unknown_type(self):
        numbers = {0: ("B", 200), 1: ("b", -2), 2: ("H", 60000), 3: ("h", -3), 4: ("I", 2**32 - 1)}
        numbers |= {5: ("i", -4), 6: ("f", 0.5), 7: ("?", True), 10: ("Q", 2**64 - 1), 11: ("q", -5)}
        numbers |= {12: ("d", 0.1)}
        keys = [gguf_key(b"%d" % k, k, struct.pack("<" + form, v)) for k, (form, v) in numbers.items()]
        nested = struct.pack("<IQ", 9, 1) + struct.pack("<IQ", 8, 2) + gguf_string(b"a") + gguf_string(b"")
        keys += [gguf_key(b"nested", 9, nested), gguf_key(b"general.alignment", 4, struct.pack("<I", 64))]
        keys += [gguf_key(b"nan", 6, struct.pack("<f", float("nan")))]
        tensors = [(b"novel", [7], 99, 128), (b"q", [32, 2], 8, 0)]
        expected = {str(kind): value for kind, (_, value) in numbers.items()}
        expected |= {"nested": [["a", ""]], "general.alignment": 64, "nan": None}
        for version in 2, 3:
            source = self.write("weights", gguf(tensors, keys, self.content[:192], version, 64))
            result = self.succeeds("inspect", source, "--json")
            listed = json.loads(result.stdout)
            self.assertEqual((listed["format"], listed["metadata"]), ("gguf", expected))
            described = [(t["name"], t["dtype"], t["shape"], t["bytes"]) for t in listed["tensors"]]
            self.assertEqual(described, [("q", "Q8_0", [2, 32], 68), ("novel", "TYPE_99", [7], 64)])
            self.assertIn(b"TYPE_99", result.stderr)
            self.assertEqual(self.tensor_bytes(source), self.content[:68] + self.content[128:192])

    def test_no_tensors(self):
        for content in safetensors(), gguf():
            self.assertEqual(self.json_of("inspect", self.write("none", content))["tensors"], [])
            self.assertEqual(self.tensor_bytes("none"), b"")

    def test_extra_bytes_get_a_warning_and_padding_does_not(self):
        padded = gguf([(b"t", [3], 24, 0)], data=b"abc" + bytes(29))
        for content in safetensors(t=b"abc"), padded:
            self.json_of("inspect", self.write("exact", content))
            result = self.succeeds(
                "load", self.write("long", content + b"12345"), "--tensors=t", "--output=-"
            )
            self.assertEqual(result.stdout, b"abc")
            self.assertIn(b"warning: 'long' has 5 extra bytes", result.stderr)

    def test_names_stay_text(self):
        name = 'a\x1b[31m\0\x7f\x9b\u202e"\\\n\u00e9'
        self.write("s", safetensors_from({"__metadata__": {name: name}, name: entry(name, [1], 0, 1)}, b"x"))
        self.write("g", gguf([(name.encode() + b"\xff", [1], 24, 0)], data=b"x"))
        self.assertEqual(self.json_of("inspect", "s")["tensors"][0]["name"], name)
        self.assertEqual(self.json_of("inspect", "g")["tensors"][0]["name"], name + "\\xff")
        for arguments in ["s"], ["g"], ["s", "--json"]:
            shown = self.succeeds("inspect", *arguments).stdout.decode()
            self.assertNotRegex(shown, "[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")
        self.assertEqual(self.tensor_bytes("g"), b"x")

    def test_the_table(self):
        lines = self.succeeds("inspect", self.write("s", safetensors(a=b"12", b=b"3"))).stdout.splitlines()
        self.assertEqual(lines[0], b"safetensors: 2 tensors, 3 B, in 1 file")
        self.assertRegex(lines[-1], rb"^  b +U8 +\[1\] +\d+ +1$")

    def test_selections(self):
        content = safetensors(**{"l.0.w": b"a", "l.1.w": b"bb", "l.1.b": b"c", "x[0]": b"d"})
        source = self.write("s", content)
        self.assertEqual(self.tensor_bytes(source, "--tensors", "l.*.w"), b"abb")
        self.assertEqual(
            self.tensor_bytes(source, "--tensors", "x[0]", "--tensors", "l.1.?", "--tensors", "*b"), b"bbcd"
        )
        self.assertEqual(self.tensor_bytes(source, "--tensors", "*", "--into", "memfd"), b"abbcd")
        self.assertEqual(
            self.tensor_bytes(self.write("apk", b"zip" + content), "--offset=3", "--tensors=*"), b"abbcd"
        )
        self.assertEqual(self.json_of("load", "--tensors", "l.1.*", source)["bytes"], 3)
        self.assertEqual(
            self.tensor_bytes(self.write("e", safetensors(**{"w[0]": b"a", "w0": b"b"})), "--tensors=w[0]"),
            b"a",
        )
        self.assert_refused(1, "matches 'l.2.*'", "load", source, "--tensors", "l.2.*")
        fd = self.descriptor(self.folder / source)
        self.assertEqual(len(self.json_of("inspect", f"fd:///{fd}", pass_fds=[fd])["tensors"]), 4)
        self.assertEqual(self.json_of("load", f"fd:///{fd}", "--tensors=*", pass_fds=[fd])["bytes"], 5)

    def test_sha256(self):
        digest = hashlib.sha256(self.content).hexdigest()
        for into in "host", "memfd":
            self.assertEqual(
                self.tensor_bytes(self.model, "--sha256", digest.upper(), "--into", into), self.content
            )
        wrong = "0" * 64
        self.assert_refused(
            1,
            f"'model.bin' has the SHA-256 {digest}, not {wrong}",
            "load",
            "model.bin",
            "--sha256",
            wrong,
            "--output=out",
        )
        self.assertFalse((self.folder / "out").exists())
        self.succeeds("load", self.write("empty", b""), "--sha256", hashlib.sha256().hexdigest())
        self.assert_refused(2, "64 hexadecimal", "load", self.model, "--sha256", "abc")
        self.assert_refused(2, "--tensors", "load", self.model, "--sha256", digest, "--tensors", "*")
        self.assert_refused(2, "one file", "load", ".", "--sha256", digest)


class Unsound(CheckpointTest):
    def check(self, cases):
        for words, content in cases:
            with self.subTest(words):
                self.assert_unopened(self.write("model.safetensors", content), words, "'model.safetensors'")

    def test_other_things_under_a_models_name(self):
        pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"
        cases = [
            ("Git LFS pointer, not a model: download the real file", pointer.encode()),
            ("Git LFS", pointer.replace("\n", "\r\n").encode("utf-8-sig")),
            ("UTF-16 text, not a model", pointer.encode("utf-16")),
            ("text, not a model", b"GGUF models are \x1b[1mgated\x1b[0m"),
            ("web page", b"\n<!DOCTYPE html><html>"),
            ("'Entry not found'): download the real file", b"Entry not found"),
            ("download the real file", b"404"),
            ("JSON text", b'{"error": "Access is restricted"}'),
            ("JSON text", b"{'not': 'even JSON'}"),
            ("pickle", pickle.dumps({"weight": 1}, 2)),
            ("pickle", b"PK\x03\x04\0\0\x08\x08" + bytes(100)),
            ("NumPy array (.npy)", b"\x93NUMPY\x01\0v\0{'descr': '<f4'}"),
            ("NumPy archive (.npz)", b"PK\x03\x04" + bytes(22) + b"\x05\0\0\0w.npy" + bytes(50)),
            ("ONNX model", b"\x08\x08\x12\x07pytorch\x1a\x052.1.0:" + self.content[:99]),
            ("ONNX model", b"\x08\x0a:\xb0\x02\x0a" + self.content[:99]),
            ("only zeros", bytes(5000)),
            ("empty", b""),
            ("neither safetensors nor GGUF", self.content[:5000]),
            ("big-endian", b"GGUF" + struct.pack(">IQQ", 3, 0, 0)),
            ("version 1", gguf(version=1)),
            ("version 4", gguf(version=4)),
        ]
        self.check(cases)
        for _, content in cases:
            self.assertEqual(self.succeeds("load", self.write("raw", content), "--output=-").stdout, content)

    def test_a_header_length_may_spell_the_start_of_another_kind_of_file(self):
        header = b'{"t": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}'
        for start in b"\x80\x02", b"\x1f\x8b", b"\xff\xfe", b"\xfe\xff", b"\xef\xbb\xbf", b"{\n", b"<?":
            with self.subTest(start):
                content = safetensors_from(header.ljust(int.from_bytes(start, "little")), b"!")
                self.assertEqual(self.tensor_bytes(self.write("s", content)), b"!")

    def test_cut_short_anywhere(self):
        for content in safetensors(t=self.content[:8192]), gguf([(b"t", [8192], 24, 0)], data=bytes(8192)):
            self.check([("1 byte missing", content[:-1]), ("5000 bytes missing", content[:-5000])])
            for size in range(1, len(content) - 8192):
                self.assert_refused(1, "cut short", "inspect", self.write("cut", content[:size]))

    def test_cut_short_in_a_tensor_of_an_unknown_type(self):
        alone = gguf([(b"a", [4096], 99, 0)], data=bytes(96))
        second = gguf([(b"a", [4096], 99, 0), (b"b", [4096], 99, 4096)], data=bytes(8000))
        self.check([("at least 416 bytes missing", alone), ("at least 160 bytes missing", second)])

    def test_plain_load_warns_of_a_failed_download(self):
        for words, content in (
            (b"Git LFS", b"version https://git-lfs"),
            (b"cut short", safetensors(t=b"ab")[:-1]),
        ):
            result = self.succeeds("load", self.write("model.safetensors", content), "--output=-")
            self.assertEqual(result.stdout, content)
            self.assertIn(words, result.stderr)
        self.json_of("load", self.write("random.gguf", self.content))

    def test_safetensors_that_contradicts_itself(self):
        def one(*fields):
            return safetensors_from({"t": entry(*fields)}, bytes(16))

        twice = json.dumps({"t": entry("U8", [1], 0, 1), "u": entry("U8", [1], 1, 2)}).replace('"u"', '"t"')
        self.check(
            [
                (
                    "overlaps",
                    safetensors_from({"a": entry("U8", [8], 0, 8), "b": entry("U8", [2], 7, 9)}, bytes(9)),
                ),
                ("has 16 bytes, and its shape [3] of F32 needs 12", one("F32", [3], 0, 16)),
                ("overflows", one("U8", [2**32, 2**32], 0, 0)),
                ("overflows", one("F64", [2**61], 0, 0)),
                ("overflows", one("NEW", [2**63, 2], 0, 16)),
                ("overflows", one("U8", [1], 2**64 - 2, 2**64 - 1)),
                ("overflows", one("U8", [2**64], 0, 16)),
                ("shape", one("U8", [-1], 0, 16)),
                ("shape", one("U8", [16.5], 0, 16)),
                ("data_offsets", one("U8", [0], 9, 8)),
                ("dtype", safetensors_from({"t": 5})),
                ("twice", safetensors_from(twice.encode(), b"ab")),
                ("not a complete JSON object", safetensors_from(b'{"t": {')),
                ("not UTF-8", safetensors_from(b'{"\xff": 1}')),
            ]
        )

    def test_gguf_that_contradicts_itself(self):
        self.check(
            [
                ("overlaps", gguf([(b"a", [64], 24, 0), (b"b", [32], 24, 32)], data=bytes(64))),
                ("overlaps", gguf([(b"a", [1], 99, 0), (b"b", [1], 99, 0)], data=bytes(64))),
                ("overflows", gguf([(b"a", [2**32, 2**32], 0, 0)])),
                ("overflows", gguf([(b"a", [1], 0, 2**64 - 32)])),
                ("twice", gguf([(b"a", [1], 24, 0), (b"a", [1], 24, 32)], data=bytes(64))),
                ("twice", gguf(keys=[gguf_key(b"k", 0, b"1")] * 2)),
                ("unknown type 13", gguf(keys=[gguf_key(b"k", 13, b"1")])),
                ("general.alignment", gguf(keys=[gguf_key(b"general.alignment", 4, bytes(4))])),
            ]
        )

    def test_limits(self):
        self.check(
            [
                ("limit of 100000000 bytes", struct.pack("<Q", 100_000_001) + b"{}"),
                ("limit of 100000000 bytes", struct.pack("<Q", 2**64 - 1) + b'{"t":{}}'),
                ("levels of nesting", safetensors_from(b'{"t":' + b"[" * 100_000 + b"]" * 100_000 + b"}")),
                ("64 dimensions", safetensors_from({"t": entry("U8", [1] * 65, 0, 1)}, b"x")),
                ("2000000 tensors", b"GGUF" + struct.pack("<IQQ", 3, 2**62, 0)),
                ("metadata values", b"GGUF" + struct.pack("<IQQ", 3, 0, 2**62)),
                ("metadata values", gguf(keys=[gguf_key(b"k", 9, struct.pack("<IQ", 0, 2**40))])),
                ("bytes for a header", gguf(keys=[struct.pack("<Q", 2**64 - 1)])),
                ("levels of nesting", gguf(keys=[gguf_key(b"k", 9, struct.pack("<IQ", 9, 1) * 100_000)])),
            ]
        )


if __name__ == "__main__":
    unittest.main()
