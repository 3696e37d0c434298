"""A real model through the example, beside llama.cpp's own loader. Its output hashes all the logits."""

import glob
import os
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
TOOLS = Path(sys.executable).parent
# Mesa's driver for the CPU: slow, but its buffers are a real device's as far as ggml knows.
VULKAN = {
    "GGML_VK_VISIBLE_DEVICES": "0",
    "VK_ICD_FILENAMES": ":".join(glob.glob("/usr/share/vulkan/icd.d/lvp*")),
}


def run(model, *arguments, status=0, env=None, **options):
    command = [
        ROOT / "build/client-programs/bin/llama_cpp_runner",
        "--model",
        model,
        "--tokens",
        "2",
        *arguments,
    ]
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=300, env={**os.environ, **(env or {})}, **options
    )
    assert result.returncode == status, result.stderr
    return result


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "f16.gguf"
    converter = ROOT / "tools/examples/llama_cpp/convert_model.py"
    subprocess.check_call([sys.executable, converter, "HuggingFaceTB/SmolLM2-135M-Instruct", path])
    return path


@pytest.fixture(scope="module")
def quantised(model):
    path = model.with_name("q8.gguf")
    subprocess.check_call([TOOLS / "llama-quantize", model, path, "Q8_0"])
    return path


def test_logits_equal_each_stock_modes(model):
    ours = run(model)
    assert ours.stdout.split()[3] == "Paris"
    assert "tensors streamed: 0\n" in ours.stderr
    for loader in ("mmap", "no-mmap", "direct-io"):
        assert run(model, "--loader", loader).stdout == ours.stdout


def test_optional_tensors_that_a_file_does_have(model, tmp_path):
    source, path = gguf.GGUFReader(model), tmp_path / "llama3.gguf"
    writer = gguf.GGUFWriter(path, "llama")
    for key, field in source.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])
    for tensor in source.tensors:
        writer.add_tensor(tensor.name, tensor.data)
    writer.add_tensor("rope_freqs.weight", np.linspace(1, 8, 32, dtype=np.float32))
    writer.add_tensor("blk.0.attn_q.bias", np.full(576, 0.1, np.float32))
    writer.add_tensor(
        "output.weight", next(t.data for t in source.tensors if t.name == "token_embd.weight") * 2
    )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert run(path).stdout == run(path, "--loader", "mmap").stdout != run(model).stdout


def test_a_quantised_model_split_or_from_a_descriptor(quantised):
    expected = run(quantised, "--loader", "mmap").stdout
    subprocess.check_call(
        [TOOLS / "llama-gguf-split", "--split-max-tensors", "100", quantised, quantised.parent / "part"]
    )
    assert run(quantised.with_name("part-00002-of-00003.gguf")).stdout == expected
    with quantised.open("rb") as file:
        assert run(f"fd:///{file.fileno()}", pass_fds=[file.fileno()]).stdout == expected


def test_a_devices_tensors_are_streamed(model, quantised):
    arguments = ("--gpu-layers", "2", "--prompt", "Hi", "--tokens", "1")
    ours = run(model, *arguments, env=VULKAN)
    assert "tensors streamed: 11\n" in ours.stderr
    assert ours.stdout == run(model, *arguments, "--loader", "no-mmap", env=VULKAN).stdout
    assert "quantised weights on the CPU" in run(quantised, *arguments, env=VULKAN, status=1).stderr


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (b"\5\0\0\0\0\0\0\0llama", b"\5\0\0\0\0\0\0\0qwen2", "the architecture is qwen2"),
        (b"blk.3.ffn_up.weight", b"blk.3.ffn_xx.weight", "lacks the tensor blk.3.ffn_up.weight"),
        (
            b"feed_forward_length\4\0\0\0\0\6",
            b"feed_forward_length\4\0\0\0\0\5",
            "isn't what the metadata implies",
        ),
    ],
)
def test_what_could_give_wrong_logits_is_refused(quantised, tmp_path, old, new, words):
    content = quantised.read_bytes()
    assert old in content
    (tmp_path / "changed.gguf").write_bytes(content.replace(old, new, 1))
    assert words in run(tmp_path / "changed.gguf", status=1).stderr
