"""The arguments that Elision gives vLLM's engine, and those that a user may add. vLLM is not imported."""

from collections.abc import Mapping
from typing import Any

from elision.rollout.errors import UsageError

GPU_MEMORY_UTILIZATION = 0.9
"""The default `gpu_memory_utilization`, as a fraction of the generator's share of each GPU."""
MAX_BATCHED_TOKENS = 8192
"""The default `max_num_batched_tokens`: the most tokens that vLLM computes in one step."""

_CONFIG_KEYS = {
    "model.path": ("model", "model_weights", "hf_config_path", "tokenizer"),
    "model.revision": ("revision", "code_revision", "tokenizer_revision"),
    "model.dtype": ("dtype",),
    "model.lora": ("enable_lora",),
    "rollout.max_context": ("max_model_len",),
    "generator.max_batch": ("max_num_seqs",),
    "generator.gpus": ("tensor_parallel_size", "pipeline_parallel_size", "device_ids", "nnodes"),
    "generator.replicas": ("data_parallel_size", "data_parallel_size_local"),
    "run.seed": ("seed",),
}
"""For each config key, the arguments that it replaces."""

_REQUIRED_VALUES: dict[str, dict[str, Any]] = {
    "the recorded log-probs must be those of the sampled distribution, which the learner scores": {
        "logprobs_mode": "processed_logprobs",
        "generation_config": "vllm",
        "override_generation_config": {},
        "logits_processors": None,
        "masked_token_ids": None,
        "watermark_config": None,
        "diffusion_config": None,
        "speculative_config": None,
        "spec_method": None,
        "spec_model": None,
        "spec_tokens": None,
    },
    "the engine must compute the same model as the learner": {
        "quantization": None,
        "quantization_config": None,
        "kv_cache_dtype": "auto",
        "hf_overrides": {},
        "model_class_overrides": {},
        "disable_sliding_window": False,
        "kv_sharing_fast_prefill": False,
        "load_format": "auto",
        "runner": "auto",
        "convert": "auto",
        "trust_remote_code": False,
    },
    "a weight update must replace this engine's weights and invalidate all of its cached prefixes": {
        "kv_transfer_config": None,
        "kv_offloading_size": None,
        "weight_transfer_config": None,
        "model_share_config": None,
    },
    "the generator, not vLLM, limits the requests and tokenizes their text": {
        "max_num_queued_reqs": None,
        "max_num_queued_tokens": None,
        "skip_tokenizer_init": True,
    },
}
"""For each invariant, the arguments that could break it, each with the only value that is accepted."""

_PROCESS_ARGUMENTS = ("distributed_executor_backend", "worker_cls", "worker_extension_cls", "scheduler_cls")


def check_engine_args(engine_args: Mapping[str, Any]) -> None:
    """Raise `UsageError` for an argument that would break an invariant, or that a config key replaces.

    Names that vLLM does not know are rejected when the engine starts.
    """
    for name, value in engine_args.items():
        if reason := _find_rejection_reason(name, value):
            raise UsageError(f"generator.engine_args.{name} cannot be {value!r}: {reason}")


def _find_rejection_reason(name: str, value: Any) -> str | None:
    for config_key, names in _CONFIG_KEYS.items():
        if name in names:
            return f"set {config_key} instead"
    for invariant, required_values in _REQUIRED_VALUES.items():
        if name in required_values and value != required_values[name]:
            return invariant
    if name in _PROCESS_ARGUMENTS:
        return "weight updates and failure detection depend on how Elision runs vLLM's workers"
    if name == "gpu_memory_utilization" and not (type(value) in (int, float) and 0 < value <= 1):
        return "it must be a number above 0 and at most 1"
    if name in ("max_num_batched_tokens", "kv_cache_memory_bytes") and not (type(value) is int and value > 0):
        return "it must be a positive integer"
    return None
