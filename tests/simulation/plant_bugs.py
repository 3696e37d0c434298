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
        "a mapping's last page passes for the file",
        "file/page_cache.cpp",
        "count = std::min(count, size - offset);",
        "",
    ),
    (
        "a fetch passes for the copy",
        "schedule/transfer.cpp",
        "if (only_fetches()) return Verdict::Fetched;",
        "",
    ),
    (
        "a read in place is rounded up",
        "plan/plan.cpp",
        "align_down(row.end, routes.block)",
        "align_up(row.end, routes.block)",
    ),
    ("one byte may overlap", "plan/batch.cpp", "distance < before.bytes", "distance + 1 < before.bytes"),
    (
        "a short read counts as whole",
        "schedule/transfer.cpp",
        "chunk_.offset + done_ >= chunk_.wanted_end",
        "done_ > 0",
    ),
    (
        "a new route resumes mid-chunk",
        "schedule/transfer.cpp",
        "chunk_.route != before",
        "false && chunk_.route != before",
    ),
    ("EAGAIN is retried for ever", "schedule/transfer.cpp", "++attempts_ < kMostAttempts", "++attempts_ > 0"),
    (
        "a failed load doesn't drain",
        "schedule/job.cpp",
        "|| !reader_->done()) {",
        "|| (!reader_->done() && !outcome_.failed())) {",
    ),
    ("a cancelled load waits for a thread", "schedule/job.cpp", "task_helpers_->withdraw(*task_)", "false"),
    ("all files are on one device", "schedule/device_set.cpp", "entry.id == id", "true"),
    ("a stalled device keeps the staging memory", "schedule/device_set.cpp", "  share_staging();", ""),
    ("a stalled pool is freed too early", "schedule/device_set.cpp", "&& pool.use_count() == 1", ""),
    ("reads wait inside the pool", "schedule/device.cpp", "reads_on_pool_ < tuner_.pool_threads()", "true"),
    (
        "an observed load stages from two devices",
        "schedule/reader.cpp",
        "claims_ > 0 && last_claimer_ != &device",
        "false",
    ),
    (
        "a pause never ends",
        "schedule/device_set.cpp",
        "std::min(deadline, device.pause_end())",
        "std::min(deadline, kNever)",
    ),
    ("a busy ring is given up", "schedule/shared_ring.cpp", "refusal.is_temporary() &&", "false &&"),
    (
        "the first of several fences opens the gate",
        "schedule/gate.cpp",
        "--ticket.active_fences_;",
        "ticket.active_fences_ = 0;",
    ),
    ("two loads share a dma-buf", "schedule/gate.cpp", "held_dma_bufs_.merge(taken);", ""),
    (
        "a freed dma-buf wakes nobody",
        "schedule/gate.cpp",
        "wake({Kind::DmaBufTurn, dma_buf.identity});",
        "(void)dma_buf;",
    ),
    ("a load keeps its buffers", "schedule/load_status.cpp", "std::move(buffers_[read])", "buffers_[read]"),
    ("an idle engine keeps its threads", "base/thread_pool.h", "if (idle) stop_threads();", "(void)idle;"),
    (
        "refused reads stay in the ring",
        "queue/uring_queue.cpp",
        "if (sent < prepared) discard_unsent_entries();",
        "",
    ),
    ("the ring reads FUSE inline", "queue/uring_queue.cpp", "request->blocks_to_start ||", ""),
    (
        "stalled reads take all the ring's workers",
        "queue/uring_queue.cpp",
        "request.blocks_to_start || shares_workers",
        "false && shares_workers",
    ),
    ("O_DIRECT stays on the sender's descriptor", "file/open_file.cpp", "& ~O_DIRECT", ""),
    ("zeros pass the check of FUSE", "file/direct_check.cpp", "byte != std::byte{}", "byte == byte"),
    ("the check reads over stale bytes", "file/direct_check.cpp", "return ~byte;", "return byte;"),
    (
        "children share pages in flight",
        "memory/host_memory.cpp",
        "madvise(data_, mapped_bytes_, MADV_DONTFORK);",
        "",
    ),
    (
        "a child waits for its parent's lock",
        "base/fork_safe_lock.h",
        "holder_.exchange(self) == self",
        "holder_.exchange(self) != 0",
    ),
    ("a failed trial is kept", "schedule/tuner.cpp", "change() = before_trial_;", "change();"),
    (
        "trials never get rarer",
        "schedule/tuner.cpp",
        "round.busy * (kRoundsBetweenTrials <<",
        "Duration(1) * (1 <<",
    ),
    (
        "a depth that was given grows",
        "api/settings.cpp",
        "if (options.depth == 0) {\n    limits.most",
        "{\n    limits.most",
    ),
    ("a stream's chunks overtake each other", "schedule/feed.cpp", ", .waits = true}", "}"),
    ("a stream changes its handle", "schedule/streams.cpp", "    number = handle.number;\n", ""),
    ("two streams share a handle", "schedule/device.cpp", "flight.handle > 0", "false"),
    (
        "a streamed chunk outgrows its slot",
        "plan/plan.cpp",
        "kBlockBytes) + sizes.most);",
        "kBlockBytes) + 8 * sizes.most);",
    ),
    (
        "staging grows into the load's own memory",
        "schedule/own_staging.cpp",
        "needed_bytes + limits_",
        "0 * needed_bytes + limits_",
    ),
    (
        "a memfd's huge page passes the destination",
        "memory/prefault.cpp",
        "page + kHugePageBytes <= memfd_end",
        "memfd_end > 0",
    ),
    (
        "a dropped part takes its neighbour's page",
        "memory/host_memory.cpp",
        "align_down(offset + size,",
        "align_up(offset + size,",
    ),
    (
        "a dropped part's huge page stays whole",
        "memory/host_memory.cpp",
        "(begin | end) % kHugePageBytes != 0",
        "false",
    ),
    ("a parked file may be replaced", "file/parking.cpp", "file.version != parked.version", "false"),
    (
        "a parked file's lease outlives it",
        "file/parking.cpp",
        "if (file.is_parked()) close",
        "if (false) close",
    ),
    ("a gap between groups is taken for rows", "plan/batch.cpp", "room = group->bytes;", ""),
    ("engine threads take signals", "common/thread.h", "sigfillset(&blocked);", "sigemptyset(&blocked);"),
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
    with_assertions = ["-DCMAKE_BUILD_TYPE=Debug", "-DCMAKE_CXX_FLAGS_DEBUG=-O1"]
    subprocess.run(
        ["cmake", "-S", source, "-B", WORK / "build", "-GNinja", *off, *with_assertions],
        check=True,
        stdout=subprocess.DEVNULL,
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
