"""Exports a language model to a float32 .pte file, from eight tokens to the next one's logits."""

import argparse
from pathlib import Path

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower


class NextToken(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, name: str) -> None:
        from transformers import AutoModelForCausalLM

        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(
            name, dtype=torch.float32, attn_implementation="eager"
        )

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model(tokens, use_cache=False, logits_to_keep=1).logits


def export(model: torch.nn.Module, example: torch.Tensor, output: Path, xnnpack: bool) -> None:
    with torch.no_grad():
        graph = torch.export.export(model.eval(), (example,))
    lowered = to_edge_transform_and_lower(graph, partitioner=[XnnpackPartitioner()] if xnnpack else None)
    with output.open("wb") as file:
        lowered.to_executorch().write_to_file(file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="its name on the hub, or its folder")
    parser.add_argument("output", type=Path)
    parser.add_argument("--xnnpack", action="store_true", help="delegate to XNNPACK")
    arguments = parser.parse_args()
    model, tokens = NextToken(arguments.model), torch.ones(1, 8, dtype=torch.int64)
    export(model, tokens, arguments.output, arguments.xnnpack)
    print("PyTorch's first logits, for tokens that are all 1:", *model(tokens).flatten()[:8].tolist())


if __name__ == "__main__":
    main()
