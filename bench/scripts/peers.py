"""Times us beside other loaders, until every tensor is in memory that the caller can keep.

Usage, after tests/bindings/python/run.sh:
build/clients/bin/python bench/scripts/peers.py FOLDER [--rounds N] [--only REGEX]
It installs the peers, and keeps 4 GB of models in that folder. Each peer runs at the fastest of its settings
in peer_loaders.py, which a shorter race finds first.
"""

import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import huggingface_hub
import torch

from llama_shaped import llama_shaped
from peer_loaders import LOADERS, Settings
from rounds import Figures, Race, Worker, make_cold, make_warm, parse_arguments, reclaim_from_host, run_fio

PEERS = ["runai-model-streamer>=0.18", "fastsafetensors"]
ROUNDS_FOR_SETTINGS = 3
Run = Callable[[Settings], Figures]


def fastest_settings(name: str, run: Run) -> Settings:
    candidates = {str(settings): settings for settings in LOADERS[name].settings}
    if len(candidates) == 1:
        return LOADERS[name].settings[0]
    trial = Race({label: partial(run, each) for label, each in candidates.items()}, ROUNDS_FOR_SETTINGS)
    ranking = sorted((trial.median(label, "seconds"), label) for label in candidates)
    print(*(f"{name}: {seconds:.3f} s with {label}" for seconds, label in ranking), sep="\n", flush=True)
    return candidates[ranking[0][1]]


def race(title: str, model: Path, is_cold: bool, workers: dict[str, Worker], rounds: int) -> None:
    size = model.stat().st_size
    checked: set[tuple[str, str]] = set()
    digests: dict[bool, float] = {}

    def run(name: str, settings: Settings) -> Figures:
        (make_cold if is_cold else make_warm)(model)
        reclaim_from_host(size * (2 if is_cold else 1))  # For the tensors, and for a page cache.
        checks_all = (name, str(settings)) not in checked  # Later runs compare a byte of each page.
        checked.add((name, str(settings)))
        figures = workers[name].run(str(model), settings, checks_all)
        digest = figures.pop("digest")
        if digests.setdefault(checks_all, digest) != digest:
            sys.exit(f"{name} gave other tensors for {model}")
        return figures

    entrants: dict[str, Callable[[], Figures]] = {
        name: partial(run, name, fastest_settings(name, partial(run, name))) for name in workers
    }
    if is_cold:
        entrants["fio"] = partial(run_fio, model, "--rw=read", "--bs=1m", "--iodepth=32")
    Race(entrants, rounds).show(f"{title}, {size / 1e6:.0f} MB")


def main() -> None:
    arguments = parse_arguments(__doc__)
    if shutil.which("fio") is None:
        sys.exit("The drive's limit comes from fio: install it.")
    has_gpu = torch.cuda.is_available()
    subprocess.check_call(
        [sys.executable, "-m", "pip", "install", "--quiet", *PEERS, *(["instanttensor"] if has_gpu else [])]
    )
    bart = huggingface_hub.hf_hub_download(
        "facebook/bart-large-cnn", "model.safetensors", local_dir=arguments.folder / "bart-large-cnn"
    )
    if not has_gpu:
        print("There is no GPU, so the tensors go to the host, and InstantTensor is left out.")
    workers = {
        name: Worker("peer_loaders.py", loader.environment | {"LOADER": name})
        for name, loader in LOADERS.items()
        if has_gpu or not loader.needs_gpu
    }
    for model in llama_shaped(arguments.folder / "llama-shaped"), Path(bart):
        for is_cold in True, False:
            title = f"{model.parent.name}, {'cold' if is_cold else 'warm'}"
            if re.search(arguments.only, title):
                race(title, model, is_cold, workers, arguments.rounds)


if __name__ == "__main__":
    main()
