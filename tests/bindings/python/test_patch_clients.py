"""The real transformers, PEFT, diffusers and accelerate, under the patch and without it."""

import contextlib
import os
import shutil
import subprocess
import time

import accelerate
import diffusers
import huggingface_hub
import peft
import pytest
import torch
import transformers

import weightlift
from support import (
    assert_all_same,
    assert_same,
    cached_share,
    finish_filling,
    is_mapped,
    make_cold,
    on_each_rank,
    read_from_storage,
    residency,
    run,
)

pytestmark = [pytest.mark.usefixtures("said"), pytest.mark.filterwarnings("ignore")]
TOKENS = torch.tensor([[5, 900, 17, 2]])
CausalLM = transformers.AutoModelForCausalLM


def download(name, folder):
    wanted = ["config.json", "model.safetensors"]
    huggingface_hub.snapshot_download(name, local_dir=folder, allow_patterns=wanted)
    return folder


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    return download("HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path_factory.mktemp("tied"))


@pytest.fixture(scope="module")
def sharded(tmp_path_factory, tied):
    folder = tmp_path_factory.mktemp("sharded")
    CausalLM.from_pretrained(tied).save_pretrained(folder, max_shard_size="70MB")
    return folder


def weights_in(folder):
    return sorted(folder.rglob("*.safetensors"))


def cold(folder):
    finish_filling()
    for path in weights_in(folder):
        make_cold(path)
    return folder


def compare(load, output_of, folder, cache="auto"):
    """Loads it cold under the patch, and then without. Gives ours, and how much it left cached."""
    with weightlift.patch(cache=cache):
        ours = load(cold(folder))
    share = cached_share(*weights_in(folder))
    theirs = load(folder)
    for model, expected in zip(models_in(ours), models_in(theirs), strict=True):
        assert_all_same(model.state_dict(), expected.state_dict())
        assert [each.requires_grad for each in model.parameters()] == [
            each.requires_grad for each in expected.parameters()
        ]
    with torch.no_grad():
        assert_same(output_of(ours), output_of(theirs))
    return ours, share


def models_in(loaded):
    return [
        each
        for each in getattr(loaded, "components", {"": loaded}).values()
        if isinstance(each, torch.nn.Module)
    ]


def choices(said):
    """Less what follows a comma, since the head start may have cached all by the time of the choice."""
    return [message.rstrip(".").split(",")[0] for message in said()]


def logits(model):
    return model(TOKENS).logits


def test_a_plain_model(tmp_path, said):
    folder = download("distilbert/distilbert-base-uncased-finetuned-sst-2-english", tmp_path)
    model, share = compare(transformers.AutoModelForSequenceClassification.from_pretrained, logits, folder)
    assert choices(said) == ["Loading 268 MB for transformers: a mapping"]
    assert share > 0.95 and all(map(is_mapped, model.parameters()))


def test_tied_weights_stay_tied(tied, said):
    model, share = compare(CausalLM.from_pretrained, logits, tied)
    assert model.lm_head.weight is model.model.embed_tokens.weight and share > 0.95 and len(said()) == 1


@pytest.mark.parametrize(
    ("cache", "dtype", "choice"),
    [
        ("auto", None, "a mapping"),
        ("auto", torch.float32, "copies from a mapping"),
        ("keep", torch.float16, "copies from a mapping"),
        ("direct", None, "direct reads"),
        ("direct", torch.float32, "direct reads"),
        ("buffered", torch.float16, "buffered reads"),
    ],
)
def test_shards_and_casts(sharded, said, cache, dtype, choice):
    model, share = compare(
        lambda folder: CausalLM.from_pretrained(folder, dtype=dtype), logits, sharded, cache
    )
    assert choices(said) == [f"Loading 269 MB for transformers: {choice}"]
    assert share < 0.05 if cache == "direct" else share > 0.95
    assert {is_mapped(each) for each in model.parameters()} == {choice == "a mapping"}
    assert dtype is None or all(each.untyped_storage().resizable() for each in model.parameters())


def test_a_model_that_is_loaded_in_inference_mode_can_still_be_trained(tied):
    with weightlift.patch(), torch.inference_mode():
        model = CausalLM.from_pretrained(cold(tied))
    assert not any(each.is_inference() for each in model.parameters())


def test_a_model_can_be_trained_and_saved(tied, tmp_path):
    def trained(folder):
        model = CausalLM.from_pretrained(folder, dtype=torch.float32, num_hidden_layers=2)
        model(TOKENS, labels=TOKENS).loss.backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()
        model.save_pretrained(tmp_path)
        return model

    compare(trained, logits, tied)


@pytest.mark.parametrize("cache", ["auto", "direct"])
@pytest.mark.parametrize("is_in_turn", [False, True])
def test_experts_that_are_merged_on_their_way(tmp_path, monkeypatch, said, cache, is_in_turn):
    shape = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "vocab_size": 1000}
    transformers.MixtralForCausalLM(transformers.MixtralConfig(**shape)).save_pretrained(tmp_path)
    monkeypatch.setenv("HF_DEACTIVATE_ASYNC_LOAD", str(int(is_in_turn)))
    compare(lambda folder: CausalLM.from_pretrained(folder, dtype=torch.bfloat16), logits, tmp_path, cache)
    assert len(said()) == 1


