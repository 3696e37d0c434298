"""What `torch.save` writes, against `torch.load`."""

import io
import json
import os
import zipfile
from collections import OrderedDict

import pytest
import torch
import transformers

import weightlift
from support import MB, assert_all_same, assert_same, make_cold, read_from_storage


def checkpoint():
    torch.manual_seed(0)
    base = torch.randn(600, 700)
    state = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3)).state_dict()
    return {
        "state": state,
        "views": [base, base[3], base.T, base[::2, 5:9], base[0].expand(4, 700)],
        "parameter": torch.nn.Parameter(torch.randn(3).half()),
        "dtypes": tuple(
            torch.arange(5).to(dtype)
            for dtype in (
                torch.bool,
                torch.bfloat16,
                torch.float64,
                torch.complex64,
                torch.uint16,
                torch.float8_e5m2,
            )
        ),
        "odd": OrderedDict(scalar=torch.tensor(1.5), empty=torch.ones(0, 3), integers=torch.ones(0).long()),
        "sparse": torch.eye(4).to_sparse(),
        "plain": {"step": 7, "name": "é", 3: [None, 0.5], "size": torch.Size([1])},
    }


def assert_equal_structure(ours, theirs, dtype=None):
    assert type(ours) is type(theirs)
    if torch.is_tensor(theirs):
        assert (ours.requires_grad, ours.layout) == (theirs.requires_grad, theirs.layout)
        if not theirs.is_sparse:
            assert (ours.stride(), ours.storage_offset()) == (theirs.stride(), theirs.storage_offset())
        expected = theirs.detach().to_dense()
        assert_same(
            ours.detach().to_dense(), expected.to(dtype) if dtype and theirs.is_floating_point() else expected
        )
    elif isinstance(theirs, dict):
        assert list(ours) == list(theirs) and getattr(ours, "_metadata", 0) == getattr(theirs, "_metadata", 0)
        assert_equal_structure(list(ours.values()), list(theirs.values()), dtype)
    elif isinstance(theirs, list | tuple):
        for one, other in zip(ours, theirs, strict=True):
            assert_equal_structure(one, other, dtype)
    else:
        assert ours == theirs


pytestmark = pytest.mark.filterwarnings("ignore:Validating sparse", "ignore:Sparse invariant")


@pytest.fixture
def path(tmp_path):
    torch.save(checkpoint(), tmp_path / "last.ckpt")
    return make_cold(tmp_path / "last.ckpt")


@pytest.mark.parametrize("options", [{}, {"mapped": True}, {"dtype": torch.bfloat16}], ids=str)
def test_it_equals_torch_load(path, options):
    report = weightlift.Report()
    ours = weightlift.torch.load_file(path, report=report, **options)
    assert_equal_structure(ours, torch.load(path, weights_only=True), options.get("dtype"))
    assert (report.bytes_mapped if "mapped" in options else report.bytes) > MB
    base, row, *_ = ours["views"]
    base.zero_()
    assert not row.any()
    assert len({each.untyped_storage().data_ptr() for each in ours["views"]}) == 1


def test_only_a_file_named_as_a_pickle_is_unpickled(path):
    named_otherwise = path.rename(path.with_suffix(".safetensors"))
    with named_otherwise.open("rb") as file:
        for load, source in (
            (weightlift.torch.load_file, named_otherwise),
            (weightlift.torch.load_file, file),
            (weightlift.torch.load, file.read()),
        ):
            with pytest.raises(weightlift.SafetensorError, match="zip archive"):
                load(source)


def test_views_share_their_storage_after_a_late_cast(tmp_path):
    base = torch.arange(6).to(torch.float8_e4m3fn)
    torch.save([base, base[1::2]], tmp_path / "views.pt")
    whole, odd = weightlift.torch.load_file(tmp_path / "views.pt", dtype=torch.float32)
    odd *= 2
    assert (whole.dtype, whole.tolist()) == (torch.float32, [0, 2, 2, 6, 4, 10])


def test_archives_that_were_packed_again(path, tmp_path):
    expected = torch.load(path, weights_only=True)
    for compression in zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED:  # Neither aligns its records.
        with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "packed.pt", "w", compression) as new:
            for name in reversed(old.namelist()):
                new.writestr(name, old.read(name))
        loaded = weightlift.torch.load_file(tmp_path / "packed.pt", mapped=True)
        assert_equal_structure(loaded, expected)
        assert loaded["dtypes"][2].data_ptr() % 8 == 0


@pytest.mark.filterwarnings("ignore:TypedStorage", "ignore:.*quantize")
@pytest.mark.parametrize("dtype", [None, torch.float16])
def test_quantised_tensors_keep_their_scales(tmp_path, dtype):
    scales, zeros = torch.tensor([0.1, 0.0123]), torch.tensor([0, 1])
    packed = torch.quantize_per_channel(torch.randn(2, 3), scales, zeros, 0, torch.qint8)
    torch.save({"q": packed, "f": torch.ones(2)}, tmp_path / "q.pt")
    loaded = weightlift.torch.load_file(tmp_path / "q.pt", dtype=dtype)
    assert torch.equal(loaded["q"].dequantize(), packed.dequantize())
    assert loaded["f"].dtype == (dtype or torch.float32)


