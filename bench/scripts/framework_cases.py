"""The runs that frameworks.py times: from nothing loaded to a model's first output."""

import os
import threading
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import weightlift
from rounds import Figures, serve

Run = Callable[[str, Any, str], Any]  # From a folder, a dtype and a device.
IS_OURS = os.environ["LOADER"] == "weightlift"


def transformers_run() -> Run:
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    bart, llama = transformers.BartForConditionalGeneration, transformers.LlamaForCausalLM

    def run(folder: str, dtype: Any, device: str) -> Any:
        kind = bart if "bart" in folder else llama
        model = kind.from_pretrained(folder, dtype=dtype, device_map=None if device == "cpu" else device)
        return model(torch.tensor([[0, 31414, 232, 2]], device=device)).logits.cpu()

    return run


def diffusers_run() -> Run:
    from diffusers import DiTTransformer2DModel
    from diffusers.utils import logging

    logging.disable_progress_bar()

    def run(folder: str, dtype: Any, device: str) -> Any:
        model = DiTTransformer2DModel.from_pretrained(folder, dtype=dtype)
        one = torch.tensor([1])
        return model(torch.ones(1, 4, 8, 8, dtype=model.dtype), timestep=one, class_labels=one).sample

    return run


def vllm_run() -> Run:
    from vllm.model_executor.model_loader import get_model_cls

    import vllm_model

    config = vllm_model.config_for(os.environ["MODEL"], "weightlift" if IS_OURS else "auto")
    vllm_model.join_ranks(config)
    get_model_cls(config.model_config)  # That imports it, which isn't timed for any client.

    def run(folder: str, dtype: Any, device: str) -> Any:
        return next(vllm_model.load(config).parameters())[:100]

    return run


def anonymous_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) * 1024 / 1e6


def measure(folder: str, dtype: str | None, device: str, watches_memory: bool) -> Figures:
    figures: Figures = {}

    def watch() -> None:
        while True:
            figures["megabytes"] = max(figures.get("megabytes", 0), anonymous_megabytes())
            time.sleep(0.002)

    if watches_memory:
        threading.Thread(target=watch, daemon=True).start()
    torch.ones(1 << 20, device=device).clone()  # Starts PyTorch's threads, or CUDA.
    time.sleep(0.02)  # Until they have stopped spinning.
    start = time.perf_counter()
    with torch.no_grad():
        output = RUN(folder, dtype and getattr(torch, dtype), device)
    seconds = time.perf_counter() - start
    return figures | {"seconds": seconds, "digest": zlib.crc32(output.float().numpy())}


if __name__ == "__main__":
    CLIENT = os.environ["CLIENT"]
    if IS_OURS and CLIENT != "vLLM":
        weightlift.patch()
    RUN = {"transformers": transformers_run, "diffusers": diffusers_run, "vLLM": vllm_run}[CLIENT]()
    serve(measure)
