"""Times opening a header of 100,000 tensors, beside the safetensors package.

Usage: open_header.py WEIGHTLIFT, in a folder on the drive. Our time is a whole run of the command that loads
one tensor, and theirs only the call that opens the file.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from rounds import make_cold

ROUNDS = 15


def cold_seconds(path: Path, action: Callable[[], object]) -> float:
    make_cold(path)
    start = time.perf_counter()
    opened = action()
    seconds = time.perf_counter() - start
    del opened
    return seconds


def main(weightlift: str) -> None:
    names = [f"model.layers.{i // 1000}.mlp.experts.{i % 1000}.down_proj.weight" for i in range(100_000)]
    with tempfile.TemporaryDirectory(dir=".") as folder:
        path = Path(folder) / "model.safetensors"
        safetensors.numpy.save_file({name: np.zeros((4, 8), np.float16) for name in names}, path)
        command = [weightlift, "load", str(path), "--tensors", names[-1]]
        rounds = [
            (
                cold_seconds(path, lambda: subprocess.check_output(command)),
                cold_seconds(path, lambda: safetensors.safe_open(path, "numpy")),
            )
            for _ in range(ROUNDS + 1)
        ][1:]
    print(f"weightlift: {statistics.median(ours for ours, _ in rounds) * 1000:.0f} ms")
    print(f"safetensors: {statistics.median(theirs for _, theirs in rounds) * 1000:.0f} ms")
    print(f"their time over ours: {statistics.median(theirs / ours for ours, theirs in rounds):.2f}")


if __name__ == "__main__":
    main(sys.argv[1])
