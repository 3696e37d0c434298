"""What the command says about why a load took its time, and the flags for finding out."""

import hashlib
import json
import os
import subprocess
import unittest
from pathlib import Path

from harness import CommandTest, disable_huge_pages

KINDS = "storage", "fault", "copy", "sink", "wait"


class Explanations(CommandTest):
    def setUp(self):
        super().setUp()
        self.need_direct_io()

    def test_the_storage_is_named_as_the_kernel_names_it(self):
        mounted = subprocess.check_output(["findmnt", "-no", "FSTYPE", "-T", self.folder], text=True).split()[
            -1
        ]
        self.assertEqual(self.json_of("load", self.model)["storage"], mounted)
        self.assertEqual(self.json_of("probe", self.model)["storage"], mounted)
        self.assertIn(f"3.0 MB on {mounted}\n", self.succeeds("probe", self.model).stdout.decode())

    def test_the_bottleneck_is_the_longest_time_and_has_one_line(self):
        report = self.json_of("load", self.model)
        self.assertEqual(report["bottleneck"], max(KINDS, key=lambda kind: report[f"{kind}_seconds"]))
        digest = hashlib.sha256(self.content).hexdigest()
        text = self.succeeds("load", self.model, "--sha256", digest).stdout.decode()
        self.assertRegex(text, r"\nBottleneck: [a-z ]+, for \d+% of the load[^\n]*\.\n")
        self.assertRegex(text, r"staged .* because an observer")
        self.assertRegex(text, r"\nRead \w+ deep, because .*: \d requests of [\d.]+ .B on average")

    def test_depth_and_chunk_are_obeyed(self):
        report = self.json_of("load", self.model, "--depth", "3", "--chunk", "64k", "--trace", "trace")
        self.assertEqual(report["largest_request_bytes"], 65536)
        reads = [span for span in self.spans("trace") if span["name"] == "storage" and "args" in span]
        self.assertEqual(len(reads), report["requests"])
        self.assertEqual(sum(read["args"]["bytes"] for read in reads), len(self.content))
        self.assertEqual(len({read["tid"] for read in reads}), 3)

    def spans(self, name):
        return [
            event
            for event in json.loads((self.folder / name).read_text())["traceEvents"]
            if event["ph"] == "X"
        ]

    def test_a_trace_has_no_overlap_on_a_track_and_keeps_a_name_as_text(self):
        model = self.model.rename(self.folder / os.fsdecode(b'"\x1b\xff'))
        self.succeeds("load", model.name, "--offset", "1", "--chunk", "256k", "--trace", "trace")
        spans = sorted(self.spans("trace"), key=lambda span: (span["pid"], span["tid"], span["ts"]))
        self.assertEqual({span["args"]["file"] for span in spans if "args" in span}, {'"\\x1b\\xff'})
        ends = {}
        for span in spans:
            self.assertLessEqual(ends.get(span["tid"], 0), span["ts"])
            ends[span["tid"]] = span["ts"] + span["dur"]

    def test_a_load_that_fails_still_has_its_trace(self):
        self.assert_refused(1, "SHA-256", "load", self.model, "--sha256", "0" * 64, "--trace", "trace")
        self.assertIn("sink", {span["name"] for span in self.spans("trace")})

    def test_bad_flags(self):
        for flag, value in (
            ("--depth", "0"),
            ("--depth", "4097"),
            ("--chunk", "0"),
            ("--chunk", "1000"),
            ("--chunk", "1G"),
            ("--trace", "-"),
        ):
            self.assert_refused(2, flag, "load", self.model, flag, value)
        self.assert_refused(2, "same file", "load", self.model, "--trace", "out", "--output", "out")
        self.assert_refused(1, "source itself", "load", self.model, "--trace", "model.bin")
        self.assertEqual(self.model.read_bytes(), self.content)

    def test_probe_and_load_agree_on_huge_pages_of_each_kind(self):
        model = self.cold_file("large", self.content * 8)
        for options in {}, {"preexec_fn": disable_huge_pages}:
            checks = self.json_of("probe", model, **options)["checks"]
            for into, name in ("host", "huge_pages"), ("memfd", "huge_pages_memfd"):
                self.assertEqual(
                    self.json_of("load", model, "--into", into, **options)["huge_pages"],
                    checks[name]["works"],
                )
        for name in "huge_pages", "huge_pages_memfd", "huge_pages_malloc":
            self.assertFalse(checks[name]["works"])
            self.assertIn("PR_SET_THP_DISABLE", checks[name]["detail"])
        self.assertIn(b"no huge pages", self.succeeds("load", model, **options).stdout)

    def test_more_than_the_machine_has_is_refused(self):
        sizes = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
        os.truncate(self.model, 2048 * (int(sizes["MemTotal:"]) + int(sizes["SwapTotal:"])))
        for into in "host", "memfd", "dmabuf", "udmabuf":
            self.assert_refused(1, "there isn't the memory to load", "load", self.model, "--into", into)


if __name__ == "__main__":
    unittest.main()
