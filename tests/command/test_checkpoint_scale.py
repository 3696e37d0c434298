"""Large counts, under the process's real limits."""

import os
import resource
import struct
import unittest

from checkpoints import (
    CheckpointTest,
    gguf,
    gguf_key,
    gguf_part,
    gguf_string,
    index,
    safetensors,
    safetensors_from,
)

SANITIZED = "-fsanitize" in os.environ["WEIGHTLIFT_FLAGS"]


def with_soft_limit(kind, most):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (most, resource.getrlimit(kind)[1]))}


def array(name, kind, count, element):
    return gguf_key(name, 9, struct.pack("<IQ", kind, count) + element * count)


def members(count, value, prefix=b""):
    return b"{" + b",".join(b'"%s%x":%s' % (prefix, number, value) for number in range(count)) + b"}"


class Descriptors(CheckpointTest):
    def test_more_shards_than_descriptors(self):
        count = 1148
        homes = {}
        for number in range(count):
            row = {f"t{number}": self.content[32 * number : 32 * number + 32]}
            part = f"model-{number + 1:05}-of-{count:05}"
            self.write(f"g/{part}.gguf", gguf_part(number, count, count, **row))
            self.write(f"s/{part}.safetensors", safetensors(**row))
            homes[f"t{number}"] = f"{part}.safetensors"
        self.write("s/model.safetensors.index.json", index(**homes))
        for source in "g", "s":
            for limit in 1024, 64:
                result = self.succeeds(
                    "load", source, "--output=out", **with_soft_limit(resource.RLIMIT_NOFILE, limit)
                )
                self.assertEqual(
                    (result.stderr, (self.folder / "out").read_bytes()), (b"", self.content[: 32 * count])
                )

    def test_a_process_that_has_few_descriptors_left(self):
        names = [f"model-{number:02}-of-60.safetensors" for number in range(1, 61)]
        folder = self.folder_of(*names)
        held = [self.descriptor(self.model) for _ in range(900)]
        limit = with_soft_limit(resource.RLIMIT_NOFILE, len(held) + 24)
        for _ in range(5):
            self.succeeds("load", folder, "--output=out", pass_fds=held, **limit)
            self.assertEqual((self.folder / "out").read_text(), "".join(names))

    def test_the_first_fault_is_named_whichever_thread_finds_one(self):
        names = [f"model-{number:03}-of-100.safetensors" for number in range(1, 101)]
        folder = self.folder_of(*names[:40], **dict.fromkeys(names[40:], b"<html>"))
        for _ in range(10):
            self.assert_refused(1, names[40], "inspect", folder)


@unittest.skipIf(SANITIZED, "a sanitizer needs all the address space")
class Limits(CheckpointTest):
    def check(self, words, source):
        self.assert_refused(1, words, "inspect", source, **with_soft_limit(resource.RLIMIT_AS, 400_000 << 10))

    def test_json(self):
        tensors = members(2_000_001, b'{"dtype":"U8","shape":[0]}')
        listing = b'{"weight_map":' + members(2_000_001, b'"s"', b"layers.") + b"}"
        for words, content in (
            ("2000000 tensors", safetensors_from(tensors)),
            (
                "4000000 metadata values",
                safetensors_from(b'{"__metadata__":' + members(4_000_001, b'""') + b"}"),
            ),
            ("64 dimensions", safetensors_from(b'{"t":{"shape":[' + b"1," * 49_000_000 + b"1]}}")),
            ("64 levels", safetensors_from(b'{"t":' + b"[" * 99_000_000)),
            ("2000000 tensors", listing),
            ("2000000 tensors", listing.decode().encode("utf-16")),
        ):
            with self.subTest(words):
                self.check(f"limit of {words}", self.write("big", content))

    def test_tensors_over_several_shards(self):
        content = safetensors_from(members(1_100_000, b'{"dtype":"U8","shape":[0],"data_offsets":[0,0]}'))
        names = "model-1-of-2.safetensors", "model-2-of-2.safetensors"
        self.check("limit of 2000000 tensors", self.folder_of(**dict.fromkeys(names, content)))

    def test_gguf(self):
        for words, content in (
            (
                "16000000 metadata values",
                gguf(keys=[array(b"%d" % key, 0, 3_900_000, b"x") for key in range(5)]),
            ),
            (
                "16000000 metadata values",
                gguf(keys=[array(b"a", 9, 15_000_000, struct.pack("<IQ", 0, 1) + b"x")]),
            ),
            ("268435456 bytes", gguf(keys=[array(b"a", 8, 2_500_000, gguf_string(bytes(100)))])),
        ):
            with self.subTest(words):
                self.check(f"limit of {words}", self.write("big", content))

    def test_a_vocabulary_of_two_million_tokens_is_inside_them(self):
        tokens = 2_000_000
        keys = [
            array(b"tokenizer.ggml.tokens", 8, tokens, gguf_string(b"a-longish-token")),
            array(b"tokenizer.ggml.scores", 6, tokens, bytes(4)),
            array(b"tokenizer.ggml.token_type", 5, tokens, bytes(4)),
            array(b"tokenizer.ggml.merges", 8, 3 * tokens, gguf_string(b"a-longish -token")),
        ]
        self.assert_loads(self.write("big", gguf([(b"t", [3], 24, 0)], keys, b"abc")), b"abc")


if __name__ == "__main__":
    unittest.main()
