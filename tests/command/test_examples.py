import subprocess
import unittest
from pathlib import Path

from harness import WEIGHTLIFT, CommandTest


class Examples(CommandTest):
    def lines_of(self, example):
        program = Path(WEIGHTLIFT).with_name(example)
        return subprocess.check_output([program, self.model], text=True, timeout=200).splitlines()

    def test_pack_operands(self):
        offset = 0
        for line in self.lines_of("pack_operands"):
            length, _, _, place, total = line.replace(":", "").split()
            self.assertEqual(int(place) % 128, 0)
            self.assertEqual(int(total), sum(self.content[offset : offset + int(length)]))
            offset += int(length)
        self.assertEqual(offset, len(self.content))

    def test_stream_layers(self):
        sums = [sum(self.content[layer << 20 : (layer + 1) << 20]) for layer in range(3)]
        self.assertEqual(self.lines_of("stream_layers"), [f"layer {i}: {s}" for i, s in enumerate(sums)])


if __name__ == "__main__":
    unittest.main()
