"""Estimates a generator's memory on each of its GPUs, and limits vLLM to it. vLLM is not imported."""

from collections.abc import Callable
from typing import Any

import torch
from transformers import AutoConfig

from elision.rollout.errors import UsageError
from elision.rollout.generators.engine import EngineSettings
from elision.rollout.generators.torch_engine import CACHE_COPIES, CPU_CACHE_BYTES, get_gpu_cache_bytes
from elision.rollout.generators.vllm_arguments import GPU_MEMORY_UTILIZATION, MAX_BATCHED_TOKENS
from elision.rollout.gpu_memory import CUDA_OVERHEAD_BYTES, GIB, Parts
from elision.rollout.model_shape import Shape


def estimate_generator(
    shape: Shape, settings: EngineSettings, uses_vllm: bool, gpu_bytes: float
) -> tuple[Parts, int]:
    """Return the memory with a KV cache for one context, and the tokens that the cache will really hold.

    `gpu_bytes` is the generator's share of a GPU. An engine gives its cache all of it that is left.
    """
    size, (_, key_heads, head_width) = getattr(torch, settings.dtype).itemsize, shape.attention
    token_bytes = 2 * size * shape.layers * max(key_heads // settings.shards, 1) * head_width
    if uses_vllm:
        utilization, step_tokens = _get_vllm_limits(settings)
        parts = _estimate_without_cache(shape, settings, step_tokens)
        parts["runtime"] += (1 - utilization) * gpu_bytes
        cache_bytes = settings.engine_args.get("kv_cache_memory_bytes") or gpu_bytes - sum(parts.values())
    else:
        parts = _estimate_without_cache(shape, settings, settings.max_context)
        parts["activations"] += size * settings.max_context**2 / 2  # a mask, after a cached prefix
        cache_bytes = get_gpu_cache_bytes(gpu_bytes, parts["weights"])
        token_bytes *= CACHE_COPIES
    return parts | {"kv_cache": token_bytes * settings.max_context}, max(int(cache_bytes // token_bytes), 0)


def _estimate_without_cache(shape: Shape, settings: EngineSettings, step_tokens: int) -> Parts:
    """Estimate the weights, and the peak of a step with `step_tokens` tokens and a full batch."""
    size, (heads, _, head_width) = getattr(torch, settings.dtype).itemsize, shape.attention
    token_elements = 3 * shape.width + (3 * shape.mlp_width + heads * head_width) / settings.shards
    return {
        "weights": size * shape.parameters / settings.shards,
        "activations": size * step_tokens * token_elements,
        "logits": 20 * settings.max_batch * shape.vocabulary,  # the sampler holds five float32 copies
        "runtime": CUDA_OVERHEAD_BYTES,
    }


def _get_vllm_limits(settings: EngineSettings) -> tuple[float, int]:
    """Return the fraction of the generator's share that vLLM uses, and the most tokens of one step."""
    step_tokens = min(max(MAX_BATCHED_TOKENS, settings.max_batch), settings.max_batch * settings.max_context)
    return (
        settings.engine_args.get("gpu_memory_utilization", GPU_MEMORY_UTILIZATION),
        settings.engine_args.get("max_num_batched_tokens", step_tokens),
    )


def build_memory_arguments(settings: EngineSettings, get_device_bytes: Callable[[], int]) -> dict[str, Any]:
    """Return the engine arguments that determine vLLM's memory, with `settings.engine_args` applied.

    vLLM sizes its KV cache from the change in the whole GPU's free memory while it starts. Memory that a
    learner on that GPU allocates meanwhile is subtracted from the cache. Memory that the learner frees is
    added to it, or fails an assertion. With a `gpu_fraction` below 1 the cache therefore gets an explicit
    size, which disables that measurement.
    """
    utilization, step_tokens = _get_vllm_limits(settings)
    utilization *= settings.gpu_fraction
    cache_bytes = settings.engine_args.get("kv_cache_memory_bytes")
    if not settings.gpu:
        cache_bytes = cache_bytes or CPU_CACHE_BYTES
    elif settings.gpu_fraction < 1:
        limit_bytes = utilization * get_device_bytes()
        config = AutoConfig.from_pretrained(settings.model, trust_remote_code=False)
        shape = Shape.of(config.to_dict(), str(settings.model))
        available_bytes = int(
            limit_bytes - sum(_estimate_without_cache(shape, settings, step_tokens).values())
        )
        cache_bytes = cache_bytes or available_bytes
        if not 0 < cache_bytes <= available_bytes:
            raise UsageError(
                f"vLLM may use {limit_bytes / GIB:.1f} GiB of the GPU, which does not hold the model and "
                "a KV cache: raise generator.gpus, or lower generator.max_batch or the sizes in "
                "generator.engine_args"
            )
    return {
        "gpu_memory_utilization": utilization,
        "max_num_batched_tokens": step_tokens,
        "kv_cache_memory_bytes": cache_bytes,
    }
