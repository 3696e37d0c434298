"""Fails if a step skipped a test, or left out a library, for a reason that allowed-skips.txt doesn't give.

Usage: check_skips.py STEP LOG...
"""

import re
import sys
from pathlib import Path

# How GoogleTest, unittest, pytest and our CMake files each give a reason. A script may label each line.
REASONS = [
    r": Skipped\n(?:pages of \d+: )?(.*)",
    r"\bskipped ['\"](.*)['\"]$",
    r"^SKIPPED \[\d+\] \S+: (.*)",
    r"^Skipped: (.*)",
    r"weightlift: (building without .*)",
]


def allowed_in(step: str) -> set[str]:
    lines = Path(__file__).with_name("allowed-skips.txt").read_text().splitlines()
    rules = (line.split(": ", 1) for line in lines if line and not line.startswith("#"))
    return {reason for steps, reason in rules if step in steps.split()}


def main(step: str, *logs: str) -> int:
    text = "\n".join(Path(log).read_text(errors="replace") for log in logs)
    found = {reason.strip() for pattern in REASONS for reason in re.findall(pattern, text, re.MULTILINE)}
    unexpected = sorted(found - allowed_in(step))
    for reason in unexpected:
        print(f"The step {step} skipped something, and .ci/allowed-skips.txt lacks the reason: {reason}")
    return 1 if unexpected else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
