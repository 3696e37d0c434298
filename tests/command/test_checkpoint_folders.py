"""Which of a folder's files is the model. bindings/python/test_folders.py compares it with transformers."""

import json
import unittest

from checkpoints import PICKLE, CheckpointTest, gguf, gguf_text, index, safetensors

MODEL, UNET = "model.safetensors", "diffusion_pytorch_model.safetensors"
ADAPTER = "adapter_model.safetensors"


def sharded(index_name, *shards):
    """For folder_of(), with the same shards."""
    return {index_name: index(**{name: name for name in shards})}


class Companions(CheckpointTest):
    def test_the_usual_ones_are_passed_over_in_silence(self):
        others = ["model.fp16.safetensors", "consolidated.safetensors", ADAPTER, "mmproj.gguf", "model.gguf"]
        others += ["optimizer.safetensors", "checkpoint-500/model.safetensors", "model.safetensors.bak"]
        pickles = {"pytorch_model.bin": PICKLE, "training_args.bin": PICKLE}
        self.assert_loads(self.folder_of(MODEL, *others, **pickles), MODEL)
        self.assert_loads(self.folder_of(UNET, "diffusion_pytorch_model.non_ema.safetensors"), UNET)
        shards = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
        for listing in {}, sharded(f"{MODEL}.index.json", *shards):
            self.assert_loads(self.folder_of(*shards, *others[:-1], **listing), "".join(shards))

    def test_beside_a_model_under_any_name(self):
        for model, *others in (
            ("gemma-Q4_K_M.gguf", "mmproj-F16.gguf", "gemma.mmproj-BF16.gguf", "imatrix.gguf"),
            ("llama.safetensors", "llama-LoRA.safetensors", "mm_projector.safetensors"),
            ("llama-lora-merged.safetensors", ADAPTER),
            ("sd.safetensors", "sd.fp16.safetensors", "sd.vae.safetensors"),
            ("q4.gguf", "q4.gguf.old"),
            ("model.fp16.safetensors", ADAPTER),
        ):
            with self.subTest(model):
                self.assert_loads(self.folder_of(model, *others), model)

    def test_a_header_tells_one_whose_name_does_not(self):
        for name, content in (
            ("vision.gguf", gguf(keys=[gguf_text("general.architecture", "clip")])),
            ("style.gguf", gguf(keys=[gguf_text("general.type", "adapter")])),
            ("style.safetensors", safetensors(**{"q.lora_A.weight": b"1", "q.lora_B.weight": b"2"})),
        ):
            self.assert_loads(self.folder_of("q4.gguf", **{name: content}), "q4.gguf")
        tuned = gguf(keys=[gguf_text("general.type", "model")])
        self.assert_unopened(self.folder_of("base.gguf", **{"with-lora.gguf": tuned}), "2 models")

    def test_one_is_never_loaded_in_place_of_a_pickle(self):
        for model in "pytorch_model.bin", "pytorch_model-00001-of-00002.bin", "llama-7b.pth":
            self.assert_unopened(
                self.folder_of(ADAPTER, **{model: PICKLE}), f"'{model}', a PyTorch pickle", ADAPTER
            )
        folder = self.folder_of(ADAPTER, **{"model.onnx": b"\x08\x07\x12" + bytes(9)})
        self.assert_unopened(folder, "'model.onnx'", ADAPTER)
        self.assert_loads(folder, ADAPTER, variant="adapter")
        self.assert_loads(f"{folder}/{ADAPTER}", ADAPTER)
        self.assert_unopened(self.folder_of("mmproj.gguf", "Q4_K_M/a.gguf"), "only in subfolders ('Q4_K_M/')")

    def test_an_adapters_own_folder_opens(self):
        state = dict.fromkeys(
            ["training_args.bin", "optimizer.pt", "rng_state_0.pth", "adapter_model.bin"], PICKLE
        )
        self.assert_loads(self.folder_of(ADAPTER, f"checkpoint-9/{ADAPTER}", **state), ADAPTER)
        self.assert_loads(
            self.folder_of(ADAPTER, f"merged/{MODEL}", **{"adapter_config.json": b"{}"}), ADAPTER
        )
        self.assert_unopened(self.folder_of(**state), "adapter_model.bin' looks like", "pickle")

    def test_what_a_trainer_saves_beside_an_adapter_is_not_the_model(self):
        config, lora = {"adapter_config.json": b"{}"}, "pytorch_lora_weights.safetensors"
        self.assert_loads(self.folder_of(ADAPTER, "value_head.safetensors", **config), ADAPTER)
        self.assert_loads(self.folder_of(lora, f"checkpoint-500/{MODEL}"), lora)
        self.assert_unopened(self.folder_of(ADAPTER, "head.safetensors", **config), "2 models")
        self.assert_unopened(
            self.folder_of("out_emb.safetensors", **{lora: safetensors(a=bytes(999))}), "2 models"
        )

    def test_other_weights_beside_a_pickle_get_a_warning(self):
        folder = self.folder_of("head.safetensors", **{"pytorch_model.bin": PICKLE})
        self.assert_loads(folder, "head.safetensors", "the pickle 'pytorch_model.bin'")
        self.assert_loads(self.folder_of("sd.safetensors", **{"sd.ckpt": PICKLE}), "sd.safetensors")


