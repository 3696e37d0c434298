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


def test_tensors_one_by_one_and_prefetched(large, large_arrays):
    file = weightlift.safe_open(large, "pt", "cuda")
    assert_same({name: file.get_tensor(name) for name in file.offset_keys()}, large_arrays)
    assert_same(dict(file.prefetch()), large_arrays)
    assert_same(dict(weightlift.safe_open(large, "pt").prefetch(device=0)), large_arrays)
    assert_same({"rows": file.get_slice("layer.03")[[9, 2]]}, {"rows": large_arrays["layer.03"][[9, 2]]})


def test_models_casts_and_pickles(tmp_path):
    def make():
        return torch.nn.Sequential(
            torch.nn.Linear(3000, 9000), torch.nn.BatchNorm1d(3), torch.nn.Linear(5, 5)
        )

    state = make().state_dict()
    safetensors.torch.save_file(state, tmp_path / "model.safetensors")
    torch.save(state, tmp_path / "model.pt")
    for dtype in torch.float32, torch.bfloat16:
        expected = {
            name: each.to("cuda", dtype if each.is_floating_point() else None) for name, each in state.items()
        }
        model = make().to("cuda", dtype)
        weightlift.torch.load_model(model, tmp_path / "model.safetensors")
        for loaded in (
            model.state_dict(),
            weightlift.torch.load_file(tmp_path / "model.safetensors", "cuda", dtype=dtype),
            weightlift.torch.load_file(tmp_path / "model.pt", "cuda", dtype=dtype),
        ):
            torch.testing.assert_close(dict(loaded), expected, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_under_the_patch(tmp_path, said, dtype):
    import diffusers
    import transformers

    config = transformers.LlamaConfig(
        hidden_size=1024, num_hidden_layers=2, num_attention_heads=8, vocab_size=999
    )
    for model in transformers.LlamaForCausalLM(config), diffusers.VQModel():
        folder = tmp_path / type(model).__name__
        model.save_pretrained(folder, max_shard_size="50MB")

        def load(model=model, folder=folder):
            shard = safetensors.torch.load_file(min(folder.glob("*.safetensors")), "cuda")
            return shard, dict(model.from_pretrained(folder, dtype=dtype, device_map="cuda").state_dict())

        expected = load()
        with weightlift.patch(cache="keep"):
            torch.testing.assert_close(load(), expected, rtol=0, atol=0)
        assert ["through the CUDA sink" in message for message in said()] == [True, True]
