"""Installing into a new virtual environment outside the checkout."""

import ast
import os
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import pytest

import weightlift

ROOT = Path(__file__).parents[3]
sys.path.append(str(ROOT / "tests/clients/consumers"))
from working_tree import commit_a_copy  # noqa: E402

USE = """
import importlib.metadata, importlib.util, sys, weightlift
assert not any(importlib.util.find_spec(name) for name in ("numpy", "torch"))
assert importlib.metadata.version("weightlift") == weightlift.__version__
buffer = bytearray(7)
assert weightlift.read_into("model.safetensors", buffer, offset=8) == 7 and buffer == b'{"w": {'
try:
    weightlift.safe_open("model.safetensors", "numpy")
except ModuleNotFoundError as error:
    assert error.name == "numpy"
print(*{line.split()[-1] for line in open("/proc/self/maps") if "/" in line}, sep="\\n")
"""


@pytest.fixture
def outside():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_installing(outside, way):
    # The wheel was built from the folder, for this interpreter. Git's is for the system's, and unoptimised.
    subprocess.check_call(
        [sys.executable if way == "wheel" else "/usr/bin/python3", "-m", "venv", outside / "venv"]
    )
    copy = commit_a_copy(outside / "source")
    source = {"wheel": os.environ["WEIGHTLIFT_WHEEL"], "git": f"git+{copy.as_uri()}"}[way]
    pins = outside / "pins.txt"
    pins.write_text("".join(f"{name}=={version(name)}\n" for name in ("nanobind", "scikit-build-core")))
    quick = {
        **os.environ,
        "SKBUILD_CMAKE_BUILD_TYPE": "None",
        "PIP_CONSTRAINT": pins,
        "PIP_BUILD_CONSTRAINT": pins,
    }
    subprocess.check_call([outside / "venv/bin/pip", "install", "--quiet", source], cwd=copy, env=quick)
    shutil.rmtree(copy)

    header = b'{"w": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}'
    (outside / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + b"w")
    mapped = subprocess.check_output(
        [outside / "venv/bin/python", "-c", USE], cwd=outside, text=True
    ).splitlines()
    bundled = [
        Path(path) for path in mapped if any(name in Path(path).name for name in ("uring", "fmt", "simdjson"))
    ]
    assert all(path.is_relative_to(outside.resolve()) for path in bundled)
    (package,) = (outside / "venv").glob("lib/*/site-packages/weightlift")
    assert (package / "py.typed").exists()
    assert b"io_uring" in next(package.glob("_native*.so")).read_bytes()


def test_the_stubs_name_what_the_module_has():
    stubs = ast.parse(Path(weightlift.__file__).with_name("_native.pyi").read_text())
    stubbed = {
        node.name: {method.name for method in node.body}
        for node in stubs.body
        if isinstance(node, ast.ClassDef)
    }
    classes = {name: value for name, value in vars(weightlift._native).items() if isinstance(value, type)}
    assert stubbed.keys() == classes.keys()
    for name, methods in stubbed.items():
        differing = methods ^ vars(classes[name]).keys()
        assert {method for method in differing if not method.startswith("__")} <= {"load_to_cuda"}