class Leftovers(CheckpointTest):
    def test_transformers_takes_the_one_file_and_diffusers_the_index(self):
        for name, takes_index in (MODEL, False), (UNET, True):
            shard = name.replace(".", "-00001-of-00001.")
            folder = self.folder_of(name, shard, **sharded(f"{name}.index.json", shard))
            self.assert_loads(folder, shard if takes_index else name, "another save")

    def test_of_an_earlier_save(self):
        new = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
        old = "model-00002-of-00003.safetensors"
        listing = sharded(f"{MODEL}.index.json", *new)
        self.assert_loads(
            self.folder_of(*new, old, **listing), "".join(new), "'model-*-of-00003.safetensors'"
        )
        self.assert_loads(self.folder_of(MODEL, *new), MODEL, "'model-*-of-00002.safetensors'")
        plain = "0.safetensors", "1.safetensors"
        folder = self.folder_of(*plain, "2.safetensors", **sharded(f"{MODEL}.index.json", *plain))
        self.assert_loads(folder, "".join(plain), "'2.safetensors'")

    def test_an_index_may_list_the_usual_name(self):
        both = MODEL, "mtp.safetensors"
        self.assert_loads(self.folder_of(*both, **sharded(f"{MODEL}.index.json", *both)), "".join(both))

    def test_the_config_may_name_the_weights_or_the_library(self):
        for encoding in "utf-8", "utf-8-sig", "utf-16":
            text = json.dumps({"limit": float("inf"), "transformers_weights": "own.safetensors"})
            folder = self.folder_of(MODEL, "own.safetensors", **{"config.json": text.encode(encoding)})
            self.assert_loads(folder, "own.safetensors")
        self.write(f"{folder}/config.json", b'{"transformers_weights": "../x.safetensors"}')
        self.assert_unopened(folder, "not within its folder")
        self.write(f"{folder}/config.json", b'// mine\n{"transformers_weights": "own.safetensors"}')
        self.assert_unopened(folder, "config.json' is damaged", "line 1, column 1")
        self.write(f"{folder}/config.json", b'{"limit": NaN, "transformers_weights": null}')
        self.assert_loads(folder, MODEL)
        for config, expected in (b'{"_diffusers_version": "1"}', UNET), (b"{}", MODEL), (b"\xff{", MODEL):
            self.assert_loads(self.folder_of(MODEL, UNET, **{"config.json": config}), expected)

    def test_no_advice_names_one_shard(self):
        sets = [
            f"model-0000{number}-of-0000{count}.safetensors"
            for count in (1, 2)
            for number in range(1, count + 1)
        ]
        folder = self.folder_of(*sets)
        self.assert_unopened(
            folder, "2 models ('model-*-of-00001.safetensors', 'model-*-of-00002.safetensors')"
        )
        self.assert_loads(folder, "".join(sets[1:]), "another save", variant="model-*-of-00002.safetensors")
        self.assert_unopened(
            self.folder_of("part1.safetensors", "part2.safetensors"), "if they are shards, get their index"
        )


