"""What several of the test files use."""

import ctypes
import datetime
import json
import math
import mmap
import multiprocessing
import os
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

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


def finish_filling():
    for thread in threading.enumerate():
        if thread.name == "weightlift-fill":
            thread.join(60)
            assert not thread.is_alive()


def cached_share(*paths):
    """Once the patch has stopped filling."""
    finish_filling()
    pages = b""
    for path in paths:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE) as mapping:
            pages += residency(ctypes.addressof(ctypes.c_char.from_buffer(mapping)), len(mapping))
    return pages.count(1) / len(pages)


def residency(address, size):
    """A byte for each page, which is 1 if that is in memory."""
    lead = address % mmap.PAGESIZE
    pages = ctypes.create_string_buffer(-(-(lead + size) // mmap.PAGESIZE))
    assert (
        ctypes.CDLL(None).mincore(ctypes.c_void_p(address - lead), ctypes.c_size_t(lead + size), pages) == 0
    )
    return pages.raw


def is_mapped(tensor):
    for line in Path("/proc/self/maps").read_text().splitlines():
        begin, end = (int(each, 16) for each in line.split()[0].split("-"))
        if begin <= tensor.data_ptr() < end:
            return line.split()[4] != "0"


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


def run_on_stand_in_gpu(script, path):
    """The script has the `driver`, and the file's tensors as `expected`."""
    stand_in = Path(__file__).parents[3] / "build/release/tests/stand_in/libcuda.so.1"
    if not stand_in.exists():
        pytest.skip("it needs the release preset's stand-in for the driver, which needs the CUDA toolkit")
    # The stand-in's device memory is the heap, so a CPU tensor can be laid over it.
    prelude = """
        import contextlib, ctypes, math, types, torch
        driver = ctypes.CDLL(sys.argv[2], ctypes.RTLD_GLOBAL)
        driver.cuCtxSetCurrent(None)
        def empty(shape, dtype, device):
            assert device == torch.device("cuda:0")
            address, size = ctypes.c_uint64(), math.prod(shape) * dtype.itemsize
            assert driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size)) == 0
            memory = (ctypes.c_char * size).from_address(address.value)
            return torch.frombuffer(memory, dtype=dtype).view(shape)
        expected = weightlift.torch.load_file(path)
        torch.empty, torch.cuda.device = empty, contextlib.nullcontext
        torch.Tensor.to = lambda tensor, *_, **__: tensor
        stream = types.SimpleNamespace(cuda_stream=0, device_index=0, query=bool)
        torch.cuda.current_stream = lambda: stream"""
    return run(prelude + script, path, stand_in)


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


def on_each_rank(ranks, tmp_path, body):
    """Gives what `body(rank)` returned or raised on each. A hang fails long before gloo gives up."""
    context = multiprocessing.get_context("fork")
    results = context.Queue()

    def work(rank):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.set_num_threads(1)
        dist.init_process_group("gloo", f"file://{tmp_path}/store", datetime.timedelta(hours=1), ranks, rank)
        try:
            outcome = body(rank)
        except BaseException as error:
            outcome = f"{type(error).__name__}: {error}"
        dist.barrier()  # The group is still in step.
        results.put((rank, outcome))

    workers = [context.Process(target=work, args=[rank]) for rank in range(ranks)]
    for worker in workers:
        worker.start()
    try:
        return [outcome for _, outcome in sorted(results.get(timeout=120) for _ in workers)]
    finally:
        for worker in workers:
            worker.kill()
            worker.join()
