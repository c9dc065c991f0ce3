import asyncio

import numpy as np
import pytest
import torch

from elision.rollout.generators.engine import EngineSettings, Sampling
from elision.rollout.generators.generator import Generator
from elision.rollout.generators.torch_engine import TorchEngine
from elision.rollout.generators.weights import WeightPushError
from elision.trainer.advantages import Advantages
from elision.trainer.grpo import Grpo
from elision.trainer.learner import Learner, LearnerSettings
from elision.trainer.lora import LoraSettings
from tests.episodes import episode_of
from tests.models import save_random_model
from tests.rollout.generators.contract import PROMPT, EngineContract, Versions, exporter, fetch
from tests.rollout.generators.test_push import StaleHeadEngine


class TestTorchEngine(EngineContract):
    @pytest.fixture(scope="class")
    def versions(self, tmp_path_factory):
        return Versions(tmp_path_factory.mktemp("versions"))

    @pytest.fixture
    def generator(self, versions, tmp_path):
        return Generator(TorchEngine(EngineSettings(versions.paths[0], gpu=True)), tmp_path)


async def test_in_bfloat16_the_probe_tells_a_sound_engine_from_a_stale_one(tmp_path):
    path = save_random_model(tmp_path, initializer_range=0.5)
    settings = EngineSettings(path, "bfloat16", gpu=True)
    learner = Learner(path, LearnerSettings("bfloat16", gpu=True))
    perturbed = exporter(learner).export_perturbed()
    await Generator(TorchEngine(settings), tmp_path).push(perturbed, fetch)
    with pytest.raises(WeightPushError):
        await Generator(StaleHeadEngine(settings), tmp_path).push(perturbed, fetch)


async def test_in_bfloat16_the_learner_scores_what_the_engine_sampled(model_path, tmp_path):
    generator = Generator(TorchEngine(EngineSettings(model_path, "bfloat16", gpu=True)), tmp_path)

    async def episode(seed):
        first = await generator.generate(PROMPT, Sampling(40, 0.6, (), seed))
        edited = np.concatenate([PROMPT[:100], first.ids])
        second = await generator.generate(edited, Sampling(40, 0.6, (), seed))
        made = episode_of([(PROMPT, first.ids), (edited, second.ids)], reward=seed % 2)
        made.turns[0].logprobs[:], made.turns[1].logprobs[:] = first.logprobs, second.logprobs
        return made

    group = await asyncio.gather(*map(episode, range(8)))
    learner = Learner(model_path, LearnerSettings("bfloat16", gpu=True))
    assert learner.reinforce([group], Advantages(), Grpo(temperature=0.6))["logprob_gap"] < 0.03


@pytest.mark.parametrize("lora", [None, LoraSettings(rank=8)], ids=["full", "lora"])
async def test_deltas_from_the_device_give_the_engine_the_learners_weights(model_path, tmp_path, lora):
    learner = Learner(model_path, LearnerSettings("bfloat16", gpu=True, lora=lora))
    generator = Generator(TorchEngine(EngineSettings(model_path, "bfloat16", gpu=True)), tmp_path)
    source = exporter(learner)
    for version in range(3):
        learner.imitate([episode_of([([1, 2, 3], [4, 5])])])
        learner.update(5e-6)
        await generator.push(manifest := source.export(version), fetch)
    assert 0 < manifest.buckets[0].changes.size < manifest.buckets[0].whole.size
    for name, (_, gather_weight) in learner.policy.list_exported_weights(torch.bfloat16).items():
        assert generator.engine._model.get_parameter(name).equal(gather_weight()), name
