"""The progress bar, and what happens to a load in mid-flight."""

import contextlib
import mmap
import os
import pty
import signal
import subprocess
import time
import unittest
from pathlib import Path

from harness import WEIGHTLIFT, CommandTest


class Terminal(CommandTest):
    def on_terminal(self, *arguments):
        """Returns the exit status, and all that the terminal was sent."""
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        status = self.run_command(
            *arguments, stdout=terminal, stderr=terminal, env=os.environ | {"TERM": "xterm"}
        )
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # EIO is a terminal's end of file.
            while chunk := os.read(screen, 4096):
                shown += chunk
        return status.returncode, shown

    def test_the_bar_is_drawn_and_erased(self):
        status, shown = self.on_terminal("load", self.model)
        self.assertEqual(status, 0)
        self.assertRegex(shown, rb"\r\[[# ]+\] +\d+%  .+ of 3\.0 MB\x1b\[K\r\x1b\[KLoaded")

    def test_warm_has_it_too(self):
        self.assertRegex(self.on_terminal("warm", self.model)[1], rb"\r\[[# ]+\] .+\x1b\[KWarmed")

    def test_bytes_are_not_sent_to_a_terminal(self):
        status, shown = self.on_terminal("load", self.model, "--output", "-")
        self.assertEqual(status, 1)
        self.assertIn(b"is a terminal", shown)


class InMidFlight(CommandTest):
    def start_held(self):
        """Starts a load that has opened its source, and waits until its output, a FIFO, has a reader."""
        os.mkfifo(self.folder / "fifo")
        command = [WEIGHTLIFT, "load", self.model, "--output", self.folder / "fifo"]
        process = self.start(command)
        self.wait_until(lambda: self.has_open(process, self.model) >= 1 and self.is_asleep(process))
        return process

    def start(self, command):
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        self.addCleanup(process.kill)
        return process

    def wait_until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            self.assertLess(time.monotonic(), deadline)

    @staticmethod
    def has_open(process, path):
        count = 0
        for fd in os.listdir(f"/proc/{process.pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                count += os.readlink(f"/proc/{process.pid}/fd/{fd}") == str(path)
        return count

    @staticmethod
    def is_asleep(process):
        with open(f"/proc/{process.pid}/stat") as status:
            return status.read().rpartition(") ")[2].startswith("S")

    def test_a_file_that_shrinks(self):
        process = self.start_held()
        os.truncate(self.model, 1_000_000)
        self.assertEqual((self.folder / "fifo").read_bytes(), b"")
        printed, complaint = process.communicate(timeout=60)
        self.assertEqual((process.returncode, printed), (1, b""))
        self.assertRegex(complaint, rb"\Aweightlift: .*model\.bin.* offset \d+.* shrank.*\n\Z")

    def test_ctrl_c_cancels_and_keeps_the_old_output(self):
        os.truncate(self.model, 2 << 30)
        old = self.cold_file("old", b"precious")
        process = self.start([WEIGHTLIFT, "load", self.model, "--output", old])
        memory = Path(f"/proc/{process.pid}/statm")
        self.wait_until(lambda: int(memory.read_text().split()[1]) * mmap.PAGESIZE > 128 << 20)
        process.send_signal(signal.SIGINT)
        self.assertEqual(process.communicate(timeout=60), (b"", b"weightlift: cancelled\n"))
        self.assertEqual(process.returncode, -signal.SIGINT)
        self.assertEqual(old.read_bytes(), b"precious")
        self.assertEqual(sorted(os.listdir(self.folder)), ["model.bin", "old"])


if __name__ == "__main__":
    unittest.main()
