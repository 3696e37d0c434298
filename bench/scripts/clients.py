"""Times cold loads by ExecuTorch and llama.cpp, through us and their own loaders, and compares outputs.

Usage, after tests/clients/run.sh:
build/clients/bin/python bench/scripts/clients.py executorch|llama.cpp FOLDER.
It makes up to 5 GB of models in that folder, which takes some minutes, and keeps them for the next run.
"""

import re
import subprocess
import sys
from functools import partial
from pathlib import Path

from llama_shaped import SMALL_MODEL, llama_shaped
from rounds import Figures, Race, make_cold, reclaim_from_host

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / "build/client-programs/bin"
ROUNDS = 11


def made(output: Path, script: str, source: str, *flags: str) -> Path:
    if not output.exists():
        subprocess.check_call([sys.executable, ROOT / "tools/examples" / script, source, output, *flags])
    return output


def race(model: Path, command: list[str], loaders: list[str]) -> None:
    outputs = set()

    def run(loader: str) -> Figures:
        make_cold(model)
        reclaim_from_host(3 * model.stat().st_size)  # For the page cache, the weights and a repacked copy.
        result = subprocess.run(
            [*command, str(model), "--loader", loader], capture_output=True, text=True, check=True
        )
        outputs.add(result.stdout)
        if len(outputs) > 1:
            sys.exit(f"{loader} gave another output for {model}: {outputs}")
        return {
            label: float(value) for label, value in re.findall(r"^(seconds .*): (.*)$", result.stderr, re.M)
        }

    entrants = {loader: partial(run, loader) for loader in ["weightlift", *loaders]}
    Race(entrants, ROUNDS).show(f"{model.name}, {model.stat().st_size / 1e6:.0f} MB")


def race_executorch(folder: Path) -> None:
    for name, flags in (("portable.pte", []), ("xnnpack.pte", ["--xnnpack"])):
        program = made(folder / name, "executorch/export_model.py", SMALL_MODEL, *flags)
        race(program, [str(PROGRAMS / "executorch_runner"), "--model_path"], ["file", "mmap", "mmap-lock"])


def race_llama_cpp(folder: Path) -> None:
    large = llama_shaped(folder / "llama-shaped").parent
    command = [str(PROGRAMS / "llama_cpp_runner"), "--tokens", "1", "--prompt", "Hello", "--model"]
    for name, source in (("smollm2.gguf", SMALL_MODEL), ("llama-shaped.gguf", str(large))):
        race(
            made(folder / name, "llama_cpp/convert_model.py", source),
            command,
            ["mmap", "no-mmap", "direct-io"],
        )


if __name__ == "__main__":
    races = {"executorch": race_executorch, "llama.cpp": race_llama_cpp}
    if len(sys.argv) != 3 or sys.argv[1] not in races:
        sys.exit(__doc__)
    Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
    races[sys.argv[1]](Path(sys.argv[2]))
