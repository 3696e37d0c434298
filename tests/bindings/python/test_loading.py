"""Who owns the memory, and how much is read."""

import array
import mmap
import time

import numpy as np
import pytest
import safetensors.numpy
import torch

import weightlift
from support import MB, read_from_storage, resident


@pytest.mark.parametrize("framework", ["pt", "numpy"])
def test_tensors_are_writable_outlive_the_handle_and_are_freed_one_by_one(large, large_arrays, framework):
    before = resident()
    with weightlift.safe_open(large, framework) as file:
        tensors = file.get_tensors()
    assert 190 * MB < resident() - before < 220 * MB, "one copy"
    kept, neighbour = tensors["layer.11.bias"], tensors["layer.11"]
    del tensors
    assert resident() - before < 24 * MB
    kept += 1
    np.testing.assert_equal(np.asarray(neighbour), large_arrays["layer.11"])
    del neighbour
    assert kept.tolist() == [1, 2, 3, 4, 5]
    assert weightlift.safe_open(large, framework).get_tensor("layer.11.bias").tolist() == [0, 1, 2, 3, 4]


def test_iter_tensors_stays_within_its_budget(large, large_arrays):
    before, names, most = resident(), [], 0
    for name, tensor in weightlift.iter_tensors(large, budget_bytes=32 * MB):
        names.append(name)
        most = max(most, resident() - before)
        assert memoryview(tensor.numpy()) == memoryview(large_arrays[name])
    assert names == weightlift.safe_open(large, "pt").offset_keys()
    assert most < 64 * MB


def test_iter_tensors_refuses_at_the_call(large):
    with pytest.raises(weightlift.SafetensorError, match="other"):
        weightlift.iter_tensors(large, names=["layer.00", "other"])
    with pytest.raises(TypeError, match="one string"):
        weightlift.iter_tensors(large, names="layer.00")
    with pytest.raises(ValueError, match="budget_bytes"):
        weightlift.iter_tensors(large, budget_bytes=-1)


def test_a_slice_reads_only_its_rows(large, large_arrays):
    tensor = weightlift.safe_open(large, "numpy").get_slice("layer.20")
    tensor[:1]
    before = read_from_storage()
    np.testing.assert_equal(tensor[256:512], large_arrays["layer.20"][256:512])
    assert 1.9 * MB < read_from_storage() - before < 2.5 * MB


def test_the_meta_device_reads_no_tensor(large):
    before = read_from_storage()
    file = weightlift.safe_open(large, "pt", "meta")
    for tensors in (
        weightlift.torch.load_file(large, device="meta"),
        dict(weightlift.iter_tensors(large, device="meta")),
        {"layer.00": file.get_tensor("layer.00")},
    ):
        assert all(tensor.is_meta for tensor in tensors.values())
        assert (tensors["layer.00"].shape, tensors["layer.00"].dtype) == ((1024, 2049), torch.int32)
    assert read_from_storage() - before < MB
    assert file.prefetch().take("layer.00").is_meta
    assert file.get_slice("layer.00")[::2, 3].shape == (512,)
    assert file.get_slice("layer.00")[[1, 5, 1]].shape == (3, 2049)


def test_iter_tensors_reads_ahead_into_the_next_file(large, tmp_path):
    safetensors.numpy.save_file({"first": np.zeros(3)}, tmp_path / "first.safetensors")
    tensors = weightlift.iter_tensors([tmp_path / "first.safetensors", large], budget_bytes=64 * MB)
    before = read_from_storage()
    assert next(tensors)[0] == "first"
    deadline = time.monotonic() + 10
    while read_from_storage() - before < 40 * MB and time.monotonic() < deadline:
        time.sleep(0.01)
    assert 40 * MB <= read_from_storage() - before < 65 * MB


def test_read_into_any_writable_buffer(large):
    content = large.read_bytes()
    for buffer in (
        bytearray(40 * MB + 1),
        mmap.mmap(-1, 9999),
        array.array("i", [0] * 7),
        np.zeros((50, 3)),
        bytearray(),
    ):
        size = memoryview(buffer).nbytes
        assert weightlift.read_into(large, buffer, offset=5) == size
        assert bytes(buffer) == content[5 : 5 + size]
    tensor = torch.zeros(3, 5, dtype=torch.bfloat16)
    assert weightlift.read_into(large, tensor[1]) == 10
    assert tensor.view(torch.uint8).numpy().tobytes() == bytes(10) + content[:10] + bytes(10)

    larger = bytearray(b"x" * 10)
    assert weightlift.read_into(large, larger, offset=len(content) - 4) == 4
    assert larger == content[-4:] + b"x" * 6
    larger.append(0)  # It is no longer held.
    freed = torch.zeros(4)
    freed.untyped_storage().resize_(0)
    for wrong in (b"read-only", np.zeros((4, 4))[:, 1], tensor.T, freed):
        with pytest.raises(BufferError):
            weightlift.read_into(large, wrong)
    with pytest.raises(ValueError, match="offset"):
        weightlift.read_into(large, larger, offset=len(content) + 1)
    with pytest.raises(IsADirectoryError):
        weightlift.read_into(large.parent, larger)


def test_progress(large, large_arrays, capsys):
    total = sum(each.nbytes for each in large_arrays.values())
    for load in (weightlift.numpy.load_file, lambda *a, **k: list(weightlift.iter_tensors(*a, **k))):
        calls = []
        load(large, progress=lambda *call, calls=calls: calls.append(call))
        assert calls == sorted(calls)
        assert calls[-1] == (total, total)
        assert capsys.readouterr() == ("", "")
        load(large, progress=True)
        assert capsys.readouterr().err.endswith("#] 100% of 201 MB\n")
