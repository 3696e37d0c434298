"""Times us beside other loaders, until every tensor is in memory that the caller can keep.

Usage, after tests/bindings/python/run.sh:
build/clients/bin/python bench/scripts/peers.py FOLDER [LOADER...]
It installs the peers, and keeps 4 GB of models in that folder. Named loaders must include weightlift.
"""

import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import huggingface_hub
import torch

from llama_shaped import llama_shaped
from peer_loaders import LOADERS
from rounds import Figures, Race, make_cold, make_warm, reclaim_from_host, run_fio

ROUNDS = 7
PEERS = ["runai-model-streamer>=0.18", "fastsafetensors"]


class Worker:
    """A process with one loader imported, and that loader's settings."""

    def __init__(self, name: str) -> None:
        command = [sys.executable, str(Path(__file__).with_name("peer_loaders.py")), name]
        # The usual look for a GPU would keep forks from using it.
        environment = {**os.environ, **LOADERS[name].environment, "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        )
        assert process.stdin is not None and process.stdout is not None
        self.requests, self.answers = process.stdin, process.stdout
        self.answers.readline()

    def run(self, model: Path, checks_all: bool) -> Figures:
        print(json.dumps([str(model), checks_all]), file=self.requests, flush=True)
        figures: Figures = json.loads(self.answers.readline())
        self.answers.readline()
        return figures


def race(model: Path, is_cold: bool, workers: dict[str, Worker]) -> None:
    size = model.stat().st_size
    warmed_up: set[str] = set()
    digests: dict[bool, float] = {}

    def run(name: str) -> Figures:
        (make_cold if is_cold else make_warm)(model)
        reclaim_from_host(size * (2 if is_cold and LOADERS[name].fills_cache else 1))
        checks_all = name not in warmed_up  # Later runs compare a byte of each page.
        warmed_up.add(name)
        figures = workers[name].run(model, checks_all)
        digest = figures.pop("digest")
        if digests.setdefault(checks_all, digest) != digest:
            sys.exit(f"{name} gave other tensors for {model}")
        return figures

    entrants = {name: partial(run, name) for name in workers}
    if is_cold:
        entrants |= {
            f"fio at depth {depth}": partial(run_fio, model, "--rw=read", "--bs=1m", f"--iodepth={depth}")
            for depth in (8, 32)
        }
    Race(entrants, ROUNDS).show(f"{model.parent.name}, {size / 1e6:.0f} MB, {'cold' if is_cold else 'warm'}")


def main(folder: Path, names: list[str]) -> None:
    if shutil.which("fio") is None:
        sys.exit("The drive's limit comes from fio: install it.")
    has_gpu = torch.cuda.is_available()
    subprocess.check_call(
        [sys.executable, "-m", "pip", "install", "--quiet", *PEERS, *(["instanttensor"] if has_gpu else [])]
    )
    bart = huggingface_hub.hf_hub_download(
        "facebook/bart-large-cnn", "model.safetensors", local_dir=folder / "bart-large-cnn"
    )
    names = names or [name for name, loader in LOADERS.items() if has_gpu or not loader.needs_gpu]
    if not has_gpu:
        print("There is no GPU, so the tensors go to the host, and InstantTensor is left out.")
    workers = {name: Worker(name) for name in names}
    for model in (llama_shaped(folder / "llama-shaped"), Path(bart)):
        for is_cold in (True, False):
            race(model, is_cold, workers)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:])
