import os
import subprocess
import unittest

from harness import WEIGHTLIFT, CommandTest


class Load(CommandTest):
    def test_json_gives_the_routes(self):
        self.need_direct_io()
        size = len(self.content)
        report = self.json_of("load", self.model, "--queue", "pool")
        self.assertGreater(report.pop("seconds"), 0)
        expected = {
            "bytes": size,
            "queue": "pool",
            "bytes_in_place": size - size % 4096,
            "bytes_staged": 0,
            "bytes_buffered": size % 4096,
            "bytes_read": size,
            "fallbacks": [],
        }
        self.assertEqual({key: report[key] for key in expected}, expected)
        self.assertEqual(self.json_of("load", self.model, "--cache", "buffered")["bytes_buffered"], size)

    def test_the_summary_is_for_people(self):
        result = self.succeeds("load", "model.bin")
        self.assertRegex(result.stdout.decode(), r"^Loaded 3\.0 MB from model\.bin in [\d.]+ s: [\d.]+ GB/s")
        self.assertEqual(result.stderr, b"")

    def test_sizes_as_people_write_them(self):
        sizes = {"4096": 4096, "4k": 4096, "4K": 4096, "4KiB": 4096, "0x1000": 4096, "4kB": 4000}
        sizes |= {"010": 10, "0x1b": 27, "1.5M": 1_572_864, "2 MiB": 2 << 20, "0": 0}
        for text, size in sizes.items():
            with self.subTest(text):
                result = self.succeeds(
                    "load", self.model, "--offset", "77", "--length", text, "--output", "-"
                )
                self.assertEqual(result.stdout, self.content[77 : 77 + size])

    def test_an_offset_alone_loads_the_rest(self):
        result = self.succeeds("load", self.model, "--offset", "2M", "--output", "-", "--json")
        self.assertEqual(result.stdout, self.content[2 << 20 :])
        self.assertIn(b'"bytes"', result.stderr)

    def test_a_shell_descriptor(self):
        script = 'exec {FD}<model.bin; "$0" load fd:///$FD --output copy && head -c 5 <&$FD'
        printed = subprocess.check_output(["bash", "-c", script, WEIGHTLIFT], cwd=self.folder)
        self.assertEqual((self.folder / "copy").read_bytes(), self.content)
        self.assertEqual(printed[-5:], self.content[:5], "the shell's descriptor still works, from the start")

    def test_an_empty_file(self):
        self.assertEqual(self.json_of("load", self.cold_file("empty", b""), "--output", "copy")["bytes"], 0)
        self.assertEqual((self.folder / "copy").read_bytes(), b"")

    def test_an_output_is_replaced_through_its_link_and_keeps_its_mode(self):
        target = self.cold_file("target", b"x" * 100)
        target.chmod(0o640)
        (self.folder / "link").symlink_to("target")
        self.succeeds("load", self.model, "--length", "10", "--output", "link")
        self.assertEqual(target.read_bytes(), self.content[:10])
        self.assertEqual(target.stat().st_mode & 0o777, 0o640)
        self.assertEqual(sorted(os.listdir(self.folder)), ["link", "model.bin", "target"])

    def test_outputs_that_are_not_plain_paths(self):
        self.assertIn(b"Loaded", self.succeeds("load", self.model, "--output", "/dev/null").stdout)
        self.assertEqual(self.succeeds("load", self.model, "--output", "/dev/stdout").stdout, self.content)
        fd = self.descriptor(self.cold_file("open", b"x" * 100), os.O_RDWR)
        self.succeeds("load", self.model, "--length", "10", "--output", f"/dev/fd/{fd}", pass_fds=[fd])
        self.assertEqual(os.pread(fd, 100, 0), self.content[:10])

    def test_an_output_is_made_through_a_dangling_link(self):
        (self.folder / "link").symlink_to("new")
        self.succeeds("load", self.model, "--output", "link")
        self.assertEqual((self.folder / "new").read_bytes(), self.content)

    def test_an_open_file_is_written_and_not_replaced(self):
        fd = self.descriptor(self.cold_file("open", b""), os.O_RDWR)
        self.succeeds("load", self.model, "--length", "10", "--output", "/dev/stderr", stderr=fd)
        self.assertEqual(os.pread(fd, 100, 0), self.content[:10])

    def test_any_name_loads_and_stays_text(self):
        name = b'-\xc3\xa9 \x1b[31m\n\xff\xc2\x9b"'
        shown = '-é \\x1b[31m\\x0a\\xff\\xc2\\x9b"'
        self.assert_refused(1, shown, "load", "--", name)
        self.cold_file(os.fsdecode(name), b"abc")
        self.assertIn(shown, self.succeeds("load", "--", name).stdout.decode())
        self.assertEqual(self.json_of("probe", b"./" + name)["source"], "./" + shown)
        for queue in "auto", "pool":
            self.assertEqual(self.json_of("load", b"./" + name, "--queue", queue)["bytes"], 3)

    def test_any_name_stays_text_in_a_fallback(self):
        fd = os.memfd_create("weights")
        self.addCleanup(os.close, fd)
        os.write(fd, b"abc")
        (self.folder / os.fsdecode(b'\xc3\xa9 \xff"')).symlink_to(f"/proc/self/fd/{fd}")
        report = self.json_of("load", b'\xc3\xa9 \xff"', pass_fds=[fd])
        self.assertIn("""Read 'é \\xff"' through""", report["fallbacks"][-1])

    def test_a_fallback_is_reported(self):
        fd = os.memfd_create("weights")
        self.addCleanup(os.close, fd)
        os.write(fd, self.content)
        report = self.json_of("load", f"fd:///{fd}", "--queue", "pool", pass_fds=[fd])
        self.assertRegex("|".join(report["fallbacks"]), r"^Read 'fd:///\d+' through the page cache, [^|]+\.$")
        self.assert_refused(1, "auto", "load", f"fd:///{fd}", "--cache", "direct", pass_fds=[fd])


class Probe(CommandTest):
    def test_it_agrees_with_load(self):
        self.need_direct_io()
        found = self.json_of("probe", self.model)
        self.assertEqual((found["bytes"], found["alignment"]), (len(self.content), 4096))
        self.assertEqual(
            list(found["checks"]),
            ["direct", "uring", "pool", "huge_pages", "huge_pages_memfd", "huge_pages_malloc"],
        )
        self.assertTrue(found["checks"]["direct"]["works"])
        self.assertTrue(found["checks"]["pool"]["works"])
        self.assertEqual(
            found["checks"]["uring"]["works"], self.json_of("load", self.model)["queue"] == "uring"
        )

    def test_what_does_not_work_has_a_reason(self):
        fd = os.memfd_create("weights")
        self.addCleanup(os.close, fd)
        os.write(fd, self.content)
        text = self.succeeds("probe", f"fd:///{fd}", pass_fds=[fd]).stdout.decode()
        self.assertRegex(text, r"direct I/O +no +.*already in memory")


class Help(CommandTest):
    def test_help_has_examples(self):
        for command in ([], ["load"], ["probe"], ["bench"]):
            self.assertIn(b"Examples:\n  weightlift ", self.succeeds(*command, "--help").stdout)

    def test_version(self):
        self.assertEqual(
            self.succeeds("--version").stdout.decode(), f"weightlift {os.environ['WEIGHTLIFT_VERSION']}\n"
        )


if __name__ == "__main__":
    unittest.main()
