import numpy as np
import pytest
import safetensors.numpy

pytest.register_assert_rewrite("support")
from support import make_cold  # noqa: E402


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
