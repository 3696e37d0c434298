"""Has vLLM load a model on the CPU, with no engine. Its makers' wheel can do that without a GPU.

Use it through tests/clients/vllm/run.sh, which sets the environment that this needs.
"""

import tempfile
from typing import Any

import vllm.v1.worker.cpu.shm  # noqa: F401  Replaces the calls of CUDA that loading makes.
from vllm.config import set_current_vllm_config
from vllm.distributed import ensure_model_parallel_initialized, init_distributed_environment
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.model_loader import get_model


def config_for(folder: str, load_format: str, **options: Any) -> Any:
    arguments = EngineArgs(
        model=folder,
        load_format=load_format,
        enforce_eager=True,
        skip_tokenizer_init=True,
        max_model_len=64,
        use_tqdm_on_load=False,
        **options,
    )
    return arguments.create_engine_config()


def join_ranks(config: Any, rank: int = 0) -> None:
    """For more than one rank, `torch.distributed` must have been set up."""
    parallel = config.parallel_config
    with set_current_vllm_config(config), tempfile.TemporaryDirectory() as folder:
        init_distributed_environment(parallel.world_size, rank, f"file://{folder}/store", rank, "gloo")
        ensure_model_parallel_initialized(parallel.tensor_parallel_size, parallel.pipeline_parallel_size)


def load(config: Any) -> Any:
    with set_current_vllm_config(config):
        return get_model(vllm_config=config)
