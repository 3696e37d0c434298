"""Times the calls that most Python code makes, beside the same calls of safetensors and PyTorch.

Usage, after tests/bindings/python/run.sh:
build/clients/bin/python bench/scripts/calls.py FOLDER [--rounds N] [--through MOUNT] [--only REGEX]
It keeps 10 GB of models in that folder. With --through, it reads them through a mount that shows the folder.
"""

import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import huggingface_hub
import safetensors.torch
import torch

from call_cases import RANDOM_ROWS
from llama_shaped import SMALL_MODEL, llama_shaped
from peer_loaders import HUGE_PAGES
from rounds import Figures, Race, Worker, make_cold, make_warm, parse_arguments, reclaim_from_host, run_fio

ORDERS = ["in order", "in order, dropped", "shuffled", "4 threads", "4 threads, shuffled"]
SHARDS = ["half the rows", "half the columns", "an eighth of the rows", "an eighth of the columns"]
ROW_BYTES = 4096


def saved(path: Path, save: Callable[[Path], object]) -> Path:
    if not path.exists():
        save(path)
    return path


def save_small_tensors(count: int, path: Path) -> None:
    tensors = {f"block.{i}.weight": torch.randn(128, 128).bfloat16() for i in range(count)}
    safetensors.torch.save_file(tensors, path)


def save_table(path: Path) -> None:
    safetensors.torch.save_file({"table": torch.randint(256, (1 << 20, ROW_BYTES), dtype=torch.uint8)}, path)


def measurements(folder: Path) -> Iterator[tuple[Path, str, bool]]:
    """A file, a case, and whether the file is cold."""
    smol = Path(huggingface_hub.hf_hub_download(SMALL_MODEL, "model.safetensors", local_dir=folder / "smol"))
    llama = llama_shaped(folder / "llama-shaped")
    one, many, more = (
        saved(folder / f"{count}-small.safetensors", partial(save_small_tensors, count))
        for count in (1, 2000, 20000)
    )
    pickle = saved(folder / "llama.bin", lambda path: torch.save(safetensors.torch.load_file(llama), path))
    table = saved(folder / "table.safetensors", save_table)
    for is_cold in (True, False):
        yield from ((path, case, is_cold) for path in (smol, many) for case in ORDERS)
        yield from ((path, case, is_cold) for path in (llama, more) for case in ("in order", "shuffled"))
        yield from ((path, case, is_cold) for path in (smol, llama) for case in (*SHARDS, "load_model"))
        yield from ((llama, case, is_cold) for case in ("to float16", "to float32"))
        yield from ((pickle, "pickle", is_cold), (table, "random rows", is_cold))
    yield from ((one, case, False) for case in ("1,000 small calls", "1,000 small calls, each opening"))


def entrants_for(
    path: Path, case: str, is_cold: bool, plain: Worker, tuned: Worker
) -> dict[str, Callable[[], Figures]]:
    digests: set[float] = set()
    size = path.stat().st_size

    def run(worker: Worker, package: str, what: str = case) -> Figures:
        (make_cold if is_cold else make_warm)(path)
        reclaim_from_host(256 << 20 if case == "random rows" else size * (3 if case == "to float32" else 2))
        figures = worker.run(package, what, str(path))
        digest = figures.pop("digest")
        if what != "load_file":
            digests.add(digest)
        if len(digests) > 1:
            sys.exit(f"{package} gave other tensors for {what} of {path}")
        return figures

    entrants: dict[str, Callable[[], Figures]] = {
        "weightlift": partial(run, plain, "weightlift"),
        "stock": partial(run, plain, "safetensors"),
        "stock, huge pages": partial(run, tuned, "safetensors"),
    }
    if case == "load_model":  # The model's own memory is then in huge pages, for both.
        entrants["weightlift, huge pages"] = partial(run, tuned, "weightlift")
    if is_cold and case in ("in order", "to float16", "to float32"):
        entrants["our load_file"] = partial(run, plain, "weightlift", "load_file")
    if is_cold and case.startswith("to "):
        entrants["the cast alone, huge pages"] = partial(run, tuned, "weightlift", f"{case}, the cast alone")
        entrants["fio"] = partial(run_fio, path, "--rw=read", "--bs=1m", "--iodepth=32")
    if case == "pickle":
        entrants["mmap and copy, huge pages"] = partial(
            run, tuned, "safetensors", "pickle, mapped and copied"
        )
    if is_cold and case == "random rows":
        # A row straddles two blocks, since the header comes before it.
        options = "--rw=randread", f"--bs={2 * ROW_BYTES}", f"--number_ios={RANDOM_ROWS}", "--iodepth=256"
        entrants["fio"] = partial(run_fio, path, *options)
    return entrants


def main() -> None:
    arguments = parse_arguments(__doc__)
    workers = Worker("call_cases.py"), Worker("call_cases.py", HUGE_PAGES)
    for path, case, is_cold in measurements(arguments.folder):
        name = path.relative_to(arguments.folder)
        title = f"{name}, {case}, {'cold' if is_cold else 'warm'}"
        if re.search(arguments.only, title):
            entrants = entrants_for((arguments.through or arguments.folder) / name, case, is_cold, *workers)
            Race(entrants, arguments.rounds).show(title)


if __name__ == "__main__":
    main()
