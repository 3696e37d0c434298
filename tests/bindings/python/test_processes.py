"""Threads, signals, forks and exits, each in an interpreter of its own.

A load that must still be running has gigabytes to read, and is watched through the memory that it has filled.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import weightlift
from support import run, run_on_stand_in_gpu


@pytest.fixture
def endless(tmp_path):
    """6 GiB of holes, as one tensor."""
    header = b'{"w": {"dtype": "U8", "shape": [%d], "data_offsets": [0, %d]}}' % (6 << 30, 6 << 30)
    path = tmp_path / "holes.safetensors"
    path.write_bytes(len(header).to_bytes(8, "little") + header)
    os.truncate(path, path.stat().st_size + (6 << 30))
    return path


LOADS = [
    "weightlift.numpy.load_file(path)",
    "next(weightlift.iter_tensors(path, 'numpy'))",
    "weightlift.read_into(path, __import__('mmap').mmap(-1, 6 << 30))",
]
UNTIL_UNDER_WAY = """
def resident(): return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
def until_under_way():
    while resident() < 200 << 20: time.sleep(0.001)
"""


@pytest.mark.parametrize("load", LOADS)
def test_another_thread_runs_during_a_load_and_ctrl_c_cancels_it(endless, load):
    script = f"""{UNTIL_UNDER_WAY}
import resource
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs start with it ignored.
threading.Thread(target=lambda: (until_under_way(), os.kill(os.getpid(), signal.SIGINT))).start()
try:
    {load}
except KeyboardInterrupt:
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10)
print(resident())"""
    peak, afterwards = map(int, run(script, endless).split())
    assert peak < 5 << 30
    assert afterwards < 200 << 20


@pytest.mark.parametrize("load", LOADS)
def test_exiting_while_a_daemon_thread_loads(endless, load):
    # The slow destructor lets the thread wake up in an interpreter that is shutting down.
    script = f"""{UNTIL_UNDER_WAY}
class Slow:
    def __del__(self, sleep=time.sleep): sleep(0.2)
sys.slow = Slow()
threading.Thread(target=lambda: {load}, daemon=True).start()
until_under_way()
sys.exit(7)"""
    run(script, endless, status=7)


def test_exiting_with_a_generator_half_used(large):
    assert (
        run("tensors = weightlift.iter_tensors(path, 'numpy'); print(next(tensors)[0])", large)
        == "layer.00\n"
    )


def test_a_forked_worker_loads_and_inherits(large):
    script = """
        import warnings; warnings.simplefilter("ignore", DeprecationWarning)  # For forking with threads.
        handle = weightlift.safe_open(path, "numpy")
        first = handle.get_tensor("layer.00")
        stream = weightlift.iter_tensors(path, "numpy", budget_bytes=20 << 20)
        streamed = next(stream)[1]
        if os.fork() == 0:
            assert (handle.get_tensor("layer.00") == first).all() and (streamed == first).all()
            assert (weightlift.numpy.load_file(path)["layer.00"] == first).all()
            try:
                list(stream)
            except RuntimeError as error:
                print("parent process" in str(error))
            sys.exit()
        print(os.wait()[1], len(list(stream)))"""
    assert run(script, large) == "True\n0 24\n"


def test_threads_share_a_handle(large, large_arrays):
    with weightlift.safe_open(large, "numpy") as file, ThreadPoolExecutor(8) as pool:
        for name, array in zip(large_arrays, pool.map(file.get_tensor, large_arrays), strict=True):
            assert np.array_equal(array, large_arrays[name])


def test_handles_share_an_engine_that_outlives_them_until_a_fork(large):
    script = """
        import numpy
        def loops():
            tasks = os.listdir("/proc/self/task")
            return [task for task in tasks if name_of(task) == "weightlift-loop"]
        def name_of(task):
            try:
                return open(f"/proc/self/task/{task}/comm").read().strip()
            except OSError:
                return None
        handles = [weightlift.safe_open(path, "numpy") for _ in range(50)]
        assert all(handle.get_tensor("layer.11.bias")[4] == 4 for handle in handles)
        (first,) = loops()
        del handles
        weightlift.safe_open(path, "numpy").get_tensor("layer.11.bias")
        assert loops() == [first]
        import warnings; warnings.simplefilter("ignore", DeprecationWarning)  # NumPy has threads.
        if os.fork() == 0: os._exit(0)
        while loops(): time.sleep(0.01)"""
    run(script, large)


def test_a_child_forked_while_its_parent_reads_ahead_gets_every_tensor(large):
    script = """
        import warnings; warnings.simplefilter("ignore", DeprecationWarning)
        expected = weightlift.numpy.load_file(path)
        file = weightlift.safe_open(path, "numpy")
        taken = {}
        for name in file.keys():
            taken[name] = file.get_tensor(name)
            if len(taken) % 5 == 2 and os.fork() == 0:
                taken |= {name: file.get_tensor(name) for name in file.keys() if name not in taken}
                sys.exit(any((taken[name] != expected[name]).any() for name in expected))
        assert all((taken[name] == expected[name]).all() for name in expected)
        print([os.wait()[1] for _ in range(5)])"""
    assert run(script, large) == "[0, 0, 0, 0, 0]\n"


COLUMNS = """
import numpy, shutil
path = shutil.copy(path, sys.argv[2])
columns = weightlift.safe_open(path, "numpy").get_slice("layer.23")
"""


@pytest.mark.parametrize("lost_bytes", [100, 4 << 20], ids=["within a page", "pages"])
def test_a_cached_file_that_shrinks_under_a_column_slice_is_an_error(large, tmp_path, lost_bytes):
    script = f"""{COLUMNS}
