"""The `weightlift` command, which is a program of its own inside the package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    program = Path(__file__).with_name("weightlift")
    # Python ignores these, and the program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(program, ["weightlift", *sys.argv[1:]])
    except FileNotFoundError:
        sys.exit("weightlift: this package was built without the command, with WEIGHTLIFT_BUILD_TOOLS off")


if __name__ == "__main__":
    main()
