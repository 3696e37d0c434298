"""On a real NVIDIA GPU. Run it apart from the tests that fork: a child can't use its parent's CUDA."""

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed as dist

import weightlift

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def assert_same(tensors, arrays):
    assert tensors.keys() == arrays.keys()
    for name, tensor in tensors.items():
        assert tensor.is_cuda
        assert np.array_equal(tensor.cpu().numpy(), arrays[name])


def test_whole_file_and_stream(large, large_arrays):
    assert_same(weightlift.torch.load_file(large, device="cuda"), large_arrays)
    assert_same(dict(weightlift.iter_tensors(large, device="cuda")), large_arrays)


def test_slices_and_small_tensors(large):
    with (
        weightlift.safe_open(large, "pt", "cuda") as ours,
        safetensors.safe_open(large, "pt", "cuda") as theirs,
    ):
        assert torch.equal(ours.get_tensor("layer.11.bias"), theirs.get_tensor("layer.11.bias"))
        for index in (np.s_[1:1000], np.s_[:, 3:2000], np.s_[5, 7:9]):
            assert torch.equal(ours.get_slice("layer.03")[index], theirs.get_slice("layer.03")[index])


def test_memory_that_the_stream_still_writes_is_reused_only_afterwards(large, large_arrays):
    with torch.cuda.stream(torch.cuda.Stream()):
        earlier = [
            torch.empty(array.shape, dtype=torch.int32, device="cuda") for array in large_arrays.values()
        ]
        torch.cuda._sleep(1_000_000_000)
        torch._foreach_zero_(earlier)
        addresses = {tensor.data_ptr() for tensor in earlier}
        del earlier
        loaded = weightlift.torch.load_file(large, device="cuda")
    torch.cuda.synchronize()
    assert addresses & {tensor.data_ptr() for tensor in loaded.values()}
    assert_same(loaded, large_arrays)


def test_one_rank_over_nccl(large, large_arrays, tmp_path, monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    dist.init_process_group("nccl", f"file://{tmp_path}/store", world_size=1, rank=0)
    try:
        assert_same(weightlift.distributed.load_file(large, "cuda"), large_arrays)
    finally:
        dist.destroy_process_group()
