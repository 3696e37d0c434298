"""What several of the test files use."""

import json
import math
import mmap
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import torch

MB = 1 << 20
PRELUDE = "import os, signal, sys, threading, time, weightlift\npath = sys.argv[1]\n"


def make_cold(path):
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return path


def make_warm(path):
    path.read_bytes()
    return path


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def read_from_storage():
    return int(Path("/proc/self/io").read_text().split("read_bytes:")[1].split()[0])


def run(script, *arguments, status=0, **options):
    """In an interpreter of its own, where the first argument is `path`."""
    result = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(script), *arguments],
        capture_output=True,
        text=True,
        timeout=200,
        **options,
    )
    assert (result.returncode, result.stderr) == (status, "")
    return result.stdout


def write_holes(path, shapes):
    """A checkpoint of float32 zeros that takes no room on the drive."""
    header, end = {}, 0
    for name, shape in shapes.items():
        header[name] = {
            "dtype": "F32",
            "shape": shape,
            "data_offsets": [end, end := end + 4 * math.prod(shape)],
        }
    text = json.dumps(header).encode().ljust(4088)
    path.write_bytes(len(text).to_bytes(8, "little") + text)
    os.truncate(path, path.stat().st_size + end)
    return path


def bits(tensor):
    return (
        tensor.clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8).numpy().tobytes()
        if tensor.numel()
        else b""
    )


def assert_same(ours, theirs):
    assert (type(ours), ours.dtype, ours.shape) == (type(theirs), theirs.dtype, theirs.shape)
    is_same = bits(ours) == bits(theirs) if torch.is_tensor(ours) else ours.tobytes() == theirs.tobytes()
    assert is_same


def assert_all_same(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name in theirs:
        assert_same(ours[name], theirs[name])
