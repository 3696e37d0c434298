import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import weightlift
from weightlift._slices import TensorSlice

PROGRAM = Path(__file__).parents[2] / "compatibility/package.py"


def test_the_program_runs():
    subprocess.check_call([sys.executable, PROGRAM], env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"})


def test_it_uses_every_name_and_keyword():
    modules = weightlift, weightlift.torch, weightlift.numpy, weightlift.distributed
    public = [
        (f"{module.__name__}.{name}", getattr(module, name)) for module in modules for name in module.__all__
    ]
    for kind in weightlift.safe_open, TensorSlice, weightlift.PrefetchLoader:
        public += [(f".{name}", method) for name, method in vars(kind).items() if not name.startswith("_")]
    text = PROGRAM.read_text()
    for name, value in public:
        assert name in text
        if value not in (
            weightlift.SafetensorError,
            weightlift.PrefetchLoader,
            weightlift.TensorMeta,
            TensorSlice,
        ):
            calls = "".join(re.findall(rf"{re.escape(name)}\((?:[^()]|\([^()]*\))*\)", text))
            assert [each for each in inspect.signature(value).parameters if f"{each}=" not in calls] in (
                [],
                ["self"],
            ), name
