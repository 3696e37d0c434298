"""Byte for byte and shape for shape against the formats' own packages. run.sh installs them."""

import hashlib
import json
import os
import unittest
from pathlib import Path

import gguf
import numpy as np
import safetensors
import safetensors.numpy
from huggingface_hub import hf_hub_download, split_state_dict_into_shards_factory

from harness import CommandTest

MODELS = os.environ["WEIGHTLIFT_MODELS"].split()
Quant = gguf.GGMLQuantizationType


def digest(data):
    return hashlib.sha256(data).hexdigest()


def by_safetensors(*paths):
    tensors = (pair for path in paths for pair in safetensors.deserialize(Path(path).read_bytes()))
    return {name: (tensor["dtype"], tensor["shape"], digest(tensor["data"])) for name, tensor in tensors}


def by_gguf(*paths):
    tensors = (tensor for path in paths for tensor in gguf.GGUFReader(path).tensors)
    return {t.name: (t.tensor_type.name, t.shape[::-1].tolist(), digest(t.data.tobytes())) for t in tensors}


class Reference(CommandTest):
    def download(self, model):
        return hf_hub_download(model, "model.safetensors", cache_dir="models")

    def by_weightlift(self, source):
        source = os.path.abspath(source)
        self.succeeds("load", source, "--tensors", "*", "--output", "tensors")
        with (self.folder / "tensors").open("rb") as loaded:
            listed = self.json_of("inspect", source)["tensors"]
            tensors = {t["name"]: (t["dtype"], t["shape"], digest(loaded.read(t["bytes"]))) for t in listed}
            self.assertEqual(loaded.read(), b"")
        self.assertTrue(tensors)
        return tensors

    def test_real_models_and_their_digests(self):
        for model in MODELS:
            with self.subTest(model):
                path = Path(self.download(model)).absolute()
                self.assertEqual(self.by_weightlift(path.parent), by_safetensors(path))
                self.assertEqual(
                    self.by_weightlift(path.parents[2]), by_safetensors(path)
                )  # models--org--name
                with safetensors.safe_open(path, "numpy") as theirs:
                    self.assertEqual(self.json_of("inspect", path)["metadata"], theirs.metadata() or {})
                self.succeeds("load", path, "--sha256", digest(path.read_bytes()))

    def test_a_copy_sharded_by_the_hubs_library(self):
        path = self.download(MODELS[0])
        tensors = safetensors.numpy.load_file(path)
        split = split_state_dict_into_shards_factory(
            tensors,
            get_storage_size=lambda tensor: tensor.nbytes,
            filename_pattern="model{suffix}.safetensors",
            max_shard_size="70MB",
        )
        self.assertTrue(split.is_sharded)
        folder = self.folder / "sharded"
        folder.mkdir()
        for name, names in split.filename_to_tensors.items():
            safetensors.numpy.save_file({key: tensors[key] for key in names}, folder / name)
        index = {"metadata": split.metadata, "weight_map": split.tensor_to_filename}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
        self.assertEqual(self.by_weightlift(folder), by_safetensors(path))

    def write_gguf(self, add_tensors, **options):
        folder = self.folder / "gguf"
        folder.mkdir()
        writer = gguf.GGUFWriter(folder / "model.gguf", "llama", **options)
        writer.add_token_list([f"token\n{i}\u0120" for i in range(50_000)])
        writer.add_token_scores([i / 4 for i in range(50_000)])
        add_tensors(writer)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return sorted(folder.iterdir())

    def test_a_real_model_quantised_and_split(self):
        kinds = [Quant.Q8_0, Quant.Q4_0, Quant.Q5_1, Quant.BF16, Quant.F16]

        def add_tensors(writer):
            for i, tensor in enumerate(safetensors.numpy.load_file(self.download(MODELS[0])).values()):
                kind = kinds[i % len(kinds)] if tensor.shape[-1] % 32 == 0 else Quant.F32
                writer.add_tensor(f"t{i}", gguf.quantize(tensor, kind), raw_dtype=kind)

        parts = self.write_gguf(add_tensors, split_max_tensors=50, small_first_shard=True)
        self.assertGreater(len(parts), 2)
        self.assertEqual(self.by_weightlift(parts[-1]), by_gguf(*parts))
        fields = gguf.GGUFReader(parts[0]).fields
        theirs = {key: field.contents() for key, field in fields.items() if not key.startswith("GGUF.")}
        self.assertEqual(self.json_of("inspect", parts[1])["metadata"], theirs)

    def test_every_gguf_type(self):
        def add_tensors(writer):
            random = np.random.default_rng(1)
            for kind, (_, block_bytes) in gguf.GGML_QUANT_SIZES.items():
                if (
                    kind != Quant.Q8_1
                ):  # The package gives it 40 bytes and ggml 36, so it has a test of its own.
                    data = random.integers(0, 256, (2, 3, 5 * block_bytes), np.uint8)
                    writer.add_tensor(kind.name, data, raw_dtype=kind)

        (path,) = self.write_gguf(add_tensors)
        self.assertEqual(self.by_weightlift(path), by_gguf(path))

    def test_the_packages_own_q8_1_loads_as_bytes(self):
        data = np.random.default_rng(1).integers(
            0, 256, (8, 4 * gguf.GGML_QUANT_SIZES[Quant.Q8_1][1]), np.uint8
        )

        def add_tensors(writer):
            writer.add_tensor("q", data, raw_dtype=Quant.Q8_1)
            writer.add_tensor("norm", np.ones(8, np.float32))

        (path,) = self.write_gguf(add_tensors)
        result = self.succeeds("load", path, "--tensors=q", "--output=-")
        self.assertEqual(result.stdout, data.tobytes())
        self.assertIn(b"TYPE_9", result.stderr)

    def test_numpys_own_files_are_named(self):
        for save, name in (np.save, "a.npy"), (np.savez, "b.npz"), (np.savez_compressed, "c.npz"):
            save(self.folder / name, np.arange(100))
            self.assert_refused(1, f"({name[1:]})", "inspect", name)


if __name__ == "__main__":
    unittest.main()
