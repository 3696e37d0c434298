"""The calls that calls.py times. Run as a program, it serves them, with both packages imported.

A case takes `weightlift` or `safetensors` and a path, does its set-up, and gives the function to time. Where
safetensors gives a view of its mapping, the case copies it, so that both give memory that the caller owns.
"""

import random
import time
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import safetensors.torch
import torch

import weightlift.torch
from rounds import serve

Timed = Callable[[], Iterable[torch.Tensor]]
PACKAGES = {"weightlift": weightlift, "safetensors": safetensors}
RANDOM_ROWS = 4096


def owned(package: Any, tensor: torch.Tensor) -> torch.Tensor:
    return tensor if package is weightlift else tensor.clone(memory_format=torch.contiguous_format)


def whole_file(package: Any, path: str) -> Timed:
    return lambda: [owned(package, tensor) for tensor in package.torch.load_file(path).values()]


def one_by_one(
    package: Any, path: str, shuffles: bool = False, threads: int = 1, keeps: bool = True
) -> Timed:
    def load() -> list[torch.Tensor]:
        with package.safe_open(path, "pt") as file:
            names = file.keys()
            if shuffles:
                random.Random(0).shuffle(names)

            def take(name: str) -> torch.Tensor:
                return owned(package, file.get_tensor(name))

            if not keeps:
                return [torch.tensor(sum(take(name).numel() for name in names))]
            if threads == 1:
                return [take(name) for name in names]
            with ThreadPoolExecutor(threads) as pool:
                return list(pool.map(take, names))

    return load


def shards(package: Any, path: str, dimension: int, ranks: int) -> Timed:
    def load() -> list[torch.Tensor]:
        tensors = []
        with package.safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118
                stored = file.get_slice(name)
                shape = stored.get_shape()
                cut = (
                    (slice(None),) * dimension + (slice(0, shape[dimension] // ranks),) if shape[1:] else ...
                )
                tensors.append(owned(package, stored[cut]))
        return tensors

    return load


def small_calls(package: Any, path: str, reopens: bool) -> Timed:
    """A thousandth of the time is one call's."""
    held = package.safe_open(path, "pt")
    (name,) = held.keys()

    def load() -> list[torch.Tensor]:
        for _ in range(1000):
            tensor = owned(package, (package.safe_open(path, "pt") if reopens else held).get_tensor(name))
        return [tensor]

    load()
    return load


def random_rows(package: Any, path: str) -> Timed:
    table = package.safe_open(path, "pt").get_slice("table")
    rows = random.Random(0).sample(range(table.get_shape()[0]), RANDOM_ROWS)
    table[[0, 1]]  # A table is looked into again and again, so the first call isn't timed.
    return lambda: [table[rows]]


def into_model(package: Any, path: str) -> Timed:
    model = torch.nn.Module()
    with weightlift.safe_open(path, "pt") as file:
        for name in file.keys():  # noqa: SIM118
            *owners, leaf = name.split(".")
            module = model
            for owner in owners:
                if not hasattr(module, owner):
                    module.add_module(owner, torch.nn.Module())
                module = getattr(module, owner)
            zeros = torch.zeros(file.get_slice(name).get_shape(), dtype=torch.bfloat16)
            module.register_parameter(leaf, torch.nn.Parameter(zeros))

    def load() -> Iterable[torch.Tensor]:
        package.torch.load_model(model, path)
        return (parameter.detach() for parameter in model.parameters())

    return load


def with_cast(package: Any, path: str, dtype: torch.dtype) -> Timed:
    if package is weightlift:
        return lambda: weightlift.torch.load_file(path, dtype=dtype).values()
    return lambda: [tensor.to(dtype) for tensor in package.torch.load_file(path).values()]


def cast_alone(_: Any, path: str, dtype: torch.dtype) -> Timed:
    tensors = weightlift.torch.load_file(path)
    return lambda: [tensor.to(dtype) for tensor in tensors.values()]


def pickled(package: Any, path: str, maps: bool = False) -> Timed:
    if package is weightlift:
        return lambda: weightlift.torch.load_file(path).values()
    if maps:
        return lambda: [each.clone() for each in torch.load(path, weights_only=True, mmap=True).values()]
    return lambda: torch.load(path, weights_only=True).values()


CASES: dict[str, Callable[[Any, str], Timed]] = {
    "load_file": whole_file,
    "in order": one_by_one,
    "in order, dropped": partial(one_by_one, keeps=False),
    "shuffled": partial(one_by_one, shuffles=True),
    "4 threads": partial(one_by_one, threads=4),
    "4 threads, shuffled": partial(one_by_one, shuffles=True, threads=4),
    "half the rows": partial(shards, dimension=0, ranks=2),
    "half the columns": partial(shards, dimension=1, ranks=2),
    "an eighth of the rows": partial(shards, dimension=0, ranks=8),
    "an eighth of the columns": partial(shards, dimension=1, ranks=8),
    "1,000 small calls": partial(small_calls, reopens=False),
    "1,000 small calls, each opening": partial(small_calls, reopens=True),
    "random rows": random_rows,
    "load_model": into_model,
    "to float16": partial(with_cast, dtype=torch.float16),
    "to float32": partial(with_cast, dtype=torch.float32),
    "to float16, the cast alone": partial(cast_alone, dtype=torch.float16),
    "to float32, the cast alone": partial(cast_alone, dtype=torch.float32),
    "pickle": pickled,
    "pickle, mapped and copied": partial(pickled, maps=True),
}


def measure(package: str, case: str, path: str) -> dict[str, float]:
    torch.ones(1 << 20).clone()  # Starts PyTorch's threads.
    load = CASES[case](PACKAGES[package], path)
    time.sleep(0.02)  # Until they have stopped spinning.
    start = time.perf_counter()
    tensors = load()
    seconds = time.perf_counter() - start
    samples = (tensor.reshape(-1).view(torch.uint8)[::4093].contiguous().numpy() for tensor in tensors)
    return {"seconds": seconds, "digest": sum(zlib.crc32(sample) for sample in samples)}


if __name__ == "__main__":
    serve(measure)
