import os
import resource
import unittest

from harness import CommandTest


class BadInput(CommandTest):
    def test_sources(self):
        os.mkfifo(self.folder / "fifo")
        write_only = self.descriptor(self.model, os.O_WRONLY)
        path_only = self.descriptor(self.model, os.O_PATH)
        causes = {
            "missing": "No such file",
            "fifo": "a pipe",
            "/dev/zero": "regular file",
            "fd:///0": "a pipe",
            "fd:///2": "own output",
            "fd:///999": "not open",
            f"fd:///{write_only}": "write-only",
            f"fd:///{path_only}": "O_PATH",
            "fd:///abc": "names no descriptor",
            "fd://3": "names no descriptor",
        }
        self.assert_refused(1, "a folder", "probe", ".")
        for command in ("load", "probe", "inspect"):
            for source, cause in causes.items():
                with self.subTest(command=command, source=source):
                    self.assert_refused(
                        1, cause, command, source, input=b"", pass_fds=[write_only, path_only]
                    )

    def test_a_closed_descriptor_is_not_confused_with_one_of_ours(self):
        self.assert_refused(1, "not open", "load", "fd:///3", "--output", "copy")

    def test_ranges(self):
        self.assert_refused(1, "past the end", "load", self.model, "--offset", "3000124")
        self.assert_refused(1, "3000123 bytes", "load", self.model, "--offset", "1", "--length", "3000123")
        self.assert_refused(1, "overflow", "load", self.model, "--offset", "2", "--length", "0x" + "f" * 16)

    def test_usage(self):
        self.assert_refused(2, "name a command")
        self.assert_refused(2, "unload", "unload")
        self.assert_refused(2, "SOURCE", "load")
        self.assert_refused(2, "--fast", "load", self.model, "--fast")
        self.assert_refused(2, "uring", "load", self.model, "--queue", "1")
        self.assert_refused(2, "buffered", "load", self.model, "--cache", "\x1b[31m")
        for size in (
            "-1",
            "",
            "k",
            "4x",
            "1e3",
            "0x",
            "1.",
            "1.000",
            "1.2.3k",
            "0.3k",
            "1,000",
            "2" * 20,
            "99999999T",
        ):
            with self.subTest(size):
                self.assert_refused(2, "--length", "load", self.model, "--length", size)

    def test_outputs_that_cannot_be_written(self):
        self.assert_refused(1, "No such file", "load", self.model, "--output", "missing/copy")
        self.assert_refused(1, "Is a directory", "load", self.model, "--output", ".")
        self.assert_refused(1, "No space", "load", self.model, "--output", "/dev/full")
        self.assert_refused(
            1, "No space", "load", self.model, stdout=self.descriptor("/dev/full", os.O_WRONLY)
        )
        read_end, write_end = os.pipe()
        os.close(read_end)
        self.addCleanup(os.close, write_end)
        self.assert_refused(1, "Broken pipe", "load", self.model, "--output", "-", stdout=write_end)

    def test_the_source_is_never_the_output(self):
        os.link(self.model, self.folder / "hard")
        (self.folder / "soft").symlink_to(self.model)
        fd = self.descriptor(self.model, os.O_RDWR)
        for output in ("model.bin", "hard", "soft"):
            self.assert_refused(1, "source itself", "load", self.model, "--output", output)
        self.assert_refused(1, "source itself", "load", f"fd:///{fd}", "--output", "soft", pass_fds=[fd])
        self.assert_refused(1, "source itself", "load", self.model, "--output", "-", stdout=fd)
        self.assertEqual(self.model.read_bytes(), self.content)

    def test_a_failed_write_keeps_the_old_output(self):
        old = self.cold_file("old", b"precious")

        def limit_file_size():
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

        self.assert_refused(1, "too large", "load", self.model, "--output", old, preexec_fn=limit_file_size)
        self.assertEqual(old.read_bytes(), b"precious")
        self.assertEqual(sorted(os.listdir(self.folder)), ["model.bin", "old"])


if __name__ == "__main__":
    unittest.main()