def test_the_meta_device_reads_no_storage(tmp_path):
    torch.save({"w": torch.ones(MB)}, tmp_path / "w.pt")
    weightlift.torch.load_file(tmp_path / "w.pt", "meta")
    before = read_from_storage()
    assert weightlift.torch.load_file(make_cold(tmp_path / "w.pt"), "meta")["w"].is_meta
    assert read_from_storage() - before < MB


@pytest.fixture
def folder(tmp_path):
    names = {f"w{i}": f"pytorch_model-0000{i}-of-00002.bin" for i in (1, 2)}
    for name, shard in names.items():
        torch.save({name: torch.full([3], float(name[1]))}, tmp_path / shard)
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": names}))
    return tmp_path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_index_and_its_folder(folder, encoding):
    index = folder / "pytorch_model.bin.index.json"
    index.write_text(index.read_text(), encoding)
    torch.save({"w1": torch.zeros(1)}, folder / "pytorch_model.fp16.bin")
    for source in index, folder:
        assert_all_same(weightlift.torch.load_file(source), {"w1": torch.ones(3), "w2": torch.ones(3) * 2})
    assert weightlift.torch.load_file(folder, variant="fp16")["w1"].tolist() == [0]


def test_shards_that_are_wrong(folder):
    shard = folder / "pytorch_model-00002-of-00002.bin"
    torch.save({"other": torch.ones(1)}, shard)
    with pytest.warns(UserWarning, match="no shard has, such as 'w2'"):
        weightlift.torch.load_file(folder)
    for content, message in ({"w1": torch.ones(1)}, "as another shard does"), ([1], "must be a dict"):
        torch.save(content, shard)
        with pytest.raises(weightlift.SafetensorError, match=message):
            weightlift.torch.load_file(folder)
    shard.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(weightlift.SafetensorError, match="Git LFS"):
        weightlift.torch.load_file(folder)
    shard.unlink()
    with pytest.raises(FileNotFoundError, match=shard.name):
        weightlift.torch.load_file(folder)
    (folder / "pytorch_model.bin.index.json").write_text('{"weight_map": {"w": "../w.bin"}}')
    with pytest.raises(weightlift.SafetensorError, match="not within its folder"):
        weightlift.torch.load_file(folder / "pytorch_model.bin.index.json")


@pytest.mark.parametrize("name", ["model.safetensors", "consolidated.safetensors", "model.gguf"])
def test_a_pickle_doesnt_stand_in_for_a_damaged_checkpoint(folder, name):
    (folder / name).write_text("<html>Not found</html>")
    with pytest.raises(weightlift.SafetensorError):
        weightlift.torch.load_file(folder)
    torch.save({"w": torch.ones(1)}, folder / "pytorch_model.fp16.bin")
    assert list(weightlift.torch.load_file(folder, variant="fp16")) == ["w"]


class Mischief:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("options", [{}, {"dtype": torch.half}], ids=str)
def test_no_code_runs(tmp_path, options):
    torch.save({"w": torch.ones(1), "x": Mischief(tmp_path / "ran")}, tmp_path / "model.pt")
    with pytest.raises(weightlift.SafetensorError, match="mkdir"):
        weightlift.torch.load_file(tmp_path / "model.pt", **options)
    assert not (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:Detected pickle protocol")
def test_what_is_refused_and_why(path, tmp_path):
    def assert_refused(message):
        with pytest.raises(weightlift.SafetensorError, match=message):
            weightlift.torch.load_file(path)

    content = path.read_bytes()
    (tmp_path / "last.ckpt.aria2").touch()
    assert_refused("aria2")
    (tmp_path / "last.ckpt.aria2").unlink()
    path.write_bytes(content[: len(content) // 2])
    assert_refused("cut short")
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name)[:-4] if name.endswith("data/0") else old.read(name))
    assert_refused("no storage '0'")
    torch.save({"w": torch.ones(1)}, path, _use_new_zipfile_serialization=False)
    assert_refused("before 1.6")
    torch.save({"w": torch.ones(1)}, path, pickle_protocol=4)
    assert_refused("protocol 4")
    torch.jit.save(torch.jit.script(torch.nn.Linear(2, 2)), path)
    assert_refused("TorchScript")
    with zipfile.ZipFile(path, "w") as other:
        other.writestr("readme.txt", "hello")
    assert_refused("zip archive")


def test_a_real_models_state(tmp_path):
    torch.save(
        transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").state_dict(),
        tmp_path / "pytorch_model.bin",
    )
    ours = weightlift.torch.load_file(tmp_path)
    assert_equal_structure(ours, torch.load(tmp_path / "pytorch_model.bin", weights_only=True))
    assert ours["lm_head.weight"].data_ptr() == ours["transformer.wte.weight"].data_ptr()
