"""`python -m weightlift.run script.py` runs a Python program under `weightlift.patch()`."""

import argparse
import os
import runpy
import sys
from typing import get_args

from ._access import Cache
from ._patch.switch import patch

__all__: list[str] = []


def _main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m weightlift.run",
        description="Runs a Python program, whose safetensors files then load through weightlift.",
        usage="%(prog)s [--cache POLICY] (SCRIPT | -m MODULE) [ARGUMENT ...]",
    )
    parser.add_argument("--cache", choices=get_args(Cache), default="auto", help="as for weightlift.patch()")
    parser.add_argument("-m", dest="is_module", action="store_true", help="the program is a module's name")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the program, and its own arguments")
    options = parser.parse_args()
    if not options.command:
        parser.error("name a script, or a module after -m")
    program = options.command[0]
    if not options.is_module and not os.path.exists(program):
        parser.error(f"there is no file {program!r}")

    patch(cache=options.cache)
    sys.argv[:] = options.command
    if options.is_module:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
        return
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = os.path.dirname(os.path.realpath(program))  # Where `python script.py` would look.
    runpy.run_path(program, run_name="__main__")


if __name__ == "__main__":
    _main()
