"""Times transformers, diffusers and vLLM to their first output, through us and with their stock loaders.

Usage, after tests/bindings/python/run.sh:
build/clients/bin/python bench/scripts/frameworks.py FOLDER [--rounds N] [--through MOUNT] [--only REGEX]
It keeps 8 GB of models in that folder. With --through, it reads them cold through a mount that shows the
folder. For vLLM, which only loads, run it once so that the models are there, and then with
`tests/clients/vllm/run.sh python` and --only vLLM.
"""

import importlib.util
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import huggingface_hub
import torch

from llama_shaped import llama_shaped
from peer_loaders import HUGE_PAGES
from rounds import Figures, Race, Worker, make_cold, make_warm, parse_arguments, reclaim_from_host, run_fio


class Case(NamedTuple):
    client: str
    model: str
    dtype: str | None = None
    device: str = "cpu"


def get_bart(folder: Path) -> None:
    wanted = ["*.json", "model.safetensors"]
    huggingface_hub.snapshot_download("facebook/bart-large-cnn", local_dir=folder, allow_patterns=wanted)


def save_llama(folder: Path) -> None:
    import transformers

    whole = llama_shaped(folder.with_name("llama-shaped")).parent
    transformers.LlamaForCausalLM.from_pretrained(whole).save_pretrained(folder, max_shard_size="600MB")


def save_dit(folder: Path) -> None:
    """Random weights in 20 layers of DiT-XL: 2.1 GB in float32."""
    from diffusers import DiTTransformer2DModel

    DiTTransformer2DModel(num_layers=20, sample_size=8).save_pretrained(folder, max_shard_size="600MB")


MAKERS = {"bart-large-cnn": get_bart, "llama-sharded": save_llama, "dit-sharded": save_dit}


def cases() -> Iterator[Case]:
    for model, dtype in ("bart-large-cnn", "bfloat16"), ("llama-sharded", "float32"):
        yield from (Case("transformers", model), Case("transformers", model, dtype))
        if torch.cuda.is_available():
            yield Case("transformers", model, device="cuda")
    yield from (Case("diffusers", "dit-sharded"), Case("diffusers", "dit-sharded", "bfloat16"))
    if importlib.util.find_spec("vllm"):
        yield Case("vLLM", "llama-sharded")


def race(case: Case, title: str, folder: Path, rounds: int, is_mounted: bool) -> None:
    settings = {"CLIENT": case.client, "MODEL": str(folder), "VLLM_LOGGING_STREAM": "ext://sys.stderr"}
    workers = {
        name: Worker("framework_cases.py", settings | {"LOADER": name}) for name in ("weightlift", "stock")
    }
    if case.dtype or case.client == "vLLM":  # These make tensors, which the peer can have in huge pages too.
        workers["stock, huge pages"] = Worker(
            "framework_cases.py", settings | HUGE_PAGES | {"LOADER": "stock"}
        )
    files = sorted(folder.glob("*.safetensors"))
    size = sum(file.stat().st_size for file in files)
    made_bytes = (
        2 * size if case.dtype == "float32" else size if case.dtype or case.client == "vLLM" else size // 4
    )
    digests = set()

    def run_once(worker: Worker, *steps: Callable[[Path], None], watches_memory: bool = False) -> Figures:
        for step in steps:
            for file in files:
                step(file)
        reclaim_from_host(made_bytes + (size if steps == (make_cold,) else 0))
        figures = worker.run(str(folder), case.dtype, case.device, watches_memory)
        digests.add(figures.pop("digest"))
        if len(digests) > 1:
            sys.exit(f"the outputs differ for {title}")
        return figures

    def run(worker: Worker) -> Figures:
        # A warm file is read anew, or the cache would keep the page sizes that this loader gave it.
        states = {"cold": [make_cold], "second run": [], "warm": [make_cold, make_warm]}
        chosen = ["cold"] if is_mounted else list(states)
        return {state: run_once(worker, *states[state])["seconds"] for state in chosen}

    def run_drive() -> Figures:
        options = "--rw=read", "--bs=1m", "--iodepth=32"
        return {"cold": sum(run_fio(file, *options)["seconds"] for file in files)}

    entrants: dict[str, Callable[[], Figures]] = {name: partial(run, each) for name, each in workers.items()}
    Race(entrants if is_mounted else entrants | {"fio, only reading": run_drive}, rounds).show(title)
    if not is_mounted:
        for name, worker in workers.items():
            megabytes = run_once(worker, make_cold, watches_memory=True)["megabytes"]
            print(f"Peak anonymous memory of {name}: {megabytes:.0f} MB", flush=True)
    for worker in workers.values():
        worker.process.communicate()


def main() -> None:
    arguments = parse_arguments(__doc__)
    for case in cases():
        title = (
            f"{case.client}, {case.model}, {f'to {case.dtype}' if case.dtype else 'as stored'}, {case.device}"
        )
        if re.search(arguments.only, title):
            if not (arguments.folder / case.model).exists():
                MAKERS[case.model](arguments.folder / case.model)
            folder = (arguments.through or arguments.folder) / case.model
            race(case, title, folder, arguments.rounds, is_mounted=arguments.through is not None)


if __name__ == "__main__":
    main()
