"""GGUF files from forks of ggml, whose tensors have sizes that their types don't tell."""

import unittest

from checkpoints import CheckpointTest, gguf

F32, Q4_0, Q8_1, Q1_0, Q2_0, NOVEL = 0, 2, 9, 41, 42, 146
NORM = ([8], F32, 32)


class Forks(CheckpointTest):
    def packed(self, *tensors):
        """Each is its dimensions (innermost first), its type, and the bytes that it takes with padding."""
        described, offset = [], 0
        for number, (dimensions, kind, size) in enumerate(tensors):
            described.append((b"t%d" % number, dimensions, kind, offset))
            offset += size
        return gguf(described, data=self.content[:offset])

    def assert_loads_by_offsets(self, tensors, dtypes, *warnings):
        source = self.write("model.gguf", self.packed(*tensors))
        self.assert_loads(source, self.content[: sum(size for *_, size in tensors)], *warnings)
        listed = self.succeeds("inspect", source).stdout.decode().splitlines()[-len(tensors) :]
        self.assertEqual([line.split()[1] for line in listed], dtypes)

    def assert_refused_without_blame(self, tensors, words):
        source = self.write("model.gguf", self.packed(*tensors))
        self.assert_unopened(source, words, "a fork of ggml")
        self.assertNotRegex(self.run_command("inspect", source).stderr.decode(), "damaged|cut short")

    def test_a_header_in_each_row_or_after_each_tensor(self):
        shapes = (2048, 256), (4096, 128), (256, 64), (8192, 8), (256, 2048)
        for in_row, in_tensor in (4, 0), (32, 0), (0, 32), (2, 128):
            sized = [([c, r], NOVEL, -(-(r * (in_row + c // 2) + in_tensor) // 32) * 32) for c, r in shapes]
            for first in sized:
                for last in sized:
                    self.assert_loads_by_offsets([first, last], ["TYPE_146"] * 2, "unknown here")

    def test_such_a_file_that_is_cut_short_is_still_refused(self):
        whole = self.packed(([2048, 256], NOVEL, 263_168), ([4096, 128], NOVEL, 262_656))
        self.assert_unopened(self.write("cut.gguf", whole[:-20_000]), "cut short")

    def test_a_known_number_with_other_blocks(self):
        for tensors, dtypes, name in (
            ([([128, 64], Q2_0, 64 * 34), NORM], ["TYPE_42", "F32"], "Q2_0"),
            (
                [([128, 64], Q2_0, 64 * 34), NORM, ([128, 32], Q2_0, 32 * 34)],
                ["TYPE_42", "F32", "TYPE_42"],
                "Q2_0",
            ),
            ([([3200], Q8_1, 4000), ([32, 16], Q4_0, 288)], ["TYPE_9", "Q4_0"], "Q8_1"),
            ([([32], Q8_1, 64), ([3200], Q8_1, 4000), NORM], ["TYPE_9", "TYPE_9", "F32"], "Q8_1"),
            ([NORM, ([96, 16], Q1_0, 288)], ["F32", "TYPE_41"], "Q1_0"),
            ([NORM, ([1024, 256], Q8_1, 8192 * 40)], ["F32", "TYPE_9"], "Q8_1"),
        ):
            with self.subTest(dtypes):
                self.assert_loads_by_offsets(tensors, dtypes, f"the number of {name} and other blocks")

    def test_offsets_that_leave_it_open(self):
        right, small, large = (([32, 64], Q4_0, 64 * size) for size in (18, 17, 19))
        self.assert_refused_without_blame(
            [right, small, NORM], "'t1' takes up 1088 bytes, and its shape of Q4_0 needs 1152"
        )
        self.assert_refused_without_blame([([32, 64], Q4_0, 4096), right], "takes up 4096 bytes")
        self.assert_refused_without_blame([small, large, NORM], "takes up 1088 bytes")
        self.assert_refused_without_blame([large, ([8], F32, 4096), NORM], "takes up 1216 bytes")
        self.assert_refused_without_blame([small, ([8], F32, 96)], "takes up 1088 bytes")
        self.assert_refused_without_blame([([16, 2], Q4_0, 32), ([8], F32, 64), NORM], "whole Q4_0 blocks")
        self.assert_refused_without_blame([NORM, small], "finish the download; if it is whole")
        self.assert_unopened(
            self.write("cut.gguf", self.packed(right, right)[:-64]), "cut short, with 64 bytes"
        )

    def test_bytes_after_a_quantised_tensor_leave_its_type_alone(self):
        large = [1024, 256], Q4_0, 8192 * 18
        for count, extra in (1, 512), (1, 1024), (2, 8192):
            source = self.write("model.gguf", self.packed(*[large] * count) + bytes(extra))
            self.assert_loads(source, self.content[: count * 8192 * 18], f"{extra} extra bytes")


if __name__ == "__main__":
    unittest.main()