columns[:, 2000:]  # Now it is known to be cached, and mapped.
os.truncate(path, os.path.getsize(path) - {lost_bytes})
try:
    columns[:, 2000:]
except weightlift.SafetensorError as error:
    print(error)"""
    assert "shrank" in run(script, large, tmp_path)


def test_a_bus_error_that_isnt_ours_goes_where_it_went(large, tmp_path):
    script = f"""{COLUMNS}
def is_caught():
    mask = int(open("/proc/self/status").read().split("SigCgt:")[1].split()[0], 16)
    return bool(mask >> signal.SIGBUS - 1 & 1)
columns[:, 1:]
assert not is_caught()
got = []
signal.signal(signal.SIGBUS, lambda *_: got.append(1))
threading.Thread(target=lambda: [columns[:, 1:].size for _ in iter(int, 1)], daemon=True).start()
for _ in range(200):
    signal.raise_signal(signal.SIGBUS)
    time.sleep(0.001)
print(len(got))"""
    assert run(script, large, tmp_path) == "200\n"


def test_running_out_of_memory(endless):
    script = """
        import resource, numpy
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
        try:
            weightlift.numpy.load_file(path)
        except MemoryError as error:
            print(error)"""
    assert "can't allocate" in run(script, endless)


def test_cuda_goes_through_one_sink_and_its_pinned_memory(large):
    script = """
        file = weightlift.safe_open(path, "pt", "cuda")
        for loaded in (
            weightlift.torch.load_file(path, device="cuda"),
            dict(weightlift.iter_tensors(path, device="cuda")),
            {name: file.get_tensor(name) for name in file.keys()},
            dict(file.prefetch()),
        ):
            print(sum(torch.equal(loaded[name], tensor) for name, tensor in expected.items()))
        print(driver.stand_in_pinnings(), driver.stand_in_pageable_copies())"""
    assert run_on_stand_in_gpu(script, large).split() == ["25", "25", "25", "25", "1", "0"]


def test_an_exception_from_a_signal_handler_is_never_lost_and_misplaces_nothing(tmp_path):
    weightlift.numpy.save_file({f"{i:02}": np.full(500, i, np.int32) for i in range(40)}, tmp_path / "model")
    script = """
        import numpy, random
        rung = caught = 0
        def ring(*_):
            global rung
            rung += 1
            raise TimeoutError
        signal.signal(signal.SIGALRM, ring)
        file = weightlift.safe_open(path, "numpy")
        for _ in range(600):
            loader, tensors = file.prefetch(), weightlift.iter_tensors(path, "numpy", budget_bytes=8192)
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 3e-3))
                assert loader.take("00")[0] == 0 and all(tensor[0] == int(name) for name, tensor in tensors)
                signal.setitimer(signal.ITIMER_REAL, 0)
            except TimeoutError:
                caught += 1
            assert loader.take("39")[0] == 39
        print(rung == caught > 0)"""
    assert run(script, tmp_path / "model") == "True\n"


def test_a_signal_handler_may_close_a_prefetch_that_is_awaited(endless):
    script = """
        loader = weightlift.safe_open(path, "numpy").prefetch()
        signal.signal(signal.SIGALRM, lambda *_: loader.close())
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        try:
            loader.take("w")
        except weightlift.SafetensorError as error:
            print(error)"""
    assert "closed" in run(script, endless)


def test_a_kept_tensor_takes_few_addresses_and_leaves_no_thread_to_a_fork(large):
    script = """
        for kind in "OMP", "OPENBLAS", "MKL": os.environ[kind + "_NUM_THREADS"] = "1"
        import numpy
        open(path, "rb").read()
        def addresses(): return int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGESIZE")
        def take(): return weightlift.safe_open(path, "numpy").get_slice("layer.01")[:150]
        take()
        before, kept = addresses(), [take() for _ in range(100)]
        assert addresses() - before < 1 << 30
        import warnings
        with warnings.catch_warnings(record=True, action="always") as warned:
            for _ in range(10):  # Now and then, a thread that is exiting is still counted.
                take()
                if os.fork() == 0: os._exit(0)
        assert len(warned) < 10"""
    run(script, large)
