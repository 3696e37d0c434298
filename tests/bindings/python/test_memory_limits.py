"""In a real memory cgroup, made beneath our own, where taking too much gets a process killed."""

import os

import numpy as np
import pytest

import weightlift
from support import MB, make_cold, run, write_holes


@pytest.fixture
def layers(tmp_path):
    """768 MiB."""
    return write_holes(tmp_path / "layers", {f"{i}.weight": [4096, 4096] for i in range(12)})


def test_a_load_that_cant_fit_names_ways_that_do(limited, layers):
    script = """
        allow(600 << 20)
        try:
            weightlift.torch.load_file(path)
        except MemoryError as error:
            print(error)
        assert len(weightlift.torch.load_file(path, mapped=True)) == 12
        assert len(weightlift.torch.load_file(path, dtype="bfloat16")) == 12
        assert sum(1 for _ in weightlift.iter_tensors(path)) == 12"""
    message = limited(script, layers)
    assert all(words in message for words in ("805 MB", "cgroup", "mapped=True", "bfloat16", "iter_tensors"))


def test_ways_that_wouldnt_fit_arent_named(limited, tmp_path):
    script = """
        allow(600 << 20)
        file = weightlift.safe_open(path, "pt")
        tensors = weightlift.iter_tensors(path)
        for load in file.get_tensors, lambda: file.get_tensor("t"), file.prefetch, lambda: next(tensors):
            try:
                load()
            except MemoryError as error:
                print(error)"""
    messages = limited(script, write_holes(tmp_path / "table", {"t": [MB, 1024]})).splitlines()
    assert len(messages) == 4
    assert all(
        "get_slice" in each and "bfloat16" not in each and "iter_tensors" not in each for each in messages
    )


def test_more_than_the_machine_has(tmp_path):
    size = 4 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    script = """
        try:
            weightlift.numpy.load_file(path)
        except MemoryError as error:
            print(error)"""
    assert "mapped=True" in run(script, write_holes(tmp_path / "huge", {"t": [size // 4]}))


def test_rows_of_a_table_that_is_larger_than_memory(limited, tmp_path):
    script = """
        allow(256 << 20)
        table = weightlift.safe_open(path, "pt").get_slice("t")
        picked = table[[1, 500000]], table[::100000], table[:99999, [0, 1023]]
        print(*(list(rows.shape) for rows in picked))"""
    assert (
        limited(script, write_holes(tmp_path / "table", {"t": [MB, 1024]}))
        == "[2, 1024] [11, 1024] [99999, 2]\n"
    )


@pytest.mark.parametrize(("dtype", "is_hooked"), [("float32", False), ("bfloat16", False), ("float32", True)])
def test_load_model_takes_64_mib_at_most(limited, layers, dtype, is_hooked):
    script = f"""
        ones = (torch.ones(4096, 4096, dtype=torch.{dtype}) for _ in range(12))
        model = torch.nn.Sequential(*map(torch.nn.Embedding.from_pretrained, ones))
        if {is_hooked}: model.register_load_state_dict_pre_hook(lambda *_: None)
        import weightlift.torch
        allow(64 << 20)
        weightlift.torch.load_model(model, path)
        print(any(each.max() for each in model.parameters()))"""
    assert limited(script, layers) == "False\n"


def test_reading_ahead_shrinks_to_fit(limited, tmp_path):
    script = """
        allow(128 << 20)
        file = weightlift.safe_open(path, "pt")
        for name in file.keys():
            file.get_tensor(name)
            time.sleep(0.005)"""
    limited(script, write_holes(tmp_path / "small", {f"{i:02}": [2 * MB] for i in range(50)}))


def test_many_handles_share_their_bounds(limited, tmp_path):
    script = """
        allow(3 << 30)  # So reading ahead has its full room.
        def anonymous(): return int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0]) >> 10
        files = [weightlift.safe_open(path, "numpy", cache=sys.argv[2]) for _ in range(10)]
        before = anonymous()
        for file in files:
            [file.get_tensor(name) for name in file.keys()[:12]]
        time.sleep(0.5)
        print(anonymous() - before)"""
    path = write_holes(tmp_path / "small", {f"{i:02}": [MB + i * 1024] for i in range(40)})
    assert int(limited(script, path, "direct")) < 256 + 10 * 32
    path.read_bytes()
    assert int(limited(script, path, "auto")) < 64 + 10 * 12


def test_a_cast_of_every_other_tensor_stays_in_its_budget(limited, tmp_path):
    arrays = {f"{i:03}": np.ones(2000, np.int8 if i % 2 else np.float32) for i in range(800)}
    weightlift.numpy.save_file(arrays, tmp_path / "mixed")
    script = """
        allow(100 << 20)
        names = [f"{i:03}" for i in range(800)]
        print(sum(1 for _ in weightlift.iter_tensors(path, names=names, dtype="half")))"""
    assert limited(script, tmp_path / "mixed") == "800\n"


def test_a_caller_who_jumps_about_in_more_than_fits_is_served_from_the_page_cache(limited, tmp_path):
    weightlift.numpy.save_file({f"{i}": np.full(8000, i, np.int32) for i in range(2000)}, tmp_path / "small")
    script = """
        import random
        allow(256 << 20)
        report = weightlift.Report()
        file = weightlift.safe_open(path, "numpy", report=report)
        assert all((file.get_tensor(name) == int(name)).all() for name in random.sample(file.keys(), 2000))
        print(report.bytes_buffered / report.bytes)"""
    assert float(limited(script, make_cold(tmp_path / "small"))) > 0.3
