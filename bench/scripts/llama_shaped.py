"""Random weights in the layers of Llama 3.2 1B, and SmolLM2's vocabulary: 2.15 GB in bfloat16."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import safetensors.torch
import torch

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HIDDEN, WIDE, KEYS = 2048, 8192, 512
LAYER = {
    "input_layernorm": (HIDDEN,),
    "self_attn.q_proj": (HIDDEN, HIDDEN),
    "self_attn.k_proj": (KEYS, HIDDEN),
    "self_attn.v_proj": (KEYS, HIDDEN),
    "self_attn.o_proj": (HIDDEN, HIDDEN),
    "post_attention_layernorm": (HIDDEN,),
    "mlp.gate_proj": (WIDE, HIDDEN),
    "mlp.up_proj": (WIDE, HIDDEN),
    "mlp.down_proj": (HIDDEN, WIDE),
}


def llama_shaped(folder: Path, layers: int = 16) -> Path:
    """Writes it in `folder`, unless it is there, and gives its weights' file."""
    weights = folder / "model.safetensors"
    if weights.exists():
        return weights
    small = huggingface_hub.snapshot_download(SMALL_MODEL, allow_patterns=["*.json", "*.txt"])
    shutil.copytree(small, folder, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True)
    config = json.loads((folder / "config.json").read_text())
    config.update(
        hidden_size=HIDDEN,
        intermediate_size=WIDE,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
    )
    (folder / "config.json").write_text(json.dumps(config))

    shapes = {f"layers.{i}.{name}": shape for i in range(layers) for name, shape in LAYER.items()}
    shapes.update(embed_tokens=(config["vocab_size"], HIDDEN), norm=(HIDDEN,))
    tensors = {f"model.{name}.weight": (torch.randn(shape) / 50).bfloat16() for name, shape in shapes.items()}
    safetensors.torch.save_file(tensors, weights)
    return weights
