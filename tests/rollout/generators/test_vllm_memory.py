from dataclasses import replace

import pytest
from transformers import Qwen3Config

from benchmarks.models import QWEN3_4B
from elision.rollout.errors import UsageError
from elision.rollout.generators.engine import EngineSettings
from elision.rollout.generators.memory import build_memory_arguments, estimate_generator
from elision.rollout.generators.vllm_arguments import GPU_MEMORY_UTILIZATION, MAX_BATCHED_TOKENS
from elision.rollout.model_shape import Shape

GIB = 1 << 30
WEIGHT_BYTES = 2 * 4_022_468_096


@pytest.fixture
def settings(tmp_path):
    Qwen3Config(**QWEN3_4B, tie_word_embeddings=True).save_pretrained(tmp_path)
    return EngineSettings(tmp_path, "bfloat16", gpu=True)


def build_for_80_gib(settings, **changes):
    return build_memory_arguments(replace(settings, **changes), lambda: 80 * GIB)


def test_a_whole_gpu_gets_the_values_that_the_estimate_assumes_and_vllm_sizes_the_cache(settings):
    assert build_for_80_gib(settings) == {
        "gpu_memory_utilization": GPU_MEMORY_UTILIZATION,
        "max_num_batched_tokens": MAX_BATCHED_TOKENS,
        "kv_cache_memory_bytes": None,
    }


@pytest.mark.parametrize(("engine_args", "limit_gib"), [({}, 36), ({"gpu_memory_utilization": 0.5}, 20)])
def test_a_shared_gpu_gets_an_explicit_cache_size_within_its_fraction(settings, engine_args, limit_gib):
    arguments = build_for_80_gib(settings, gpu_fraction=0.5, engine_args=engine_args)
    assert arguments["gpu_memory_utilization"] == pytest.approx(limit_gib / 80)
    headroom_bytes = limit_gib * GIB - WEIGHT_BYTES - arguments["kv_cache_memory_bytes"]
    assert 3 * GIB < headroom_bytes < 4 * GIB


@pytest.mark.parametrize(
    "changes",
    [{"gpu_fraction": 0.1}, {"gpu_fraction": 0.5, "engine_args": {"kv_cache_memory_bytes": 30 * GIB}}],
)
def test_a_fraction_that_cannot_hold_the_weights_and_the_cache_is_rejected(settings, changes):
    with pytest.raises(UsageError, match=r"raise generator\.gpus"):
        build_for_80_gib(settings, **changes)


@pytest.mark.parametrize(
    "engine_args", [{}, {"gpu_memory_utilization": 0.6, "max_num_batched_tokens": 32768}]
)
def test_the_estimate_counts_the_cache_that_vllm_gets(settings, engine_args):
    settings = replace(settings, gpu_fraction=0.5, engine_args=engine_args)
    shape = Shape.of(Qwen3Config.from_pretrained(settings.model).to_dict(), "model")
    _, cache_tokens = estimate_generator(shape, settings, True, 40 * GIB)
    token_bytes = 2 * 2 * 36 * 8 * 128
    assert cache_tokens == build_for_80_gib(settings)["kv_cache_memory_bytes"] // token_bytes
