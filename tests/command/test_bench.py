import itertools
import mmap
import os
import signal
import subprocess
import unittest
from xml.etree import ElementTree

from harness import WEIGHTLIFT, CommandTest

BASELINES = ["read", "mmap-copy", "mmap-touch", "striped-pool"]
OURS = [
    "pool-buffered",
    "pool-direct",
    "uring-buffered",
    "uring-direct",
    "streams",
    "keep",
    "mapping",
    "auto",
]
QUICK = ("--length", "16M", "--rounds", "1")


class Bench(CommandTest):
    def setUp(self):
        super().setUp()
        self.need_direct_io()

    def modes(self):
        has_uring = self.json_of("probe", self.model)["checks"]["uring"]["works"]
        return [mode for mode in BASELINES + OURS if has_uring or "uring" not in mode]

    def test_a_folder_gets_every_mode_state_and_view_and_is_left_as_it_was(self):
        found = self.json_of("bench", ".", *QUICK)
        self.assertEqual(os.listdir(self.folder), ["model.bin"])
        self.assertEqual((found["bytes"], found["rounds"]), (16 << 20, 1))
        rows = {(row["view"], row["state"], row["mode"]): row for row in found["results"]}
        expected = itertools.product(["fresh", "touched", "small"], ["cold", "half", "warm"], self.modes())
        self.assertEqual(
            list(rows),
            [key for key in expected if key[0] == "fresh" or key[2] not in ("mmap-touch", "mapping")],
        )
        for row in rows.values():
            self.assertAlmostEqual(
                row["share_of_limit"], row["gb_per_second"] / found["limit"]["gb_per_second"]
            )
            self.assertGreater(row["cpu_seconds_per_gb"], 0)
        for state, share in (("cold", 0), ("half", 0.5), ("warm", 1)):
            self.assertAlmostEqual(rows["fresh", state, "pool-direct"]["cached_share"], share, delta=0.05)
            self.assertEqual(rows["fresh", state, "read"]["cached_share"], 1)
        self.assertGreater(rows["fresh", "cold", "pool-direct"]["peak_bytes"], 15 << 20)

    def test_a_file_is_unchanged_and_its_name_stays_text(self):
        model = self.model = self.model.rename(self.folder / os.fsdecode(b"<a>&:\x1b\xff\xef\xbf\xbf.bin"))
        before = model.stat().st_mtime_ns
        table = self.succeeds("bench", model.name, "--rounds", "1", "--plot", "chart.svg").stdout.decode()
        self.assertEqual((model.read_bytes(), model.stat().st_mtime_ns), (self.content, before))
        shown = "<a>&:\\x1b\\xff\\xef\\xbf\\xbf.bin"
        self.assertIn(f"3.0 MB of {shown}", table)
        self.assertRegex(table, r"As people use it.*\n\n +\[cold\] +GB/s.*\n +read +\d")
        chart = ElementTree.parse(self.folder / "chart.svg")
        texts = [element.text for element in chart.findall("{*}text")]
        self.assertIn(f"Loading 3.0 MB of {shown}", texts)
        self.assertEqual(len(chart.findall("{*}rect")), 1 + 3 * (3 * len(self.modes()) - 4))

    def test_without_fio_the_limit_is_a_discarding_read(self):
        limit = self.json_of("bench", ".", *QUICK, env=os.environ | {"PATH": str(self.folder)})["limit"]
        self.assertEqual(limit["tool"], "discard")

    def test_a_mapped_file_cannot_be_cold(self):
        with self.model.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping:
            self.assertEqual(mapping[:], self.content)
            found = self.json_of("bench", self.model, "--rounds", "1")
            failed = self.run_command("bench", self.model, "--rounds", "1", "--save-profile", "profile")
        self.assertEqual({row["state"] for row in found["results"]}, {"warm"})
        self.assertIn("The cold state wasn't reached", "".join(found["notes"]))
        self.assertEqual(failed.returncode, 1)
        self.assertIn(b"needs cold figures", failed.stderr)
        self.assertEqual(os.listdir(self.folder), ["model.bin"])

    def test_tmpfs_has_no_limit_and_no_direct_modes(self):
        fd = os.memfd_create("weights")
        self.addCleanup(os.close, fd)
        os.write(fd, self.content)
        found = self.json_of("bench", f"/proc/self/fd/{fd}", "--rounds", "1", pass_fds=[fd])
        self.assertIsNone(found["limit"])
        self.assertNotIn("pool-direct", {row["mode"] for row in found["results"]})
        self.assertIn("pool-direct is left out", "".join(found["notes"]))

    def test_a_file_that_changes_is_noticed(self):
        with subprocess.Popen(
            [WEIGHTLIFT, "bench", self.model, "--rounds", "1000"], stderr=subprocess.PIPE
        ) as bench:
            fd = self.descriptor(self.model, os.O_WRONLY)
            while bench.poll() is None:
                os.pwrite(fd, os.urandom(8), 0)
            self.assertEqual(bench.returncode, 1)
            self.assertIn(b"delivered other bytes", bench.stderr.read())

    def test_ctrl_c_leaves_nothing_behind(self):
        command = [WEIGHTLIFT, "bench", self.folder, "--rounds", "1000", "--plot", self.folder / "chart.svg"]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as bench:
            while len(os.listdir(self.folder)) == 1:  # Until the chart's temporary file is there.
                self.assertIsNone(bench.poll())
            bench.send_signal(signal.SIGINT)
            self.assertEqual(bench.wait(timeout=200), -signal.SIGINT)
        self.assertEqual(os.listdir(self.folder), ["model.bin"])

    def test_a_saved_profile_loads(self):
        self.succeeds("bench", self.model, "--rounds", "1", "--save-profile", "profile")
        lines = (self.folder / "profile").read_text().splitlines()
        self.assertEqual(
            [line.split()[0] for line in lines], ["weightlift-profile", "#", *sorted(self.modes()), "end"]
        )
        self.assertEqual(
            self.succeeds("load", self.model, "--profile", "profile", "--output", "-").stdout, self.content
        )

    def test_load_follows_a_profile_unless_a_flag_says_otherwise(self):
        self.cold_file(
            "profile", b"weightlift-profile 1\npool-buffered 9 1 4096 2\nuring-direct 1 1 0 0\nend\n"
        )
        report = self.json_of("load", self.model, "--profile", "profile")
        self.assertEqual((report["queue"], report["bytes_buffered"]), ("pool", len(self.content)))
        report = self.json_of("load", self.model, "--profile", "profile", "--cache", "direct")
        self.assertGreater(report["bytes_in_place"], 0)

    def test_bad_input(self):
        os.mkfifo(self.folder / "fifo")
        self.cold_file("empty", b"")
        for source, cause in {
            "missing": "No such",
            "fifo": "a pipe",
            "empty": "is empty",
            "fd:///0": "path",
        }.items():
            self.assert_refused(1, cause, "bench", source)
        self.assert_refused(1, "past the end", "bench", self.model, "--length", "1G")
        self.assert_refused(1, "smaller --length", "bench", ".", "--length", "1000T")
        self.assert_refused(1, "source itself", "bench", self.model, "--plot", "model.bin")
        self.assert_refused(1, "No such", "bench", self.model, "--save-profile", "missing/profile")
        self.assert_refused(2, "--rounds", "bench", self.model, "--rounds", "0")
        self.assert_refused(2, "--length", "bench", self.model, "--length", "0")
        self.assert_refused(1, "profile 'model.bin'", "load", self.model, "--profile", "model.bin")
        self.assert_refused(1, "No such", "load", self.model, "--profile", "missing")


if __name__ == "__main__":
    unittest.main()
