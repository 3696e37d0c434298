"""Indexes, folders and split GGUFs."""

import json
import unittest

from checkpoints import CheckpointTest, gguf, gguf_part, index, safetensors

FIRST, SECOND = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
INDEX = "m/model.safetensors.index.json"


class Indexes(CheckpointTest):
    def setUp(self):
        super().setUp()
        self.write(f"m/{FIRST}", safetensors(b=b"1", c=b"22"))
        self.write(f"m/{SECOND}", safetensors(a=b"333"))
        self.write("m/config.json", b"{}")
        self.write_index()

    def write_index(self, encoding="utf-8", newline="\n", **changes):
        weight_map = {"a": SECOND, "b": FIRST, "c": "./" + FIRST, **changes}
        text = json.dumps({"metadata": {"total_size": 1}, "weight_map": weight_map}, indent=2)
        self.write(INDEX, text.replace("\n", newline).encode(encoding))

    def check_loads(self, source, expected=b"122333"):
        self.assertEqual(self.succeeds("load", source, "--output", "-").stdout, expected)

    def test_an_index_or_its_folder_however_it_was_saved(self):
        for encoding in "utf-8", "utf-8-sig", "utf-16":
            self.write_index(encoding, "\r\n")
            for source in INDEX, "m", "m/":
                self.check_loads(source)
        files = [tensor["file"] for tensor in self.json_of("inspect", "m")["tensors"]]
        self.assertEqual(files, [f"m/{FIRST}", f"m/{FIRST}", f"m/{SECOND}"])
        self.assertEqual(self.tensor_bytes(f"m/{SECOND}"), b"333")
        self.assertEqual(self.tensor_bytes("m", "--tensors", "[ac]"), b"22333")

    def test_an_index_in_utf_16_may_hold_any_character_under_any_name(self):
        name = "w\u00e9\u4e16\U0001f600"
        self.write(f"m/{name}.bin", safetensors(**{name: b"4444"}))
        text = "\ufeff   " + json.dumps({"weight_map": {name: f"{name}.bin"}}, ensure_ascii=False)
        for encoding in "utf-16-le", "utf-16-be":
            for path in INDEX, "m/list":
                self.assertEqual(self.tensor_bytes(self.write(path, text.encode(encoding))), b"4444")
            self.write(INDEX, text.replace("\U0001f600", "\ud83d").encode(encoding, "surrogatepass"))
            self.assert_refused(1, "is not UTF-16", "load", INDEX)

    def test_a_hubs_cache_of_links(self):
        (self.folder / "snapshot").mkdir()
        for number, path in enumerate(list((self.folder / "m").iterdir())):
            path.rename(self.folder / f"blob{number}")
            (self.folder / "snapshot" / path.name).symlink_to(f"../blob{number}")
        self.check_loads("snapshot")

    def test_a_faulty_shard_is_named(self):
        self.write(f"m/{SECOND}", safetensors(a=b"333")[:-2])
        self.assert_unopened("m", f"{SECOND}' is cut short, with 2 bytes")
        self.write(f"m/{SECOND}", b"version https://git-lfs.github.com/spec/v1\n")
        self.assert_unopened("m", f"{SECOND}' looks like a Git LFS pointer")
        (self.folder / "m" / SECOND).unlink()
        self.assert_unopened(INDEX, f"{SECOND}' is missing")

    def test_the_index_decides_between_copies_and_warns_of_strays(self):
        self.write(f"m/{SECOND}", safetensors(a=b"333", b=b"stale", stray=b"4"))
        self.check_loads("m", b"1223334")
        self.assertIn(b"'stray'", self.succeeds("inspect", "m").stderr)

    def test_a_tensor_that_has_moved_or_was_dropped_gets_a_warning(self):
        for source in "m", INDEX:
            self.write_index(c=SECOND)
            self.assert_loads(source, b"122333", "in another shard, such as 'c'")
            self.write_index(a=FIRST, b=SECOND, c=SECOND)
            self.assert_loads(source, b"122333", "such as 'a'", "such as 'b'")
            self.write_index(d=SECOND, e=SECOND)
            self.assert_loads(source, b"122333", "No shard has the tensor 'd' or 1 more")

    def test_a_shard_from_another_save_is_refused(self):
        self.write_index(d=SECOND)
        for other in {"b": b"1", "c": b"22"}, {"a": b"333", "c": b"xx"}, {"z": b"1"}, {}:
            self.write(f"m/{SECOND}", safetensors(**other))
            self.assert_unopened("m", f"{SECOND}' lacks the tensor", "one revision")

    def test_an_index_none_of_whose_shards_exists(self):
        stale = {
            "model.safetensors.index.json": index(a="model-1-of-3.safetensors", b="model-2-of-3.safetensors")
        }
        for names in [FIRST, SECOND], ["model.safetensors"]:
            folder = self.folder_of(*names, **stale)
            for source in folder, f"{folder}/model.safetensors.index.json":
                self.assert_loads(source, "".join(names), "None of the shards")
        for name in "consolidated.safetensors", "model.fp16.safetensors", "q4.gguf":
            folder = self.folder_of(name, **stale)
            self.assert_loads(folder, name, "None of the shards")
            self.assert_unopened(f"{folder}/model.safetensors.index.json", "1-of-3.safetensors' is missing")
        renamed = self.folder_of(
            **stale, **{"x.safetensors": safetensors(a=b"1"), "y.safetensors": safetensors(b=b"2")}
        )
        self.assert_loads(renamed, b"12", "the files that hold its tensors")

        # Each of these could be just a part of the model.
        self.assert_unopened(self.folder_of(SECOND, **stale), f"{FIRST}' is missing")
        for others in (
            {},
            {"x.safetensors": safetensors(a=b"1")},
            {"adapter_model.safetensors": safetensors()},
            {"model.vision.safetensors": safetensors(v=b"1")},
        ):
            self.assert_unopened(self.folder_of(**stale, **others), "1-of-3.safetensors' is missing")

    def test_a_missing_shard_is_an_error_whatever_lies_beside_it(self):
        (self.folder / "m" / SECOND).rename(self.folder / "m/consolidated.safetensors")
        self.write("m/model-00001-of-00001.safetensors", safetensors(a=b"1", b=b"2", c=b"3"))
        self.assert_unopened("m", f"{SECOND}' is missing")

    def test_json_that_is_not_valid_is_refused_with_the_place(self):
        for text, place in (
            ('{\n "weight_map": {\n  "a": "x",\n }\n}', "line 4, column 2 it has '}', where a name"),
            ('{"weight_map": {"\u00e9": "x" "b": "y"}}', "line 1, column 26"),
            ('{"weight_map": {\r\n"a": "x', "line 2, column 8 it ends, where a closing quote"),
            ('{"weight_map": {"a": "sub\\x"}}', "column 27 it has 'x\"}}', where an escape"),
            ('{"metadata": {"size": NaN}, "weight_map": {}}', "column 23 it has 'NaN"),
            ('// mine\n{"weight_map": {}}', "line 1, column 1 it has '// mine', where '{'"),
            ('{"metadata": [1, 2.], "weight_map": {}}', "column 20"),
            ('{"weight_map": {"a": "x"}}}', "column 27 it has '}', where nothing more"),
            ('{\n<<<<<<< HEAD\n"weight_map": {}}', "line 2, column 1 it has '<<<<<<< HEAD'"),
        ):
            for encoding in "utf-8", "utf-8-sig", "utf-16":
                self.write(INDEX, text.encode(encoding))
                self.assert_unopened("m", place)
        self.write(INDEX, '{"weight_map":\n {"caf\u00e9": "x"}}'.encode("latin-1"))
        self.assert_unopened(INDEX, "not UTF-8 at line 2, column 4")

    def test_any_valid_json_may_surround_the_map(self):
        other = (
            '[{}, [], [[-0.5e+3, 1E9, 0]], true, false, null, "\\"\\\\\\/\\b\\f\\n\\r\\t\\u00e9", {"": {}}]'
        )
        text = (self.folder / INDEX).read_text().replace('"total_size": 1', f'"x"\t: {other}')
        self.write(INDEX, text.encode())
        self.assert_loads("m", b"122333")

    def test_an_index_may_not_leave_its_folder(self):
        self.write("x", safetensors(a=b"secret"))
        for name in "../x", "sub/../../x", str(self.folder / "x"), "", "x\0":
            self.write_index(a=name)
            self.assert_unopened(INDEX, "not within its folder")

    def test_a_broken_index(self):
        for words, text in (
            ("complete JSON", b'{"weight_map": {"a'),
            ("no file name", b'{"weight_map": {"a": 1}}'),
        ):
            self.write(INDEX, text)
            self.assert_unopened("m", words, "index.json")

    def test_numbered_shards_need_no_index_but_must_all_be_there(self):
        (self.folder / INDEX).unlink()
        self.check_loads("m")
        (self.folder / "m" / FIRST).unlink()
        self.assert_unopened("m", f"{FIRST}' is missing")

    def test_other_numberings(self):
        for folder, numbers in enumerate(
            [
                ("1-of-2", "2-of-2"),
                ("00001-of-000002", "00002-of-000002"),
                ("00000-of-00001", "00001-of-00001"),
            ]
        ):
            self.write(f"{folder}/model-{numbers[0]}.safetensors", safetensors(a=b"1"))
            alone = self.run_command("inspect", str(folder))
            self.assertIn(numbers[1].encode(), alone.stderr)
            self.write(f"{folder}/model-{numbers[1]}.safetensors", safetensors(b=b"2"))
            self.check_loads(str(folder), b"12")

    def test_an_index_under_a_variants_name(self):
        (self.folder / INDEX).rename(self.folder / "m/model.safetensors.index.fp16.json")
        self.check_loads("m/model.safetensors.index.fp16.json")
        self.check_loads("m")

    def test_other_files_in_the_folder(self):
        self.write("m/pytorch_model.bin.index.json", b'{"weight_map": {"a": "pytorch_model-1.bin"}}')
        self.write("m/pytorch_model-1.bin", b"\x80\x02}q\0.....")
        self.write("m/tf_model.h5.index.json", b'{"weight_map": {"a": "tf_model-1.h5"}}')
        self.write("m/._model.safetensors", b"resource fork")
        self.check_loads("m")
        self.write("m/consolidated.safetensors", safetensors(z=b"1"))
        self.write("m/q4", gguf())
        self.assert_loads("m", b"122333")

    def test_a_folder_with_no_model(self):
        self.write("p/config.json", b"{}")
        self.assert_unopened("p", "holds no safetensors or GGUF")
        self.write("p/pytorch_model.bin", b"PK\x03\x04" + bytes(50))
        self.write("p/training_args.bin", b"PK\x03\x04....")
        self.assert_unopened("p", "pytorch_model.bin' looks like", "pickle")
        self.assert_unopened(self.write("p/i.json", b'{"weight_map": {"a": "absent.bin"}}'), "pickles")
        self.write("p/unet/model.safetensors", safetensors())
        self.assert_unopened("p", "'unet/'")

    def test_the_output_may_be_no_shard(self):
        for source, output in ("m", f"m/{SECOND}"), (INDEX, f"m/{FIRST}"), (INDEX, INDEX), ("m", INDEX):
            self.assert_refused(1, "the source itself", "load", source, "--output", output)


