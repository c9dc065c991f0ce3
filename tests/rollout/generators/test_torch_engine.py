import asyncio

import numpy as np
import pytest
import torch

from elision.rollout.episode import tokens
from elision.rollout.errors import UsageError
from elision.rollout.generators import torch_engine
from elision.rollout.generators.engine import EngineSettings, Sampling
from elision.rollout.generators.generator import Generator
from elision.rollout.generators.torch_engine import TorchEngine
from tests.models import largest_gap, save_random_model, stock_model
from tests.rollout.generators.contract import PROMPT, EngineContract


@pytest.fixture
def generator(versions, tmp_path):
    return Generator(TorchEngine(EngineSettings(versions.paths[0])), tmp_path)


class TestTorchEngine(EngineContract):
    pass


async def test_a_group_reads_its_prompt_once_and_a_later_turn_only_what_is_new(generator, versions):
    samples = await asyncio.gather(*(generator.generate(PROMPT, Sampling(6, 1.0, (), s)) for s in range(8)))
    assert generator.engine.prefilled_tokens == len(PROMPT) + 7
    context = np.concatenate([PROMPT, samples[3].ids, PROMPT[:10]])
    sample = await generator.generate(context, Sampling(6, 1.0, (), 0))
    assert generator.engine.prefilled_tokens == len(PROMPT) + 7 + 11
    assert versions.gap(context, sample) < 1e-3


async def test_a_short_turn_does_not_wait_for_a_long_one(generator):
    long = asyncio.create_task(generator.generate(PROMPT, Sampling(200, 1.0, (), 0)))
    for seed in range(3):
        await generator.generate(PROMPT[:30], Sampling(5, 1.0, (), seed))
    assert not long.done()
    assert len((await long).ids) == 200


async def test_episodes_stay_exact_when_memory_and_rows_run_short(versions, monkeypatch, tmp_path):
    monkeypatch.setattr(torch_engine, "CPU_CACHE_BYTES", 3 * 1024 * 1100)  # 1,100 tokens
    generator = Generator(TorchEngine(EngineSettings(versions.paths[0], max_batch=3)), tmp_path)

    async def episode(seed):
        rng, context, gaps = np.random.default_rng(seed), PROMPT[:40], []
        for _ in range(5):
            sample = await generator.generate(context, Sampling(int(rng.integers(1, 20)), 1.0, (), seed))
            gaps.append(versions.gap(context, sample))
            kept = rng.integers(30, len(context)) if rng.random() < 0.3 else None
            observation = tokens(rng.integers(250, size=rng.integers(1, 200)))
            context = np.concatenate([context[:kept], sample.ids, observation])
        return max(gaps)

    assert max(await asyncio.gather(*map(episode, range(8)))) < 1e-3


async def test_tokens_are_drawn_as_often_as_the_model_says(generator, versions):
    samples = await asyncio.gather(
        *(generator.generate(PROMPT[:5], Sampling(1, 0.3, (), s)) for s in range(2000))
    )
    with torch.no_grad():
        logits = stock_model(versions.paths[0])(torch.tensor(PROMPT[None, :5]).long()).logits[0, -1]
    shares = np.bincount([sample.ids[0] for sample in samples], minlength=len(logits)) / len(samples)
    assert np.abs(shares - (logits / 0.3).softmax(-1).numpy()).max() < 0.03
    assert (await generator.generate(PROMPT[:5], Sampling(1, 0.0, (), 0))).ids[0] == logits.argmax()


@pytest.mark.parametrize("kind", ["llama", "qwen2"])
async def test_other_decoders(tmp_path, kind):
    path = save_random_model(tmp_path, kind, tie_word_embeddings=False)
    sample = await Generator(TorchEngine(EngineSettings(path)), tmp_path).generate(
        PROMPT, Sampling(9, 1.0, (), 0)
    )
    assert largest_gap(lambda _: path, PROMPT, sample.ids, sample.logprobs, sample.versions, 1.0) < 1e-3


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [("mistral", {"sliding_window": 64}, "sliding window"), ("gemma2", {}, "softcapping")],
)
def test_a_model_that_would_be_scored_wrongly_is_refused(tmp_path, kind, options, cause):
    with pytest.raises(UsageError, match=cause):
        TorchEngine(EngineSettings(save_random_model(tmp_path, kind, **options)))
