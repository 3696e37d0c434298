"""Runs one loader for peers.py, on each path that it reads: to the first GPU, or else the host."""

import importlib
import json
import mmap
import os
import sys
import time
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

Tensors = dict[str, torch.Tensor]
DEVICE = "cuda:0" if torch.cuda.is_available() else "cpu"
# Has PyTorch and malloc ask for huge pages, as we do. Faulting in small ones costs more than the read.
HUGE_PAGES = {"THP_MEM_ALLOC_ENABLE": "1", "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def whole_file(module: Any, path: str) -> Tensors:
    tensors: Tensors = module.load_file(path, device=DEVICE)
    return tensors


def with_pread(module: Any, path: str) -> Tensors:
    tensors: Tensors = module.load_file(path, device=DEVICE, backend="pread")
    return tensors


def mapped_and_copied(module: Any, path: str) -> Tensors:
    return {name: tensor.to(DEVICE, copy=True) for name, tensor in module.load_file(path).items()}


def mapped_and_touched(module: Any, path: str) -> Tensors:
    tensors = whole_file(module, path)
    for tensor in tensors.values():
        tensor.view(-1)[:: mmap.PAGESIZE // tensor.element_size()].sum()
    return tensors


def streamed_by_us(module: Any, path: str) -> Tensors:
    return dict(module.iter_tensors(path, device=DEVICE))


def streamed_by_runai(module: Any, path: str) -> Tensors:
    with module.SafetensorsStreamer() as streamer:
        streamer.stream_file(path, device=DEVICE)  # From 0.18, its tensors are the caller's to keep.
        return dict(streamer.get_tensors())


def opened_by_fastsafetensors(module: Any, path: str) -> Tensors:
    with module.fastsafe_open([path], device=DEVICE, nogds=True) as file:
        return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


def opened_by_instanttensor(module: Any, path: str) -> Tensors:
    with module.safe_open(path, framework="pt", device=0) as file:
        return dict(file.tensors())


class Loader(NamedTuple):
    module: str
    load: Callable[[Any, str], Tensors]
    environment: dict[str, str]
    fills_cache: bool = True
    needs_gpu: bool = False


def runai(strategy: str) -> Loader:
    return Loader(
        "runai_model_streamer",
        streamed_by_runai,
        {**HUGE_PAGES, "RUNAI_STREAMER_FS_STRATEGY": strategy},
        "buffered" in strategy,
    )


LOADERS = {
    "weightlift": Loader("weightlift.torch", whole_file, {}, fills_cache=False),
    "weightlift iter_tensors": Loader("weightlift", streamed_by_us, {}, fills_cache=False),
    "safetensors mmap, no copy": Loader("safetensors.torch", mapped_and_touched, {}),
    "safetensors mmap, copy": Loader("safetensors.torch", mapped_and_copied, {}),
    "  the same, huge pages": Loader("safetensors.torch", mapped_and_copied, HUGE_PAGES),
    "safetensors pread": Loader("safetensors.torch", with_pread, HUGE_PAGES),
    "runai direct": runai("io_uring_direct"),
    "runai buffered": runai("sync_buffered"),
    "fastsafetensors": Loader("fastsafetensors", opened_by_fastsafetensors, HUGE_PAGES),
    "instanttensor": Loader("instanttensor", opened_by_instanttensor, HUGE_PAGES, needs_gpu=True),
}


def status_bytes(label: str) -> int:
    return int(Path("/proc/self/status").read_text().split(label)[1].split()[0]) << 10


def measure(load: Callable[[], Tensors], checks_all: bool) -> dict[str, float]:
    torch.zeros(1, device=DEVICE)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    resident, cpu, start = status_bytes("VmRSS:"), time.process_time(), time.perf_counter()
    tensors = load()
    if DEVICE != "cpu":
        torch.cuda.synchronize()
    figures = {
        "seconds": time.perf_counter() - start,
        "CPU seconds": time.process_time() - cpu,
        "peak GB": (status_bytes("VmHWM:") - resident) / 1e9,
    }

    digest = 0
    for name in sorted(tensors):
        data = tensors[name].view(-1).view(torch.uint8)[:: 1 if checks_all else 4093]
        digest = zlib.crc32(data.cpu().contiguous().numpy(), digest)
    return {**figures, "digest": digest}


def main(name: str) -> None:
    """Each run is a fork, so that it has new memory and doesn't pay for the imports."""
    loader = LOADERS[name]
    module = importlib.import_module(loader.module)
    print(flush=True)
    for line in sys.stdin:
        path, checks_all = json.loads(line)
        if os.fork() == 0:
            print(json.dumps(measure(partial(loader.load, module, path), checks_all)), flush=True)
            os._exit(0)
        if os.wait()[1] != 0:
            sys.exit(f"{name} failed")
        print(flush=True)  # Its memory is free again.


if __name__ == "__main__":
    main(sys.argv[1])
