"""`python -m weightlift.run script.py` runs a Python program under `weightlift.patch()`."""

import argparse
import os
import runpy
import sys
import types
from pathlib import Path
from typing import get_args

from ._access import Cache
from ._patch.switch import patch

__all__: list[str] = []


def _main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m weightlift.run",
        description="Runs a Python program, whose safetensors files then load through weightlift.",
        epilog="Processes that it starts aren't patched, unless it forks them. So put a launcher first: "
        "torchrun -m weightlift.run script.py",
        allow_abbrev=False,
        usage="%(prog)s [--cache POLICY] (SCRIPT | -m MODULE) [ARGUMENT ...]",
    )
    parser.add_argument("--cache", choices=get_args(Cache), default="auto", help="as for weightlift.patch()")
    parser.add_argument("-m", dest="is_module", action="store_true", help="the program is a module's name")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the program, and its own arguments")
    options = parser.parse_args()
    if not options.command:
        parser.error("name a script, or a module after -m")
    program = options.command[0]
    if not options.is_module and not os.path.isfile(program):
        parser.error(f"there is no file {program!r}")

    patch(cache=options.cache)
    sys.argv[:] = options.command
    # It stays in place when the program's body has ended, for its threads and its handlers at exit.
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    if options.is_module:
        runpy._run_module_as_main(program)  # type: ignore[attr-defined]  # What `python -m` calls.
        return
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = os.path.dirname(os.path.realpath(program))  # Where `python script.py` would look.
    main.__file__ = os.path.abspath(program)
    exec(compile(Path(program).read_bytes(), main.__file__, "exec"), vars(main))


if __name__ == "__main__":
    _main()
