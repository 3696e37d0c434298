"""Runs the built command, which WEIGHTLIFT names, in a folder of its own under the current one."""

import ctypes
import json
import os
import random
import subprocess
import tempfile
import unittest
from pathlib import Path

WEIGHTLIFT = os.environ["WEIGHTLIFT"]


def disable_huge_pages():
    pr_set_thp_disable = 41
    ctypes.CDLL(None).prctl(pr_set_thp_disable, 1, 0, 0, 0)


class CommandTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory(dir=".")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name).resolve()
        self.content = random.Random(1).randbytes(3_000_123)
        self.model = self.cold_file("model.bin", self.content)

    def cold_file(self, name, content):
        path = self.folder / name
        with path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return path

    def descriptor(self, path, flags=os.O_RDONLY):
        fd = os.open(path, flags)
        self.addCleanup(os.close, fd)
        return fd

    def need_direct_io(self):
        kind = subprocess.check_output(["stat", "-f", "-c", "%T", self.folder], text=True).strip()
        if kind in ("tmpfs", "ramfs"):
            self.skipTest("the build folder has no direct I/O")

    def run_command(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.folder, **options}
        return subprocess.run([WEIGHTLIFT, *arguments], timeout=200, check=False, **options)

    def succeeds(self, *arguments, **options):
        result = self.run_command(*arguments, **options)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result

    def json_of(self, *arguments, **options):
        result = self.succeeds(*arguments, "--json", **options)
        self.assertEqual(result.stderr, b"")
        return json.loads(result.stdout)

    def assert_refused(self, status, words, *arguments, **options):
        """The command prints nothing but one line on stderr, which holds the words."""
        result = self.run_command(*arguments, **options)
        self.assertEqual(result.returncode, status, result.stderr)
        self.assertFalse(result.stdout)
        self.assertRegex(result.stderr.decode(), r"\Aweightlift: [^\x00-\x1f]+\n\Z")
        self.assertIn(words, result.stderr.decode())
