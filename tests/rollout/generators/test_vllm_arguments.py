import pytest

from elision.rollout.errors import UsageError
from elision.rollout.generators.vllm_arguments import check_engine_args


@pytest.mark.parametrize(
    ("name", "value", "expected_reason"),
    [
        ("max_model_len", 4096, "set rollout.max_context instead"),
        ("tensor_parallel_size", 2, "set generator.gpus instead"),
        ("dtype", "float16", "set model.dtype instead"),
        ("enable_lora", True, "set model.lora instead"),
        ("logprobs_mode", "raw_logprobs", "sampled distribution"),
        ("override_generation_config", {"top_p": 0.9}, "sampled distribution"),
        ("quantization", "fp8", "same model"),
        ("kv_cache_dtype", "fp8", "same model"),
        ("kv_transfer_config", {"kv_connector": "LMCacheConnectorV1"}, "cached prefixes"),
        ("skip_tokenizer_init", False, "tokenizes"),
        ("worker_extension_cls", "my.Extension", "weight updates"),
        ("gpu_memory_utilization", 90, "at most 1"),
        ("gpu_memory_utilization", "high", "a number"),
        ("max_num_batched_tokens", 0, "positive integer"),
    ],
)
def test_only_the_invalid_argument_is_rejected_with_its_reason(name, value, expected_reason):
    valid_arguments = {"enforce_eager": True, "kv_cache_dtype": "auto", "gpu_memory_utilization": 0.8}
    check_engine_args(valid_arguments)
    with pytest.raises(UsageError, match=f"generator.engine_args.{name} cannot be .*{expected_reason}"):
        check_engine_args(valid_arguments | {name: value})
