"""An unfinished download is never taken for the model, and nothing is loaded in its place."""

import unittest

from checkpoints import CheckpointTest, gguf, index, safetensors

MODEL = "model.safetensors"
FIRST, SECOND = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
WHOLE = safetensors(w=b"x" * 20_000)
HALF = WHOLE[:10_000].ljust(len(WHOLE), b"\0")  # As a downloader that takes the room first leaves it.
NAMES = [
    *(
        MODEL + suffix
        for suffix in (".part", ".crdownload", ".downloading", ".tmp", ".!qB", "_.gstmp", "._COPYING_")
    ),
    f"{MODEL}.1f3a9c0e.partial",
    f"{MODEL}.download/{MODEL}",
    f".{MODEL}.Xy12Zq",
    f".syncthing.{MODEL}.tmp",
    f".azDownload-{'0' * 36}-{MODEL}",
    f"downloading_{MODEL}.part",
    "model.tmp.safetensors",
    "Unconfirmed 4711.crdownload",
    ".cache/huggingface/download/xGOKKLR=.9a1f.incomplete",
    f"{MODEL}.never-heard-of",
]


class Downloads(CheckpointTest):
    def test_alone_or_beside_a_companion_it_is_named(self):
        for name in NAMES:
            for beside in [], ["adapter_model.safetensors"], ["mmproj.gguf"]:
                for content in HALF, bytes(len(WHOLE)):
                    with self.subTest(name=name, beside=beside):
                        self.assert_unopened(
                            self.folder_of(*beside, **{name: content}), "unfinished download"
                        )

    def test_beside_the_model_it_is_passed_over(self):
        for name in NAMES:
            self.assert_loads(self.folder_of(MODEL, **{name: HALF}), MODEL)
        self.assert_loads(self.folder_of("q4.gguf", **{"q4.gguf.part": gguf()}), "q4.gguf")
        self.assert_loads(self.folder_of("q4.gguf", **{"q8.gguf.part": gguf()}), "q4.gguf", "q8.gguf.part")
        self.assert_loads(
            self.folder_of("q4.gguf", "q8.gguf", **{"q8.gguf.aria2": b""}), "q4.gguf", "q8.gguf.aria2"
        )
        notes = {"notes.tmp": b"text", f"{MODEL}.lock": b"", f"{MODEL}.index.json.part": b"{"}
        self.assert_loads(self.folder_of("adapter_model.safetensors", **notes), "adapter_model.safetensors")

    def test_no_other_copy_stands_in_for_it_unless_asked_for(self):
        for name, variant in ("model.fp16.safetensors", "fp16"), ("consolidated.safetensors", "consolidated"):
            folder = self.folder_of(name, **{f"{MODEL}.part": HALF})
            self.assert_unopened(folder, "only an unfinished download")
            self.assert_loads(folder, name, variant=variant)
        folder = self.folder_of(MODEL, **{"model.fp16.safetensors.part": HALF})
        self.assert_refused(1, "unfinished download", "inspect", folder, "--variant=fp16")
        self.assert_unopened(
            self.folder_of("sd.vae.safetensors", **{"sd.safetensors.part": HALF}), "unfinished"
        )
        folder = self.folder_of("adapter_model.safetensors", **{"pytorch_model.bin.part": b"PK"})
        self.assert_unopened(folder, "pytorch_model.bin.part")

    def test_a_small_file_that_has_finished_first_does_not_stand_in_for_it(self):
        for small, download in (
            ("clip_l.safetensors", {"flux.safetensors.part": HALF}),
            ("ae.safetensors", {"flux.safetensors.part": b""}),
            ("clip_l.safetensors", {"flux.safetensors": b"", "flux.safetensors.aria2": b""}),
            ("draft-model.gguf", {"Model-Q4_K_M.gguf.part": HALF}),
            ("head.safetensors", {".cache/huggingface/download/x.incomplete": HALF}),
        ):
            self.assert_unopened(self.folder_of(small, **download), "unfinished download")
        self.assert_loads(
            self.folder_of("M-Q2_K.gguf", **{"M-Q8_0.gguf.part": HALF}), "M-Q2_K.gguf", "passed over"
        )
        stale = {".cache/huggingface/download/x.incomplete": b"", "adapter_config.json": b"{}"}
        for name in "adapter_model.safetensors", "model.fp16.safetensors":
            self.assert_loads(self.folder_of(name, **stale), name, "passed over")

    def test_a_control_file_gives_it_away(self):
        for suffix in ".aria2", ".st", ".lftp-pget-status":
            folder = self.folder_of("adapter_model.safetensors", **{MODEL: HALF, MODEL + suffix: b"\0\1"})
            for source in folder, f"{folder}/{MODEL}":
                self.assert_unopened(source, "unfinished download", MODEL + suffix)
        placeholder = self.folder_of(**{MODEL: b"", f"{MODEL}.part": HALF})
        self.assert_unopened(placeholder, "is an unfinished download of it")
        self.assert_loads(self.folder_of("weights.st"), "weights.st")

    def test_of_one_shard(self):
        listing = {f"{MODEL}.index.json": index(**{FIRST: FIRST, "w": SECOND})}
        for files in {}, listing:
            for download in (
                {f"{SECOND}.part": HALF},
                {f"{SECOND}.xyz": HALF},
                {SECOND: HALF, f"{SECOND}.aria2": b""},
            ):
                self.assert_unopened(self.folder_of(FIRST, **files, **download), "unfinished", SECOND)
        for download in f"{FIRST}.part", f"{FIRST}.xyz", ".cache/huggingface/download/x.incomplete":
            folder = self.folder_of("consolidated.safetensors", **listing, **{download: HALF})
            self.assert_unopened(folder, f"{FIRST}' is missing")

    def test_in_a_hubs_cache(self):
        folder = self.folder_of(
            "snapshots/1a/mmproj.gguf", **{"blobs/9a.incomplete": HALF, "refs/main": b"1a"}
        )
        for source in folder, f"{folder}/snapshots/1a":
            self.assert_unopened(source, "unfinished download", "blobs/9a.incomplete")

    def test_a_doubtful_name_opens_only_if_the_file_looks_whole(self):
        self.assert_loads(self.folder_of(**{f"{MODEL}.v2": WHOLE}), "x" * 20_000, "looks whole")
        self.assert_loads(self.write(f"{MODEL}.part", WHOLE), "x" * 20_000, "looks whole")
        self.assert_unopened(self.write(f"{MODEL}.part", HALF), "unfinished download")
        with (self.folder / f"{MODEL}.part").open("wb") as file:  # Several connections leave holes.
            file.write(WHOLE[:1000])
            file.seek(len(WHOLE) - 1000)
            file.write(WHOLE[-1000:])
        self.assert_unopened(f"{MODEL}.part", "unfinished download")
        for name in MODEL, f"{MODEL}.bak", "ckpt.tmp":
            self.assert_loads(self.write(name, HALF), HALF[-20_000:])


if __name__ == "__main__":
    unittest.main()
