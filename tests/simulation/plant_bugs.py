#!/usr/bin/env python3
"""Plants plausible bugs in a copy of the engine, one at a time, and fails if the tests pass with any.

Usage, as root after tools/test.sh: tests/simulation/plant_bugs.py [a word of each bug's name...]
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "build/planted"
PROGRAMS = ["core_test", "reliability_test"]

# The name, the file, what it has, and what takes the place of that.
BUGS = [
    (
        "a read in place is rounded up",
        "plan.cpp",
        "align_down(row.end, routes.block)",
        "align_up(row.end, routes.block)",
    ),
    (
        "a short read counts as whole",
        "fallback.cpp",
        "chunk.offset + transfer.done >= chunk.wanted_end",
        "transfer.done > 0",
    ),
    (
        "a new route resumes mid-chunk",
        "scheduler.cpp",
        "transfer.chunk.route != before",
        "false && transfer.chunk.route != before",
    ),
    (
        "a failed load doesn't drain",
        "lifecycle.cpp",
        "if (job.transfers > 0) return",
        "if (job.transfers > 0 && !job.failed()) return",
    ),
    ("one byte may overlap", "batch.cpp", "distance < before.bytes", "distance + 1 < before.bytes"),
    (
        "EAGAIN is retried for ever",
        "fallback.cpp",
        "++transfer.attempts < kMostAttempts",
        "++transfer.attempts > 0",
    ),
    ("a broken ring wakes nobody", "queue/uring_queue.cpp", "doorbell_.ring();", ""),
    ("O_DIRECT stays on the sender's descriptor", "open_file.cpp", "& ~O_DIRECT", ""),
    (
        "zeros pass the check of FUSE",
        "direct_check.cpp",
        "byte != std::byte{} || reference.direct",
        "byte == byte",
    ),
    ("the check reads over stale bytes", "direct_check.cpp", "return ~byte;", "return byte;"),
    ("the ring reads FUSE inline", "queue/uring_queue.cpp", "request.blocks_to_start ||", ""),
    (
        "children share pages in flight",
        "host_memory.cpp",
        "madvise(data_, mapped_bytes_, MADV_DONTFORK);",
        "",
    ),
    (
        "a child waits for its parent's lock",
        "fork_safe_lock.h",
        "holder_.exchange(self) == self",
        "holder_.exchange(self) != 0",
    ),
    ("engine threads take signals", "queue/thread.h", "sigfillset(&blocked);", "sigemptyset(&blocked);"),
]


def failing_test():
    subprocess.run(
        ["cmake", "--build", WORK / "build", "--target", *PROGRAMS], check=True, stdout=subprocess.DEVNULL
    )
    for program in PROGRAMS:
        command = ["timeout", "60", WORK / "build/bin" / program, "--gtest_fail_fast"]
        environment = {**os.environ, "WEIGHTLIFT_SEEDS": "1000", "WEIGHTLIFT_SOAK_SECONDS": "1"}
        result = subprocess.run(
            command, capture_output=True, text=True, errors="replace", env=environment, check=False
        )
        if result.returncode != 0:
            # One that crashed or hung is the last that began.
            failed = re.findall(r"\[  FAILED  \] ([\w./]+)", result.stdout)
            return failed[0] if failed else re.findall(r"\[ RUN      \] (\S+)", result.stdout)[-1]
    return None


def main(words):
    source = WORK / "source"
    shutil.copytree(
        ROOT,
        source,
        ignore=shutil.ignore_patterns("build", ".git"),
        dirs_exist_ok=True,
        copy_function=shutil.copy,
    )
    off = [f"-DWEIGHTLIFT_{part}=OFF" for part in ("BUILD_TOOLS", "BUILD_BENCH", "INSTALL")]
    subprocess.run(
        ["cmake", "-S", source, "-B", WORK / "build", "-GNinja", *off], check=True, stdout=subprocess.DEVNULL
    )
    if failed := failing_test():
        sys.exit(f"{failed} fails with no bug planted")
    survivors = 0
    for name, file, right, wrong in BUGS:
        if words and not any(word in name for word in words):
            continue
        path = source / "engine" / file
        text = path.read_text()
        if text.count(right) != 1:
            sys.exit(f"{file} no longer has {right!r} once: update the bug")
        path.write_text(text.replace(right, wrong))
        failed = failing_test()
        path.write_text(text)
        survivors += failed is None
        print(f"{name}: {failed or 'SURVIVED'}", flush=True)
    return survivors


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
