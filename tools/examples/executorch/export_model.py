"""Exports a language model to a float32 .pte file, from eight tokens to the next one's logits."""

import argparse
from pathlib import Path

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.passes.external_constants_pass import delegate_external_constants_pass_unlifted


class NextToken(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, name: str) -> None:
        from transformers import AutoModelForCausalLM

        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(
            name, dtype=torch.float32, attn_implementation="eager"
        )

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model(tokens, use_cache=False, logits_to_keep=1).logits


def export(
    model: torch.nn.Module, example: torch.Tensor, output: Path, xnnpack: bool, apart: bool = False
) -> None:
    """With `apart`, the weights go to a .ptd file beside the output."""
    with torch.no_grad():
        graph = torch.export.export(model.eval(), (example,))
        if apart:
            tagged = graph.module()
            delegate_external_constants_pass_unlifted(tagged, gen_tag_fn=lambda _: output.stem)
            graph = torch.export.export(tagged, (example,), strict=True)  # Or the tags are lost.
    lowered = to_edge_transform_and_lower(graph, partitioner=[XnnpackPartitioner()] if xnnpack else None)
    config = ExecutorchBackendConfig(external_constants=(lambda _: output.stem) if apart else False)
    program = lowered.to_executorch(config)
    with output.open("wb") as file:
        program.write_to_file(file)
    program.write_tensor_data_to_file(str(output.parent))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="its name on the hub, or its folder")
    parser.add_argument("output", type=Path)
    parser.add_argument("--xnnpack", action="store_true", help="delegate to XNNPACK")
    parser.add_argument("--ptd", action="store_true", help="put the weights in a .ptd file")
    arguments = parser.parse_args()
    model, tokens = NextToken(arguments.model), torch.ones(1, 8, dtype=torch.int64)
    export(model, tokens, arguments.output, arguments.xnnpack, arguments.ptd)
    print("PyTorch's first logits, for tokens that are all 1:", *model(tokens).flatten()[:8].tolist())


if __name__ == "__main__":
    main()