class Variants(CheckpointTest):
    def test_wherever_a_library_puts_the_name(self):
        for listing, shard in (
            ("model.safetensors.index.fp16.json", "model.fp16-00001-of-00001.safetensors"),
            (f"{UNET}.index.fp16.json", "diffusion_pytorch_model.fp16-00001-of-00001.safetensors"),
            (f"{UNET}.fp16.index.json", "diffusion_pytorch_model-00001-of-00001.fp16.safetensors"),
        ):
            for files in {}, sharded(listing, shard):
                folder = self.folder_of(MODEL, "model.bf16.safetensors", shard, **files)
                self.assert_loads(folder, shard, variant="fp16")
                self.assert_loads(folder, "model.bf16.safetensors", variant="bf16")
                self.assert_loads(folder, MODEL)

    def test_a_word_a_file_or_a_subfolder(self):
        names = ["g-Q4_K_M.gguf", "g-F16.gguf", "g-BF16.gguf", "mmproj-F16.gguf", "consolidated.safetensors"]
        folder = self.folder_of(*names, "Q8_0/g.gguf", "g-IQ1_S/g.gguf")
        self.assert_unopened(folder, "4 models", "name one of them as the variant")
        for number, variant in enumerate(["q4_k_m", "F16", "g-BF16.gguf", "mmproj", "consolidated"]):
            self.assert_loads(folder, names[number], variant=variant)
        self.assert_loads(folder, "Q8_0/g.gguf", variant="Q8_0")
        self.assert_loads(folder, "g-IQ1_S/g.gguf", variant="IQ1_S")
        self.assertEqual(self.json_of("inspect", folder, "--variant=F16")["tensors"][0]["name"], "g-F16.gguf")
        self.assert_refused(
            1, "no variant 'Q4_K': it holds 'consolidated", "inspect", folder, "--variant=Q4_K"
        )
        self.assert_refused(1, "3 models", "inspect", folder, "--variant=g")

    def test_a_word_that_only_a_companion_has_is_no_variant(self):
        self.assert_refused(
            1, "no variant 'F16'", "inspect", self.folder_of("g-Q4.gguf", "mmproj-F16.gguf"), "--variant=F16"
        )
        self.assert_loads(self.folder_of("g-F16/g.gguf", "mmproj-F16.gguf"), "g-F16/g.gguf", variant="F16")
        half = "adapter_model.fp16.safetensors"
        self.assert_loads(
            self.folder_of(ADAPTER, half, **{"adapter_config.json": b"{}"}), half, variant="fp16"
        )

    def test_the_plain_model_is_no_stand_in_for_one_that_was_not_downloaded(self):
        listing = {f"{MODEL}.index.fp16.json": index(**{MODEL: "model.fp16-00001-of-00001.safetensors"})}
        folder = self.folder_of(MODEL, **listing)
        self.assert_loads(folder, MODEL)
        self.assert_refused(1, "is missing", "inspect", folder, "--variant=fp16")

    def test_a_version_is_no_variant(self):
        self.assert_unopened(self.folder_of("flux-v1.safetensors", "flux-v1.5.safetensors"), "2 models")

    def test_only_a_folder_has_them(self):
        folder = self.folder_of(MODEL)
        self.assert_refused(1, "has no variant 'fp16'", "load", folder, "--variant=fp16")
        self.assert_refused(1, "has no variant '..'", "load", folder, "--variant=..")
        self.assert_refused(1, "is a file", "load", f"{folder}/{MODEL}", "--variant=fp16")
        self.assert_refused(1, "can't open 'absent'", "inspect", "absent", "--variant=fp16")
        self.assert_refused(2, "--variant", "inspect", "fd:///0", "--variant=fp16")
        self.assert_refused(2, "--variant", "load", f"{folder}/{MODEL}", "--variant=fp16", "--offset=1")


class Nested(CheckpointTest):
    def test_a_hubs_cache(self):
        old, new = f"snapshots/1a/{MODEL}", f"snapshots/2b/{MODEL}"
        folder = self.folder_of(old, new, "snapshots/2b/model.fp16.safetensors", "blobs/x")
        self.assert_unopened(folder, "2 snapshots ('1a', '2b')")
        for text in b"2b", b"2b\r\n", "2b\n".encode("utf-8-sig"), "2b\r\n".encode("utf-16"):
            self.write(f"{folder}/refs/main", text)
            self.assert_loads(folder, new)
        self.assert_loads(folder, "snapshots/2b/model.fp16.safetensors", variant="fp16")
        for text in "3c", "../blobs", "":
            self.write(f"{folder}/refs/main", text.encode())
            self.assert_unopened(folder, f"names the snapshot '{text}', which is not in")
        self.assert_loads(self.folder_of(old, "blobs/x"), old)

    def test_the_output_may_not_be_a_snapshots_index(self):
        listing = f"snapshots/1a/{MODEL}.index.json"
        folder = self.folder_of("snapshots/1a/x", "blobs/x", **{listing: index(**{"snapshots/1a/x": "x"})})
        self.assert_refused(1, "the source itself", "load", folder, "--output", f"{folder}/{listing}")

    def test_a_pipeline_lists_its_components(self):
        root = {
            "model_index.json": b"{}",
            "text_encoder/pytorch_model.bin": PICKLE,
            "scheduler/config.json": b"{}",
        }
        components = f"unet/{UNET}", f"vae/{UNET}"
        listed = "('text_encoder/', 'unet/', 'vae/')"
        for beside in (
            [],
            ["offset-lora.safetensors"],
            ["sd.safetensors", "lora.safetensors"],
            ["flux.safetensors", "ae.safetensors"],
        ):
            folder = self.folder_of(*components, *beside, **root)
            self.assert_unopened(folder, "is a diffusers pipeline", listed)
        self.assert_refused(1, listed, "inspect", folder, "--variant=fp16")
        self.assert_loads(folder, components[1], variant="vae")
        self.assert_loads(self.folder_of(*components, "sd.safetensors", **root), "sd.safetensors", listed)


if __name__ == "__main__":
    unittest.main()
