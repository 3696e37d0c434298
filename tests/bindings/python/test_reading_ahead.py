"""A handle whose tensors are taken one by one."""

import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy

import weightlift
from support import MB, make_cold, make_warm, read_from_storage, resident, run, write_holes


@pytest.fixture(scope="module")
def arrays():
    """32 MB. The wider dtype comes first in the file, so its order is not that of the names."""
    generator = np.random.default_rng(0)
    return {
        f"block.{i}.{kind}": generator.integers(0, 30000, shape, dtype)
        for i in range(500)
        for kind, shape, dtype in (("up", (128, 128), np.int16), ("down", (64, 128), np.int32))
    }


@pytest.fixture(scope="module")
def saved(tmp_path_factory, arrays):
    path = tmp_path_factory.mktemp("many") / "model.safetensors"
    safetensors.numpy.save_file(arrays, path)
    return path


@pytest.fixture
def many(saved):
    return make_cold(saved)


ORDERS = {
    "file": lambda file: file.offset_keys(),
    "name": lambda file: file.keys(),
    "number": lambda file: sorted(file.keys(), key=lambda name: (int(name.split(".")[1]), name)),
    "reverse": lambda file: file.keys()[::-1],
    "shuffled": lambda file: random.Random(0).sample(file.keys(), 1000),
}


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("order", ORDERS)
def test_in_any_order_neighbours_share_their_reads(many, arrays, order, threads):
    report = weightlift.Report()
    with weightlift.safe_open(many, "numpy", report=report) as file, ThreadPoolExecutor(threads) as pool:
        names = ORDERS[order](file)
        tensors = dict(zip(names, pool.map(file.get_tensor, names), strict=True))
    np.testing.assert_equal(tensors, arrays)
    assert report.bytes == sum(array.nbytes for array in arrays.values())
    assert report.requests < 500


@pytest.mark.parametrize("options", [{}, {"mapped": True}, {"cache": "keep"}, {"cache": "direct"}], ids=str)
@pytest.mark.parametrize("state", [make_cold, make_warm])
def test_each_tensor_is_the_callers_own(saved, arrays, state, options):
    with weightlift.safe_open(state(saved), "numpy", **options) as file:
        for _ in range(2):
            kept = {}
            for number, (name, array) in enumerate(sorted(arrays.items())):
                tensor = file.get_tensor(name)
                assert np.array_equal(tensor, array)
                tensor += 1
                if number % 7 == 0:
                    kept[name] = tensor
    assert all(np.array_equal(tensor, arrays[name] + 1) for name, tensor in kept.items())


def test_shards_are_read_ahead_as_each_kind_was_cut(many, arrays):
    report = weightlift.Report()
    file = weightlift.safe_open(many, "numpy", report=report)
    for name in file.keys():  # noqa: SIM118
        cut = np.s_[64:] if name.endswith("up") else np.s_[:, 32:64]
        if name == "block.300.up":
            cut = np.s_[:64]
        assert np.array_equal(file.get_slice(name)[cut], arrays[name][cut])
    assert report.requests < 500


def test_one_tensor_reads_little_more(many):
    file = weightlift.safe_open(many, "numpy")
    before = read_from_storage()
    for _ in range(10):
        file.get_tensor("block.7.up")
    file.get_tensor("block.300.down")
    assert read_from_storage() - before < 11 * 48 << 10


def test_what_waits_is_bounded(tmp_path):
    path = write_holes(tmp_path / "holes", {f"t{i:03}": [4 * MB] for i in range(50)})
    before, most = resident(), 0
    with weightlift.safe_open(path, "numpy") as file:
        for name in file.keys()[:30]:
            file.get_tensor(name).sum()
            most = max(most, resident() - before)
    assert 64 * MB < most < 330 * MB
    assert resident() - before < 40 * MB


@pytest.mark.parametrize("state", [make_cold, make_warm])
def test_tensors_that_were_read_together_are_freed_apart(saved, arrays, state):
    state(saved)
    with weightlift.safe_open(saved, "numpy") as file:
        tensors = [file.get_tensor(name) for name in file.keys()]  # noqa: SIM118
        full, kept = resident(), tensors[::50]
        del tensors
    assert full - resident() > 16 * MB
    np.testing.assert_equal(kept, [arrays[name] for name in sorted(arrays)[::50]])


def test_a_failure_ahead_is_raised_only_by_the_tensor_that_has_it(many, arrays, tmp_path):
    path = make_cold(shutil.copy(many, tmp_path))
    file = weightlift.safe_open(path, "numpy")
    *whole, last = file.offset_keys()
    os.truncate(path, os.path.getsize(path) - 10)
    assert all(np.array_equal(file.get_tensor(name), arrays[name]) for name in whole)
    with pytest.raises(weightlift.SafetensorError, match="shrank"):
        file.get_tensor(last)


def test_a_cached_small_tensor_wakes_no_other_thread(saved):
    script = """
        import resource
        file = weightlift.safe_open(path, "numpy")
        file.get_tensor("block.0.up")
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
        for name in file.keys():
            file.get_tensor(name)
        print(resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - before)"""
    assert int(run(script, make_warm(saved))) < 300
