"""Real vLLM ranks over gloo. Each loads a model through us and with the default loader, and compares them."""

import logging
import os
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers
import vllm.model_executor.model_loader
from vllm.engine.arg_utils import EngineArgs
from vllm.utils.argparse_utils import FlexibleArgumentParser

import vllm_model
import weightlift
from support import assert_all_same, cached_share, make_cold, on_each_rank, read_from_storage

torch.set_num_threads(1)  # The ranks are forks.
SHAPE = {"hidden_size": 1024, "num_attention_heads": 8, "num_key_value_heads": 4, "vocab_size": 1024}


def saved(config, folder):
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder, max_shard_size="70MB")
    return folder


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    config = transformers.Qwen2Config(num_hidden_layers=6, intermediate_size=8192, **SHAPE)
    return saved(config, tmp_path_factory.mktemp("dense"))


def files_in(folder):
    return sorted(Path(folder).glob("*.safetensors"))


def copies_of(folder, tmp_path):
    """As on two machines, each has a page cache of its own."""
    return [shutil.copytree(folder, tmp_path / str(rank)) for rank in range(2)]


def load_on_ranks(tmp_path, folders, prepare=lambda rank: None, **options):
    """Gives for each rank what we logged, the share of its files that it read, and the share left cached."""
    for folder in folders:
        for path in files_in(folder):
            make_cold(path)

    def body(rank):
        said, logger = [], logging.getLogger("weightlift")
        logger.setLevel(logging.INFO)
        logger.addFilter(lambda record: said.append(record.getMessage()))
        folder = str(folders[rank])
        ours, theirs = (vllm_model.config_for(folder, each, **options) for each in ("weightlift", "auto"))
        vllm_model.join_ranks(ours, rank)
        prepare(rank)
        files, before = files_in(folder), read_from_storage()
        model = vllm_model.load(ours)
        cached = cached_share(*files) if files else None
        read = (read_from_storage() - before) / max(sum(path.stat().st_size for path in files), 1)
        torch.distributed.barrier()
        expected = dict(vllm_model.load(theirs).named_parameters())
        assert sum(each.nbytes for each in expected.values()) > 90 << 20
        assert_all_same(
            {name: each.data for name, each in model.named_parameters()},
            {name: each.data for name, each in expected.items()},
        )
        return said, read, cached

    outcomes = on_each_rank(len(folders), tmp_path, body)
    assert all(isinstance(outcome, tuple) for outcome in outcomes), outcomes
    return zip(*outcomes, strict=True)


def test_the_flag_finds_the_entry_point():
    parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
    flags = "--model", os.environ["WEIGHTLIFT_MODEL"], "--load-format", "weightlift"
    arguments = EngineArgs.from_cli_args(parser.parse_args(flags))
    loader = vllm.model_executor.model_loader.get_model_loader(arguments.create_load_config())
    assert type(loader).__module__.startswith("weightlift.")


@pytest.mark.parametrize("is_patched_too", [False, True])
def test_one_rank_and_a_real_model(tmp_path, is_patched_too):
    folders = [os.environ["WEIGHTLIFT_MODEL"]]
    [said], _, [cached] = load_on_ranks(tmp_path, folders, lambda _: is_patched_too and weightlift.patch())
    assert said[0].startswith("Loading 269 MB for vLLM: copies from a mapping") and cached > 0.95


def test_the_ranks_of_one_machine_read_it_once(tmp_path, dense):
    said, read, _ = load_on_ranks(tmp_path, [dense] * 2, tensor_parallel_size=2)
    assert all("copies from a mapping" in each[0] for each in said) and 0.95 < sum(read) < 1.1


def as_if_on_its_own_machine(rank):
    weightlift._patch.ranks.this_machine = lambda: str(rank)


def test_two_machines_each_read_half(tmp_path, dense):
    said, read, _ = load_on_ranks(
        tmp_path, copies_of(dense, tmp_path), as_if_on_its_own_machine, tensor_parallel_size=2
    )
    assert all("gathered across machines" in each[0] for each in said) and max(read) < 0.7


def test_gathering_stops_for_a_model_that_keeps_what_it_is_given(tmp_path, dense):
    def prepare(rank):
        as_if_on_its_own_machine(rank)
        loader = weightlift._patch.clients.vllm.WeightliftLoader
        lazily = loader.get_all_weights
        if rank == 1:
            loader.get_all_weights = lambda *arguments: list(lazily(*arguments))

    said, _, _ = load_on_ranks(tmp_path, copies_of(dense, tmp_path), prepare, tensor_parallel_size=2)
    assert [any("keeps the tensors" in message for message in each) for each in said] == [False, True]


def test_a_pipeline_stage_reads_only_its_layers(tmp_path, dense):
    _, _, cached = load_on_ranks(tmp_path, copies_of(dense, tmp_path), pipeline_parallel_size=2)
    assert all(0.4 < each < 0.7 for each in cached), cached


def test_other_ranks_experts_arent_read(tmp_path):
    config = transformers.MixtralConfig(num_hidden_layers=1, intermediate_size=4096, **SHAPE)
    folders = copies_of(saved(config, tmp_path / "experts"), tmp_path)
    options = {"tensor_parallel_size": 2, "enable_expert_parallel": True, "enable_ep_weight_filter": True}

    def prepare(rank):
        as_if_on_its_own_machine(rank)
        # Repacking the experts needs a kernel that this wheel has only for GPUs.
        vllm.model_executor.model_loader.base_loader.process_weights_after_loading = lambda *_: None

    _, _, cached = load_on_ranks(tmp_path, folders, prepare, **options)
    assert all(0.4 < each < 0.7 for each in cached), cached


def test_weights_that_the_model_calls_unused_arent_read(tmp_path, dense):
    folder = shutil.copytree(dense, tmp_path / "model")
    last = files_in(folder)[-1]
    extra = {"model.rotary_emb.inv_freq": torch.ones(80 << 20)}  # vLLM passes this name over.
    safetensors.torch.save_file(safetensors.torch.load_file(files_in(dense)[-1]) | extra, last)

    def prepare(_):
        torch.nn.Module.is_unused_checkpoint_weight = staticmethod(extra.__contains__)

    _, _, [cached] = load_on_ranks(tmp_path, [folder], prepare)
    assert 0.4 < cached < 0.6


def test_with_little_memory_it_stays_just_ahead_of_the_model(tmp_path, dense):
    def prepare(_):
        weightlift._patch.plan.room = weightlift._patch.head_start.room = lambda: 80 << 20
        loader = weightlift._patch.clients.vllm.WeightliftLoader
        all_weights = loader.get_all_weights

        def watched(*arguments):
            weights = all_weights(*arguments)
            yield next(weights)
            assert cached_share(*files_in(dense)) < 0.2
            yield from weights

        loader.get_all_weights = watched

    _, _, [cached] = load_on_ranks(tmp_path, [dense], prepare)
    assert cached > 0.95


@pytest.mark.parametrize("cause", ["isn't safetensors", "strategy 'eager'", "major version"])
def test_it_steps_aside(tmp_path, dense, cause):
    folder = dense
    if cause == "isn't safetensors":
        folder = shutil.copytree(dense, tmp_path / "model", ignore=shutil.ignore_patterns("model*"))
        torch.save(weightlift.torch.load_file(dense), folder / "pytorch_model.bin")

    def prepare(_):
        if cause == "major version":
            vllm.__version__ = "1.0.0"

    options = {"safetensors_load_strategy": "eager"} if "eager" in cause else {}
    [said], _, _ = load_on_ranks(tmp_path, [folder], prepare, **options)
    assert [cause in message for message in said] == [True]