def test_layers_that_are_offloaded_to_the_drive(sharded, tmp_path, said):
    places = {"model.embed_tokens": "cpu", "lm_head": "cpu", "model.norm": "cpu", "model.rotary_emb": "cpu"}
    options = {"device_map": places | {"model.layers": "disk"}, "offload_folder": tmp_path}
    with torch.no_grad():
        expected = logits(CausalLM.from_pretrained(sharded, **options))
        weightlift.patch()
        assert_same(logits(CausalLM.from_pretrained(cold(sharded), **options)), expected)
    assert len(said()) == 1


def test_a_peft_adapter(tied, tmp_path, said):
    config = peft.LoraConfig(r=64, target_modules="all-linear", init_lora_weights=False)
    peft.get_peft_model(CausalLM.from_pretrained(tied), config).save_pretrained(tmp_path)
    _, share = compare(
        lambda folder: peft.PeftModel.from_pretrained(CausalLM.from_pretrained(tied), folder),
        logits,
        tmp_path,
    )
    assert share > 0.95 and "adapter_model.safetensors': a mapping, filled" in said()[-1]
    compare(CausalLM.from_pretrained, logits, tmp_path)  # By transformers' own way.
    assert len([message for message in said() if "for transformers" in message]) == 2


def test_accelerate(sharded, said):
    def load(folder):
        with accelerate.init_empty_weights():
            model = CausalLM.from_config(transformers.AutoConfig.from_pretrained(folder))
        model.tie_weights()
        return accelerate.load_checkpoint_and_dispatch(model, str(folder), device_map={"": "cpu"})

    compare(load, logits, sharded)
    assert len(said()) == len(weights_in(sharded))


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    """The denoiser is in shards, and the decoder in one file."""
    unet = diffusers.UNet2DModel(
        sample_size=8,
        block_out_channels=(64, 192),
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    )
    folder = tmp_path_factory.mktemp("pipeline")
    parts = diffusers.VQModel(), unet, diffusers.DDIMScheduler()
    diffusers.LDMPipeline(*parts).save_pretrained(folder, max_shard_size="10MB")
    return folder


def image(pipeline):
    """This pipeline computes in float32 only."""
    generator = torch.Generator().manual_seed(0)
    return pipeline.to(torch.float32)(generator=generator, num_inference_steps=2, output_type="np").images


@pytest.mark.parametrize("cache", ["auto", "direct"])
@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_a_diffusers_pipeline(pipeline, said, cache, dtype):
    load = diffusers.DiffusionPipeline.from_pretrained
    ours, share = compare(lambda folder: load(folder, dtype=dtype), image, pipeline, cache)
    assert ["MB for diffusers" in message for message in said()] == [True, True]
    assert share < 0.3 if cache == "direct" else share > 0.95
    assert {is_mapped(each) for each in ours.unet.parameters()} == {cache == "auto" and dtype is None}


@pytest.mark.parametrize(
    "options", [{"low_cpu_mem_usage": False}, {"disable_mmap": True}, {"device_map": "cpu"}]
)
def test_diffusers_other_ways(pipeline, options):
    compare(lambda folder: diffusers.DiffusionPipeline.from_pretrained(folder, **options), image, pipeline)


def test_tensors_that_a_diffusers_model_changes_or_swaps_arent_read_again(pipeline):
    class Model(diffusers.VQModel):
        def _fix_state_dict_keys_on_load(self, state):
            state["encoder.conv_in.weight"].mul_(2)
            state["encoder.conv_in.bias"] = state["encoder.conv_in.bias"] + 1
            first, second = "quant_conv.weight", "post_quant_conv.weight"
            state[first], state[second] = state[second], state[first]

    compare(
        Model.from_pretrained,
        lambda model: model(torch.ones(1, 3, 8, 8)).sample,
        pipeline / "vqvae",
        "direct",
    )


def test_errors_are_the_clients_own(pipeline, tied, tmp_path):
    def errors():
        for load, folder in (
            (diffusers.VQModel.from_pretrained, pipeline / "vqvae"),
            (CausalLM.from_pretrained, tied),
        ):
            shutil.copy(folder / "config.json", tmp_path)
            (tmp_path / weights_in(folder)[0].name).write_text("version https://git-lfs.github.com/spec/v1")
            with pytest.raises(Exception) as caught:  # noqa: B017
                load(tmp_path)
            yield caught.type, str(caught.value)

    expected = list(errors())
    weightlift.patch()
    assert list(errors()) == expected