class Splits(CheckpointTest):
    def setUp(self):
        super().setUp()
        self.parts = [f"g/q4-0000{number}-of-00003.gguf" for number in (1, 2, 3)]
        self.write(self.parts[0], gguf_part(0, 3, 3))
        self.write(self.parts[1], gguf_part(1, 3, 3, z=self.content[:32], y=self.content[32:64]))
        self.write(self.parts[2], gguf_part(2, 3, 3, x=self.content[64:96]))

    def test_any_part_or_the_folder_opens_all(self):
        for source in *self.parts, "g":
            self.assertEqual(self.tensor_bytes(source), self.content[:96])
            self.assertEqual(self.json_of("inspect", source)["metadata"]["split.no"], 0)

    def test_a_whole_file_with_stale_keys_is_read_alone(self):
        whole = gguf_part(0, 3, 2, a=self.content[:32], b=self.content[32:64])
        for name in "merged.gguf", "merged-00001-of-00003.gguf":
            self.assert_loads(self.folder_of(**{name: whole}), self.content[:64], "holds all 2 tensors")
        # The first of two parts often has only the metadata, which the second can't do without.
        second = self.write("x-00002-of-00002.gguf", gguf_part(1, 2, 1, a=bytes(32)))
        self.assert_unopened(second, "00001-of-00002.gguf' is missing")

    def test_a_missing_foreign_or_renamed_part(self):
        self.write(self.parts[2], gguf_part(2, 3, 3))
        self.assert_unopened("g", "hold 3 tensors, and they hold 2")
        self.write(self.parts[2], gguf_part(1, 3, 3, x=bytes(32)))
        self.assert_unopened("g", "not different parts of one model")
        (self.folder / self.parts[1]).rename(self.folder / "renamed.gguf")
        self.assert_unopened(self.parts[0], "00002-of-00003.gguf' is missing")
        self.assert_unopened("renamed.gguf", "one of 3 parts, and part 1 is missing")


if __name__ == "__main__":
    unittest.main()
