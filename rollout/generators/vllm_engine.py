"""vLLM's async engine, driven by token ids."""

from __future__ import annotations

import dataclasses
import os
import uuid
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from vllm import AsyncEngineArgs, SamplingParams
from vllm.config import VllmConfig
from vllm.platforms import current_platform
from vllm.sampling_params import RequestOutputKind
from vllm.v1.engine.async_llm import AsyncLLM

from elision.rollout.episode import Tokens
from elision.rollout.errors import UsageError, unknown
from elision.rollout.generators.engine import Draft, EngineSettings, Sampling
from elision.rollout.generators.memory import build_memory_arguments
from elision.rollout.generators.vllm_arguments import check_engine_args
from elision.rollout.generators.weights import Bytes


class WeightLoader:
    """Mixed into vLLM's worker, which lives in another process."""

    reload_weights: Callable[..., None]

    def load_buckets(self, files: list[str]) -> None:
        # The worker's method, unlike the model runner's, first frees GPU memory for the update.
        self.reload_weights(weights_iterator=(item for file in files for item in load_file(file).items()))


def build_vllm_config(settings: EngineSettings) -> VllmConfig:
    """Combine Elision's arguments with `settings.engine_args`. Raise `UsageError` if vLLM rejects them."""
    check_engine_args(settings.engine_args)
    known_names = [field.name for field in dataclasses.fields(AsyncEngineArgs)]
    for name in settings.engine_args:
        if name not in known_names:
            raise unknown("vLLM argument in generator.engine_args", name, known_names)
    arguments = {
        "model": str(settings.model),
        "dtype": settings.dtype,
        "max_model_len": settings.max_context,
        "max_num_seqs": settings.max_batch,
        "tensor_parallel_size": settings.shards,
        "distributed_executor_backend": "mp" if settings.shards > 1 else None,  # or it would ask Ray
        "skip_tokenizer_init": True,
        "logprobs_mode": "processed_logprobs",  # with the temperature applied
        "generation_config": "vllm",  # not the model's own top-p and top-k
        "enable_prefix_caching": True,
        "enforce_eager": not settings.gpu,
        "worker_cls": f"{__package__}.vllm_cpu_worker.CpuWorker" if current_platform.is_cpu() else "auto",
        "worker_extension_cls": f"{__name__}.{WeightLoader.__name__}",
        **settings.engine_args,
        **build_memory_arguments(settings, current_platform.get_device_total_memory),
    }
    try:
        return AsyncEngineArgs(**arguments).create_engine_config()
    except (TypeError, ValueError) as error:
        raise UsageError(f"vLLM rejects the model or generator.engine_args: {error}") from error


class VllmEngine:
    def __init__(self, settings: EngineSettings) -> None:
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")
        os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
        os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")  # the learner shares these cores
        self._llm = AsyncLLM.from_vllm_config(build_vllm_config(settings), disable_log_stats=True)

    async def sample(self, prompt: Tokens, sampling: Sampling, draft: Draft) -> None:
        async with self._request(
            prompt,
            max_tokens=sampling.max_tokens,
            temperature=sampling.temperature,
            stop_token_ids=list(sampling.stop_ids),
            seed=sampling.seed,
            logprobs=0,
            output_kind=RequestOutputKind.DELTA,
        ) as outputs:
            async for output in outputs:
                new = output.outputs[0]
                draft.ids += new.token_ids
                draft.logprobs += _chosen(new.token_ids, new.logprobs or [])

    async def score(self, ids: Tokens) -> list[float]:
        async with self._request(ids, max_tokens=1, prompt_logprobs=0) as outputs:
            final = [output async for output in outputs][-1]
        return _chosen(ids[1:].tolist(), final.prompt_logprobs[1:])

    async def load(self, files: Sequence[Path], changes: Sequence[Bytes | None] | None = None) -> None:
        """Load `files` whole. `changes` is unused, because vLLM fuses and shards the weights."""
        await self._llm.pause_generation(mode="abort", clear_cache=True)
        await self._llm.collective_rpc(WeightLoader.load_buckets.__name__, args=([str(f) for f in files],))
        await self._llm.resume_generation()

    def check(self) -> None:
        if self._llm.errored:
            raise self._llm.dead_error

    def close(self) -> None:
        self._llm.shutdown()

    def _request(self, prompt: Tokens, **options: Any) -> aclosing[AsyncGenerator[Any]]:
        parameters = SamplingParams(detokenize=False, ignore_eos=True, **options)
        return aclosing(
            self._llm.generate({"prompt_token_ids": prompt.tolist()}, parameters, uuid.uuid4().hex)
        )


def _chosen(ids: Sequence[int], logprobs: Sequence[Any]) -> list[float]:
    return [candidates[token].logprob for token, candidates in zip(ids, logprobs, strict=True)]
