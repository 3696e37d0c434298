"""Real ranks over gloo, on loopback."""

import contextlib
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed as dist

import weightlift.distributed
from support import on_each_rank

pytestmark = [
    pytest.mark.parametrize("ranks", [2, 3]),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]


def figure(file, label):
    return int(Path("/proc/self", file).read_text().split(label)[1].split()[0])


def test_each_reads_its_share_in_bounded_pieces_and_gets_all(ranks, tmp_path, large, large_arrays):
    def body(_):
        read_before, resident_before = figure("io", "read_bytes:"), figure("status", "RssAnon:")
        peak = [0]
        gather = dist.all_gather
        dist.all_gather = lambda *a, **k: (peak.append(figure("status", "RssAnon:")), gather(*a, **k))
        tensors = weightlift.distributed.load_file(large, piece_bytes=8 << 20)
        read = figure("io", "read_bytes:") - read_before
        same = all(np.array_equal(tensors[name].numpy(), array) for name, array in large_arrays.items())
        return same, read, (max(peak) - resident_before) << 10

    size = large.stat().st_size
    for outcome in on_each_rank(ranks, tmp_path, body):
        same, read, grown = outcome
        assert same
        assert 0.95 < read * ranks / size < 1.1
        assert grown < 1.6 * size


@pytest.mark.parametrize("piece_bytes", [1, 7, 1000])
def test_scalars_empty_tensors_and_pieces_that_cut_elements(ranks, tmp_path, piece_bytes):
    tensors = {
        "s": torch.tensor(2.5).double(),
        "e": torch.ones(0, 3),
        "b": torch.arange(6).bfloat16().view(2, 3),
        "t": torch.tensor([True]),
    }
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    safetensors.torch.save_file({}, tmp_path / "empty.safetensors")

    def body(_):
        loaded = weightlift.distributed.load_file(tmp_path / "model.safetensors", piece_bytes=piece_bytes)
        torch.testing.assert_close(loaded, tensors, rtol=0, atol=0)
        return weightlift.distributed.load_file(tmp_path / "empty.safetensors")

    assert on_each_rank(ranks, tmp_path, body) == [{}] * ranks


def test_a_rank_that_cant_open_makes_all_raise(ranks, tmp_path, large):
    outcomes = on_each_rank(
        ranks, tmp_path, lambda rank: weightlift.distributed.load_file("absent" if rank == 1 else large)
    )
    assert outcomes.pop(1).startswith("FileNotFoundError")
    assert all(each.startswith("RuntimeError: rank 1 failed") and "absent" in each for each in outcomes)


def test_a_read_that_fails_half_way_makes_all_raise(ranks, tmp_path, large):
    own = shutil.copy(large, tmp_path / "own.safetensors")

    def body(rank):
        agree = dist.all_gather_object
        # Once all have opened it.
        dist.all_gather_object = lambda *a: (agree(*a), os.truncate(own, 100 << 20))
        weightlift.distributed.load_file(own if rank == 0 else large, piece_bytes=8 << 20)

    first, *others = on_each_rank(ranks, tmp_path, body)
    assert first.startswith("SafetensorError")
    assert all(
        each.startswith("RuntimeError: rank 0 failed") and "own.safetensors" in each for each in others
    )


def test_ctrl_c_on_one_rank_makes_all_raise(ranks, tmp_path, large):
    def body(rank):
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
        gather = dist.all_gather
        if rank == 0:
            dist.all_gather = lambda *a: (gather(*a), signal.raise_signal(signal.SIGINT))
        weightlift.distributed.load_file(large, piece_bytes=8 << 20)

    first, *others = on_each_rank(ranks, tmp_path, body)
    assert first.startswith("KeyboardInterrupt")
    assert all("rank 0 failed" in each for each in others)


@pytest.mark.parametrize("other", [{"b": torch.ones(9)}, {"a": torch.zeros(9)}], ids=["names", "bytes"])
def test_ranks_with_different_models_are_refused(ranks, tmp_path, other):
    safetensors.torch.save_file({"a": torch.ones(9)}, tmp_path / "False")
    safetensors.torch.save_file(other, tmp_path / "True")
    outcomes = on_each_rank(
        ranks, tmp_path, lambda rank: weightlift.distributed.load_file(tmp_path / str(rank > 0))
    )
    assert all("the ranks differ" in each for each in outcomes)


@pytest.mark.parametrize("options", [{"dtype": torch.float16, "piece_bytes": 20}, {"mapped": True}], ids=str)
def test_casts_and_mappings(ranks, tmp_path, options):
    tensors = {
        "d": torch.randn(9).double(),
        "f": torch.randn(3, 5),
        "b": torch.randn(7).bfloat16(),
        "i": torch.arange(3).byte(),
    }
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")

    def body(_):
        report = weightlift.Report()
        loaded = weightlift.distributed.load_file(tmp_path / "model.safetensors", report=report, **options)
        expected = {
            name: each.to(options.get("dtype")) if name != "i" else each for name, each in tensors.items()
        }
        torch.testing.assert_close(loaded, expected, rtol=0, atol=0)
        return report.bytes_mapped > 0

    assert on_each_rank(ranks, tmp_path, body) == ["mapped" in options] * ranks


def test_the_ranks_agree_on_the_gpu_that_was_named(ranks, tmp_path):
    """NCCL gathers objects on the current GPU. There is none here, so the test stands in for choosing it."""

    def body(rank):
        current, seen, gather = [], [], dist.all_gather_object

        @contextlib.contextmanager
        def make_current(device):
            current.append(device.index)
            yield
            current.pop()

        torch.cuda.device = make_current
        dist.all_gather_object = lambda *a: (seen.extend(current), gather(*a))
        with pytest.raises(FileNotFoundError):
            weightlift.distributed.load_file("absent", f"cuda:{rank}")
        return seen

    assert on_each_rank(ranks, tmp_path, body) == [[rank] for rank in range(ranks)]


@pytest.mark.parametrize("first", ["cpu", "meta"])
def test_ranks_on_the_meta_device_read_only_for_others(ranks, tmp_path, large, large_arrays, first):
    def body(rank):
        report = weightlift.Report()
        tensor = weightlift.distributed.load_file(large, "meta" if rank else first, report=report)["layer.23"]
        return report.bytes > 0, tensor.is_meta or np.array_equal(tensor.numpy(), large_arrays["layer.23"])

    assert on_each_rank(ranks, tmp_path, body) == [(first == "cpu", True)] * ranks
