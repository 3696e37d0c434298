"""What a checkpoint can be named by, beyond safetensors' one path."""

import gzip
import io
import json
import logging
import os
import struct

import gguf
import numpy as np
import pytest
import safetensors.numpy
import torch

import weightlift

ARRAYS = {"a": np.arange(6000, dtype=np.float32).reshape(3, -1), "b": np.arange(7, dtype=np.int8)}


def assert_loads(source):
    np.testing.assert_equal(weightlift.numpy.load_file(source), ARRAYS)


@pytest.fixture
def path(tmp_path):
    safetensors.numpy.save_file(ARRAYS, tmp_path / "saved")
    return (tmp_path / "saved").rename(tmp_path / os.fsdecode(b"-caf\xe9 1.safetensors"))


def test_paths_descriptors_and_file_objects(path):
    assert_loads(path)  # The engine has descriptors too, and is kept.
    descriptors = len(os.listdir("/proc/self/fd"))
    with path.open() as text:
        assert_loads(text)
    for source in (path, str(path), bytes(path), path.parent):
        assert_loads(source)
    with path.open("rb") as file:
        file.read(3)
        assert_loads(file)
        assert_loads(file.fileno())
        handle = weightlift.safe_open(file, "numpy")
        assert file.read(5) == path.read_bytes()[3:8]
    np.testing.assert_equal(handle.get_tensor("b"), ARRAYS["b"])
    del handle
    assert len(os.listdir("/proc/self/fd")) == descriptors


def test_objects_that_are_no_plain_file(path, tmp_path, caplog):
    memory = io.BytesIO(path.read_bytes())
    memory.seek(9)
    with caplog.at_level(logging.INFO, "weightlift"):
        assert_loads(memory)
    assert memory.tell() == 9
    np.testing.assert_equal(weightlift.numpy.load(path.read_bytes()), ARRAYS)
    assert weightlift.torch.load(path.read_bytes())["b"].tolist() == ARRAYS["b"].tolist()
    assert "already in memory" in caplog.text
    (tmp_path / "packed").write_bytes(gzip.compress(path.read_bytes()))
    with gzip.open(tmp_path / "packed") as packed:
        assert_loads(packed)
    with (tmp_path / "unflushed").open("w+b", buffering=1 << 20) as written:
        written.write(path.read_bytes())
        assert_loads(written)


def test_an_index_and_its_folder(tmp_path):
    for name, array in ARRAYS.items():
        safetensors.numpy.save_file({name: array}, tmp_path / f"{name}.safetensors")
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {name: f"{name}.safetensors" for name in ARRAYS}}))
    assert_loads(index)
    assert_loads(tmp_path)
    files = [tmp_path / "b.safetensors", tmp_path / "a.safetensors"]
    assert [name for name, _ in weightlift.iter_tensors(files, "numpy")] == ["b", "a"]
    np.testing.assert_equal(dict(weightlift.iter_tensors(files, "numpy", names=["a", "b", "a"])), ARRAYS)
    files[0].unlink()
    with pytest.raises(FileNotFoundError, match="b.safetensors"):
        weightlift.safe_open(index, "numpy")


def test_gguf_with_quantised_tensors_as_bytes(tmp_path):
    packed = gguf.quantize(
        np.linspace(-1, 1, 3 * 64, dtype=np.float32).reshape(3, 64), gguf.GGMLQuantizationType.Q4_0
    )
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
    writer.add_array("ids", [1, -2])
    writer.add_tensor("q", packed, raw_dtype=gguf.GGMLQuantizationType.Q4_0)
    writer.add_tensor("a", ARRAYS["a"])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    with weightlift.safe_open(tmp_path / "model.gguf", "numpy") as file:
        np.testing.assert_equal(file.get_tensors(), {"q": packed, "a": ARRAYS["a"]})
        assert file.metadata() == {"general.architecture": "llama", "ids": [1, -2]}
        tensor = file.get_slice("q")
    assert (tensor.get_dtype(), tensor.get_shape()) == ("Q4_0", [3, 64])
    np.testing.assert_equal(tensor[1:, :], packed[1:])
    np.testing.assert_equal(tensor[[2, 0]], packed[[2, 0]])
    for index in (np.s_[:, :32], np.s_[..., 0], np.s_[:, [0]]):
        with pytest.raises(weightlift.SafetensorError, match="packed bytes"):
            tensor[index]
    assert weightlift.torch.load_file(tmp_path / "model.gguf")["q"].dtype == torch.uint8


def write_raw(path, header, data):
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


def test_odd_files(tmp_path):
    header = {
        "\x1b": {"dtype": "F6_E2M3", "shape": [4], "data_offsets": [0, 3]},
        "f": {"dtype": "F64", "shape": [], "data_offsets": [3, 11]},
    }
    path = write_raw(tmp_path / "odd", header, b"abc" + struct.pack("<d", 2.5) + b"extra")
    with pytest.warns(UserWarning, match="5 extra bytes"):
        file = weightlift.safe_open(path, "numpy")
    assert file.get_tensor("f") == 2.5
    assert file.get_tensor("f").flags.aligned
    with pytest.raises(weightlift.SafetensorError, match=r"F6_E2M3, of '\\x1b'"):
        file.get_tensors()


def test_wrong_sources(path):
    assert issubclass(weightlift.SafetensorError, ValueError)
    with pytest.raises(FileNotFoundError, match=r"absent\\x1b"):
        assert_loads("absent\x1b")
    with pytest.raises(OSError, match="Bad file descriptor"):
        assert_loads(999)
    with path.open("ab") as file, pytest.raises(OSError, match="write-only"):
        assert_loads(file)
    for source in (None, True, 1.5, io.StringIO()):
        with pytest.raises(TypeError, match="give a path"):
            assert_loads(source)
    handle = weightlift.safe_open(path, "numpy")
    os.truncate(path, 5000)
    with pytest.raises(weightlift.SafetensorError, match="caf"):
        handle.get_tensors()
