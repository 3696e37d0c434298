"""Folders, many handles and odd headers, beside transformers and the safetensors package."""

import importlib
import json
import os
import resource
import struct
import warnings

import numpy as np
import pytest
import safetensors.numpy
import torch

import weightlift


@pytest.fixture(scope="module")
def transformers():
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    return importlib.import_module("transformers")


# Each save has other weights. Later ones are copied over earlier ones, as by a second download.
@pytest.mark.parametrize(
    "saves",
    [
        [{}, {"variant": "fp16"}],
        [{"max_shard_size": "2KB"}, {"max_shard_size": "2KB", "variant": "fp16"}],
        [{"max_shard_size": "2KB"}, {}, {"variant": "fp16"}, {"max_shard_size": "2KB", "variant": "fp16"}],
        [{"max_shard_size": "2KB"}, {"max_shard_size": "9KB"}, {"variant": "fp16"}],
    ],
)
def test_the_model_is_the_one_that_transformers_loads(transformers, tmp_path, saves):
    config = transformers.LlamaConfig(
        vocab_size=32, hidden_size=16, intermediate_size=16, num_hidden_layers=2, num_attention_heads=2
    )
    for number, options in enumerate(saves):
        transformers.LlamaModel(config).save_pretrained(tmp_path / str(number), **options)
        for path in (tmp_path / str(number)).iterdir():
            path.replace(tmp_path / path.name)
    safetensors.numpy.save_file({"native": np.zeros(1)}, tmp_path / "consolidated.safetensors")
    for variant in None, "fp16":
        theirs = transformers.LlamaModel.from_pretrained(tmp_path, variant=variant).state_dict()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*another save")
            ours = weightlift.torch.load_file(tmp_path, variant=variant)
        torch.testing.assert_close(ours, dict(theirs), rtol=0, atol=0)


def test_refusals_and_warnings_reach_the_caller(tmp_path):
    safetensors.numpy.save_file({"a": np.ones(3)}, tmp_path / "model.safetensors.part")
    with pytest.raises(FileNotFoundError, match="unfinished download"):
        weightlift.numpy.load_file(tmp_path)
    path = (tmp_path / "model.safetensors.part").rename(tmp_path / "model.safetensors")
    (tmp_path / "model.safetensors.index.json").write_text(
        json.dumps({"weight_map": {"a": "gone.safetensors"}})
    )
    with pytest.warns(UserWarning, match="None of the shards"):
        assert weightlift.numpy.load_file(tmp_path)["a"].tolist() == [1, 1, 1]
    with pytest.raises(FileNotFoundError, match="no variant 'fp16'"):
        weightlift.numpy.load_file(tmp_path, variant="fp16")
    with path.open("rb") as file, pytest.raises(ValueError, match="no variant 'fp16'"):
        weightlift.numpy.load_file(file, variant="fp16")


def test_600_handles_under_the_usual_limit(tmp_path):
    paths = [tmp_path / f"{number}.safetensors" for number in range(600)]
    for number, path in enumerate(paths):
        safetensors.numpy.save_file({"a": np.full(3000, number)}, path)
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, usual[1]))
    try:
        handles = [weightlift.safe_open(path, "numpy") for path in paths]
        paths[0].replace(paths[-1])
        for number, handle in enumerate(handles[:-1]):
            assert (handle.get_tensor("a") == number).all()
        with pytest.raises(OSError, match="replaced"):
            handles[-1].get_tensor("a")
        assert resource.getrlimit(resource.RLIMIT_NOFILE) == (1024, usual[1])
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, usual)


def test_every_header_length_up_to_70000():
    """Its first bytes may spell text, a byte-order mark or another format's signature."""
    entry = b'{"a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]}}'
    with open(weightlift._native.make_memfd(), "r+b", buffering=0) as file:
        for length in range(2, 70_001):
            text, data = (entry, b"xy") if length >= len(entry) else (b"{}", b"")
            content = struct.pack("<Q", length) + (text.ljust if length % 3 else text.rjust)(length) + data
            os.pwrite(file.fileno(), content, 0)
            theirs = {name: bytes(tensor["data"]) for name, tensor in safetensors.deserialize(content)}
            with weightlift.safe_open(f"/proc/self/fd/{file.fileno()}", "numpy") as ours:
                assert {name: ours.get_tensor(name).tobytes() for name in ours.offset_keys()} == theirs, (
                    length
                )
