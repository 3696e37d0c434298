import logging
import os
import re
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import weightlift

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
pytest.register_assert_rewrite("support")
from support import make_cold, run  # noqa: E402


@pytest.fixture(scope="session")
def large_arrays():
    random = np.random.default_rng(0)
    arrays = {f"layer.{i:02}": random.integers(0, 1 << 30, (1024, 2049), np.int32) for i in range(24)}
    return {**arrays, "layer.11.bias": np.arange(5, dtype=np.int32)}


@pytest.fixture(scope="session")
def large_file(tmp_path_factory, large_arrays):
    path = tmp_path_factory.mktemp("large") / "model.safetensors"
    safetensors.numpy.save_file(large_arrays, path)
    return path


@pytest.fixture
def large(large_file):
    """200 MB, out of the page cache."""
    make_cold(large_file)
    return large_file


@pytest.fixture
def limited():
    """Runs a script. Once that has called `allow(size)`, it may take only so much more memory."""
    own = dict(re.findall(r"^\d+:(memory|):/(.*)$", Path("/proc/self/cgroup").read_text(), re.MULTILINE))
    is_v1 = "memory" in own
    parent = Path("/sys/fs/cgroup/memory", own["memory"]) if is_v1 else Path("/sys/fs/cgroup", own[""])
    group = parent / f"weightlift-python-test-{os.getpid()}"
    limit = group / ("memory.limit_in_bytes" if is_v1 else "memory.max")
    prelude = f"""
        import torch
        def allow(size):
            open("{group}/cgroup.procs", "w").write("0")  # What it has stays charged to the parent.
            open("{limit}", "w").write(str(size))
        """
    try:
        group.mkdir()
    except OSError:
        pytest.skip("making a cgroup needs root")
    try:
        if not limit.exists():
            pytest.skip("our cgroup gives its children no memory controller")
        yield lambda script, *arguments: run(prelude + script, *arguments)
    finally:
        group.rmdir()


@pytest.fixture
def said(caplog):
    """Gives what has been logged since it was last called. The patch is taken back afterwards."""

    def messages():
        found = [record.getMessage() for record in caplog.records if record.name == "weightlift"]
        caplog.clear()
        return found

    caplog.set_level(logging.INFO, "weightlift")
    weightlift._patch.notices.step_aside.cache_clear()
    yield messages
    weightlift.unpatch()
