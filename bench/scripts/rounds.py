"""Interleaved rounds of whole programs, by the method of the C++ suites."""

import argparse
import contextlib
import gc
import json
import mmap
import os
import random
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

Figures = dict[str, float]
FOR_EVERY_WORKER = {
    # LLVM's OpenMP would spin for 200 ms. This is enough to keep its threads awake between calls.
    "KMP_BLOCKTIME": "10",
    # PyTorch's usual look for a GPU would keep the worker's forks from using it.
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
}


def parse_arguments(description: str) -> argparse.Namespace:
    """FOLDER [--rounds N] [--through MOUNT] [--only REGEX]"""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--through", type=Path)
    parser.add_argument("--only", default="")
    return parser.parse_args()


def make_cold(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def make_warm(path: Path) -> None:
    block = bytearray(8 << 20)
    with path.open("rb", buffering=0) as file:
        while file.readinto(block):
            pass


def reclaim_from_host(size: int) -> None:
    """A virtual machine may give free memory back, and the next to touch it would wait for the host."""
    with mmap.mmap(-1, size + size // 16, mmap.MAP_PRIVATE) as memory:
        with contextlib.suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(-(-len(memory) // mmap.PAGESIZE))


def run_fio(path: Path, *options: str) -> Figures:
    """Direct reads that keep nothing. They are only a limit with huge pages."""
    make_cold(path)
    common = "--name=limit --filename=/dev/stdin --readonly --direct=1 --iomem_align=2m --ioengine=io_uring"
    command = ["fio", *common.split(), f"--size={path.stat().st_size}", *options, "--output-format=json"]
    with path.open("rb") as file:
        output = subprocess.check_output(
            command, stdin=file, env={**os.environ, "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
        )
    read = json.loads(output)["jobs"][0]["read"]
    return {"seconds": read["io_bytes"] / read["bw_bytes"]}


class Worker:
    """A script in this folder that calls `serve`, in a process of its own."""

    def __init__(self, script: str, environment: Mapping[str, str] | None = None) -> None:
        self.process = subprocess.Popen(
            [sys.executable, str(Path(__file__).with_name(script))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, **(environment or {}), **FOR_EVERY_WORKER},
        )

    def run(self, *arguments: object) -> Figures:
        assert self.process.stdout is not None
        print(json.dumps(arguments), file=self.process.stdin, flush=True)
        figures: Figures = json.loads(self.process.stdout.readline())
        self.process.stdout.readline()
        return figures


def serve(measure: Callable[..., Figures]) -> None:
    """Answers a Worker. Each run is a fork, so that it has new memory and doesn't pay for the imports."""
    gc.freeze()  # Or a collection in a child would copy all that it has inherited.
    for line in sys.stdin:
        if os.fork() == 0:
            print(json.dumps(measure(*json.loads(line))), flush=True)
            os._exit(0)
        if os.wait()[1] != 0:
            sys.exit(f"{line.strip()} failed")
        print(flush=True)  # Its memory is free again.


class Race:
    """Runs a warm-up round and then `rounds` more, each in a shuffled order."""

    def __init__(self, entrants: Mapping[str, Callable[[], Figures]], rounds: int) -> None:
        self.runs: dict[str, list[Figures]] = {name: [] for name in entrants}
        order = list(entrants)
        for round_number in range(rounds + 1):
            random.shuffle(order)
            for name in order:
                figures = entrants[name]()
                if round_number > 0:
                    self.runs[name].append(figures)

    def median(self, name: str, figure: str) -> float:
        return statistics.median(run[figure] for run in self.runs[name])

    def over_ours(self, name: str, figure: str) -> float:
        """Pairing the rounds cancels the noise that they share."""
        pairs = zip(self.runs[name], self.runs["weightlift"], strict=True)
        return statistics.median(theirs[figure] / ours[figure] for theirs, ours in pairs)

    def show(self, title: str) -> None:
        figures = list(self.runs["weightlift"][0])
        print(f"\n{title}: medians, and in brackets the median of each round's ratio to ours")
        print(" " * 28 + "".join(f"{figure:>30}" for figure in figures))
        for name, runs in self.runs.items():
            cells = [
                f"{self.median(name, each):.4f} ({self.over_ours(name, each):.2f}x)"
                if each in runs[0]
                else ""
                for each in figures
            ]
            print(f"{name:28}" + "".join(f"{cell:>30}" for cell in cells), flush=True)
