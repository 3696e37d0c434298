"""Real programs through the runner, beside ExecuTorch's own loaders and PyTorch."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build/client-programs"
sys.path += [str(ROOT / "tools/examples/executorch"), str(ROOT / "bench/scripts")]
from export_model import export  # noqa: E402
from rounds import make_cold  # noqa: E402


def run(*arguments, runner=BUILD / "bin/executorch_runner", status=0, **options):
    result = subprocess.run([runner, *arguments], capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == status, result.stderr
    return result


def counted(result, label):
    return sum(int(count) for count in re.findall(rf"^{label}: (\d+)$", result.stderr, re.MULTILINE))


@pytest.fixture(scope="module", params=["portable", "xnnpack"])
def model(request, tmp_path_factory):
    return exported(tmp_path_factory.mktemp("models"), request.param)


def exported(folder, backend, apart=False):
    torch.manual_seed(0)
    layers = [layer for _ in range(12) for layer in (torch.nn.Linear(700, 700), torch.nn.Tanh())]
    network, ones = torch.nn.Sequential(*layers), torch.ones(1, 700)
    path = folder / "model.pte"
    export(network, ones, path, xnnpack=backend == "xnnpack", apart=apart)
    return path, network(ones).flatten()[:8].tolist()


def test_a_process_that_can_open_no_file_gives_the_stock_loaders_output(model):
    path, expected = model
    make_cold(path)
    with path.open("rb") as file:
        ours = run("--model_path", f"fd:///{file.fileno()}", pass_fds=[file.fileno()])
        assert file.read(8)[4:6] == b"ET", "the sender's own reads work again"
    assert [float(word) for word in ours.stdout.split()[2:10]] == pytest.approx(expected, abs=1e-5)
    for loader in ("weightlift", "weightlift-mapped", "file", "mmap"):
        assert run("--model_path", path, "--loader", loader).stdout == ours.stdout
    if "Not sandboxed" in ours.stderr:
        pytest.skip("this kernel has no Landlock")
    assert "Sandboxed" in ours.stderr
    assert "bytes buffered: 0\n" in ours.stderr


def test_a_mapping_serves_a_process_that_can_open_no_file(model):
    path, _ = model
    with path.open("rb") as file:
        source = f"fd:///{file.fileno()}"
        ours = run("--model_path", source, "--loader", "weightlift-mapped", pass_fds=[file.fileno()])
    assert ours.stdout == run("--model_path", path, "--loader", "mmap").stdout
    assert counted(ours, "bytes mapped") > 0.99 * path.stat().st_size


@pytest.mark.parametrize("backend", ["portable", "xnnpack"])
def test_weights_in_a_ptd_file(backend, tmp_path):
    program, expected = exported(tmp_path, backend, apart=True)
    data = program.with_suffix(".ptd")
    assert data.stat().st_size > 100 * program.stat().st_size
    paths = "--model_path", program, "--data_path", data
    stock = run(*paths, "--loader", "file").stdout
    assert [float(word) for word in stock.split()[2:10]] == pytest.approx(expected, abs=1e-5)
    for loader, route in ("weightlift", "bytes (?:in place|staged)"), ("weightlift-mapped", "bytes mapped"):
        make_cold(data)
        ours = run(*paths, "--loader", loader)
        assert ours.stdout == stock
        assert counted(ours, route) > 0.9 * data.stat().st_size
    os.truncate(data, data.stat().st_size // 2)
    for loader in "weightlift", "weightlift-mapped":
        assert "ExecuTorch's error" in run(*paths, "--loader", loader, status=1).stderr


def test_bad_models_are_named(tmp_path):
    assert "'absent?.pte'" in run("--model_path", "absent\x1b.pte", status=1).stderr
    assert "names no descriptor" in run("--model_path", "fd:///abc", status=1).stderr
    (tmp_path / "text.pte").write_text("This is no model, but it is long enough for a header. " * 2)
    assert "InvalidProgram" in run("--model_path", tmp_path / "text.pte", status=1).stderr
    assert "Usage" in run("--model_path", status=2).stderr


def test_the_runner_builds_against_the_installed_package(model, tmp_path_factory):
    folder = tmp_path_factory.getbasetemp() / "consumer"
    if not folder.exists():
        subprocess.check_call(["cmake", "--install", BUILD, "--prefix", folder / "prefix"])
        (folder / "CMakeLists.txt").write_text(f"""
            cmake_minimum_required(VERSION 3.21)
            project(consumer CXX)
            find_package(weightlift REQUIRED COMPONENTS executorch)
            find_package(executorch REQUIRED)
            add_executable(runner "{ROOT}/tools/examples/executorch/runner.cpp")
            target_include_directories(runner PRIVATE "{ROOT}/tools/examples")
            target_link_libraries(runner weightlift::executorch ${{EXECUTORCH_LIBRARIES}})""")
        prefixes = f"-DCMAKE_PREFIX_PATH={folder / 'prefix'};{os.environ['WEIGHTLIFT_EXECUTORCH']}"
        subprocess.check_call(
            ["cmake", "-B", "build", prefixes, "-Dweightlift_USE_SHARED_LIBS=ON"], cwd=folder
        )
        subprocess.check_call(["cmake", "--build", "build"], cwd=folder)
    path, _ = model
    assert (
        run("--model_path", path, runner=folder / "build/runner").stdout == run("--model_path", path).stdout
    )