def test_it_steps_aside_once_for_unknown_internals_and_for_pickles(
    tied, pipeline, tmp_path, said, monkeypatch
):
    torch.save(
        CausalLM.from_pretrained(tied, num_hidden_layers=1).state_dict(), tmp_path / "pytorch_model.bin"
    )
    shutil.copy(tied / "config.json", tmp_path)
    for _ in range(2):
        with weightlift.patch():
            CausalLM.from_pretrained(tmp_path, num_hidden_layers=1)
    assert ["no safetensors file" in message for message in said()] == [True]

    spawn = [transformers.core_model_loading.spawn_materialize]
    monkeypatch.setattr(
        transformers.core_model_loading, "spawn_materialize", lambda *some, **more: spawn[0](*some, **more)
    )
    monkeypatch.setattr(diffusers, "__version__", "1.0.0")
    compare(CausalLM.from_pretrained, logits, tied)
    compare(diffusers.DiffusionPipeline.from_pretrained, image, pipeline)
    messages = said()
    assert not [each for each in messages if "for transformers" in each or "for diffusers" in each]
    assert [each.split()[2] for each in messages if "stock loader" in each] == ["transformers", "diffusers"]


def test_clients_that_are_imported_afterwards(tied, pipeline):
    script = """
        import logging
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # The clients' own warnings and bars.
        logging.getLogger("weightlift").addHandler(logging.StreamHandler(sys.stdout))
        logging.getLogger("weightlift").setLevel("INFO")
        weightlift.patch()
        import diffusers, transformers
        for _ in range(2):
            transformers.AutoModel.from_pretrained(path), diffusers.VQModel.from_pretrained(sys.argv[2])
            weightlift.unpatch()
        print(type(transformers.modeling_utils.__spec__.loader).__name__)"""
    lines = run(script, tied, pipeline / "vqvae").splitlines()
    assert [line.split(":")[0].split()[-1] for line in lines] == [
        "transformers",
        "diffusers",
        "SourceFileLoader",
    ]


def test_a_cast_with_little_memory_passes_the_cache_by(limited, sharded):
    script = """
        import logging, transformers
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        logging.getLogger("weightlift").addHandler(logging.StreamHandler(sys.stdout))
        logging.getLogger("weightlift").setLevel("INFO")
        kind = transformers.LlamaForCausalLM
        weightlift.patch()
        allow(800 << 20)
        model = kind.from_pretrained(path, dtype=torch.float32)
        print(sum(int(each.view(torch.int32).max()) for each in model.parameters()))"""
    choice, digest = limited(script, cold(sharded)).splitlines()
    assert choice.endswith("direct reads of what isn't cached.") and cached_share(*weights_in(sharded)) < 0.05
    model = CausalLM.from_pretrained(sharded, dtype=torch.float32)
    assert int(digest) == sum(int(each.view(torch.int32).max()) for each in model.parameters())


@pytest.mark.parametrize("cache", ["auto", "direct"])
def test_a_rank_reads_only_its_slices(tmp_path, cache):
    shape = {"hidden_size": 1024, "intermediate_size": 8192, "num_hidden_layers": 2, "vocab_size": 1000}
    config = transformers.LlamaConfig(num_attention_heads=8, **shape)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path)
    size = weights_in(cold(tmp_path))[0].stat().st_size

    def body(rank):
        def load():
            split = transformers.distributed.DistributedConfig(tp_size=2)
            model = CausalLM.from_pretrained(tmp_path, distributed_config=split)
            return {name: getattr(each, "_local_tensor", each) for name, each in model.state_dict().items()}

        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
        before = read_from_storage()
        with weightlift.patch(cache=cache):
            ours = load()
        finish_filling()
        share = (read_from_storage() - before) / size
        torch.distributed.barrier()
        assert_all_same(ours, load())
        assert ours["model.layers.0.mlp.up_proj.weight"].shape == (4096, 1024)
        return share

    shares = on_each_rank(2, tmp_path, body)
    assert all(isinstance(share, float) for share in shares), shares
    # The ranks share a mapping's pages. Read directly, columns come with the gaps between them.
    assert 0.9 < sum(shares) < (1.1 if cache == "auto" else 1.45)


@contextlib.contextmanager
def mounted(folder, place):
    if not shutil.which("rclone") or not os.access("/dev/fuse", os.W_OK):
        pytest.skip("it needs rclone and /dev/fuse")
    command = [
        "rclone",
        "--config=/dev/null",
        "--quiet",
        f"--cache-dir={place.parent}",
        "mount",
        "--read-only",
    ]
    place.mkdir()
    with subprocess.Popen([*command, folder, place]) as rclone:
        try:
            while not (place / "config.json").exists():
                assert rclone.poll() is None
                time.sleep(0.05)
            yield place
        finally:
            subprocess.call(["fusermount3", "-uz", place])
            rclone.terminate()


def test_on_a_mount_that_forgets_at_each_open_the_model_is_resident_on_return(sharded, tmp_path):
    with mounted(sharded, tmp_path / "mount") as folder, weightlift.patch():
        state = CausalLM.from_pretrained(folder).state_dict()
        pages = b"".join(residency(each.data_ptr(), each.nbytes) for each in state.values())
        assert pages.count(1) > 0.95 * len(pages)
        assert_all_same(state, CausalLM.from_pretrained(sharded).state_dict())
