import asyncio
from importlib.util import find_spec

import numpy as np
import pytest
import pytest_asyncio

from elision.rollout.episode import tokens
from elision.rollout.errors import UsageError
from elision.rollout.generators.engine import EngineSettings, Sampling
from elision.rollout.generators.generator import Generator
from tests.rollout.generators.contract import EngineContract

pytestmark = [
    pytest.mark.skipif(not find_spec("vllm"), reason="vLLM is not installed"),
    pytest.mark.asyncio(loop_scope="module"),
]

MAX_BATCH = 6
# A step is shorter than any long prompt, and the KV cache holds 1,536 tokens.
ENGINE_ARGS = {"max_num_batched_tokens": 128, "block_size": 32, "num_gpu_blocks_override": 48}


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=[1, 2], ids=["whole", "tensor parallel"])
async def generator(versions, tmp_path_factory, request):
    from vllm.v1.engine.async_llm import AsyncLLM

    from elision.rollout.generators.vllm_engine import VllmEngine

    create_engine = AsyncLLM.from_vllm_config
    settings = EngineSettings(
        versions.paths[0],
        max_context=1024,
        max_batch=MAX_BATCH,
        shards=request.param,
        engine_args=ENGINE_ARGS,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "spawn")  # this process already has threads
        # With vLLM's metrics, so that a test can count preemptions.
        patch.setattr(AsyncLLM, "from_vllm_config", lambda config, **_: create_engine(config))
        engine = VllmEngine(settings)
    yield Generator(engine, tmp_path_factory.mktemp("staged"))
    engine.close()


def get_preemption_count():
    from vllm.v1.metrics.reader import get_metrics_snapshot

    return sum(metric.value for metric in get_metrics_snapshot() if metric.name == "vllm:num_preemptions")


class TestVllmEngine(EngineContract):
    async def test_logprobs_are_exact_with_chunked_prefill_a_full_batch_and_preemption(
        self, generator, versions
    ):
        random = np.random.default_rng(0)
        prompts = [tokens(random.integers(20, 190, length)) for length in [200] * 2 * MAX_BATCH + [900]]
        samplings = [Sampling(100, 0.6, (), seed) for seed in range(len(prompts))]
        initial_preemption_count = get_preemption_count()
        samples = await asyncio.gather(*map(generator.generate, prompts, samplings))
        assert get_preemption_count() > initial_preemption_count
        assert {len(sample.ids) for sample in samples} == {100}
        assert max(versions.gap(*pair, 0.6) for pair in zip(prompts, samples, strict=True)) < 1e-3


@pytest.mark.parametrize(
    ("engine_args", "expected_message"),
    [
        ({"enforce_eagre": True}, "did you mean 'enforce_eager'"),
        ({"scheduling_policy": "random"}, "vLLM rejects .*engine_args"),
        ({"logprobs_mode": "raw_logprobs"}, "sampled distribution"),
    ],
)
async def test_an_invalid_argument_is_a_usage_error(versions, engine_args, expected_message):
    from elision.rollout.generators.vllm_engine import VllmEngine

    with pytest.raises(UsageError, match=expected_message):
        VllmEngine(EngineSettings(versions.paths[0], max_context=1024, engine_args=engine_args))
