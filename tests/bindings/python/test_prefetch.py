"""`safe_open.prefetch`, with the meaning that it has in safetensors 0.9."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import weightlift
from support import MB, read_from_storage, resident


def test_it_loads_unasked_and_hands_each_out_once(large, large_arrays):
    before, deadline = read_from_storage(), time.monotonic() + 30
    with weightlift.safe_open(large, "numpy") as file:
        loader, names = file.prefetch(), file.offset_keys()
    while read_from_storage() - before < 190 * MB:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert (loader.names(), len(loader)) == (names, 25)
    taken = {"layer.20": loader.take("layer.20")}
    with pytest.raises(weightlift.SafetensorError, match="already delivered"):
        loader.take("layer.20")
    with ThreadPoolExecutor(4) as pool:
        rest = [pair for pairs in pool.map(list, [loader] * 4) for pair in pairs]
    assert len(rest) == 24
    np.testing.assert_equal(taken | dict(rest), large_arrays)


def test_a_plan_reads_only_its_rows(large, large_arrays):
    file, before = weightlift.safe_open(large, "numpy"), read_from_storage()
    with file.prefetch(
        {"layer.09": slice(-8, None), "layer.11.bias": None, "layer.01": slice(2, 2)}
    ) as loader:
        with pytest.raises(weightlift.SafetensorError, match="not in the prefetch plan"):
            loader.take("layer.00")
        loaded = dict(loader)
    assert read_from_storage() - before < MB
    assert list(loaded) == ["layer.01", "layer.09", "layer.11.bias"]
    assert loaded["layer.01"].shape == (0, 2049)
    np.testing.assert_equal(loaded["layer.09"], large_arrays["layer.09"][-8:])


def test_closing_frees_what_wasnt_taken(large, large_arrays):
    before = resident()
    with weightlift.safe_open(large, "numpy").prefetch() as loader:
        last = loader.take("layer.23")
    assert resident() - before < 48 * MB
    np.testing.assert_equal(last, large_arrays["layer.23"])
    with pytest.raises(weightlift.SafetensorError, match="closed"):
        loader.take("layer.00")


def test_a_failure_comes_with_its_cause_each_time(large, tmp_path):
    path = shutil.copy(large, tmp_path)
    file = weightlift.safe_open(path, "numpy")
    os.truncate(path, 100 * MB)
    loader = file.prefetch()
    for name in "layer.23", "layer.22":
        with pytest.raises(weightlift.SafetensorError, match="shrank"):
            loader.take(name)
    assert loader.take("layer.00").shape == (1024, 2049)


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({}, "selects no tensors"),
        ({"absent": None}, "does not contain"),
        ({"layer.00": 3}, "None or a slice"),
        ({"layer.00": slice(0, 9, 2)}, "step 1"),
        ({"layer.00": slice(0, 9, 0)}, "invalid prefetch plan slice"),
        ({"layer.00": slice("a", 9)}, "invalid prefetch plan slice"),
        ({"layer.00": slice(0, 1025)}, "out of range"),
    ],
)
def test_wrong_plans(large, plan, message):
    with pytest.raises(weightlift.SafetensorError, match=message):
        weightlift.safe_open(large, "numpy").prefetch(plan)
