"""What every engine must do under a generator. Each engine's test file supplies `generator`."""

import asyncio

import numpy as np
import pytest

from elision.rollout.episode import tokens
from elision.rollout.generators.engine import Sampling
from elision.trainer import weights
from elision.trainer.learner import Learner, LearnerSettings
from tests.models import largest_gap, save_random_model

PROMPT = tokens(range(20, 190))


async def fetch(handle):
    return handle


def exporter(learner):
    """A bucket's handle is its bytes."""
    return weights.Exporter(learner, np.copy, lambda handle: handle)


class Versions:
    """Three unrelated sets of weights with tied embeddings, as the learner exports them."""

    def __init__(self, folder):
        self.paths = [save_random_model(folder / str(seed), seed=seed) for seed in range(3)]

    def learner(self, version):
        return Learner(self.paths[version], LearnerSettings())

    def exported(self, version):
        return exporter(self.learner(version)).export(version), fetch

    def gap(self, context, sample, temperature=1.0):
        return largest_gap(
            self.paths.__getitem__, context, sample.ids, sample.logprobs, sample.versions, temperature
        )


class EngineContract:
    @pytest.mark.parametrize("temperature", [0.6, 1.0])
    async def test_logprobs_are_those_of_the_sampled_distribution(self, generator, versions, temperature):
        prompts = [PROMPT, PROMPT, PROMPT[:70], PROMPT[:1], PROMPT[::-1].copy()]
        samplings = [Sampling(5 + 6 * index, temperature, (), index) for index in range(len(prompts))]
        samples = await asyncio.gather(*map(generator.generate, prompts, samplings))
        assert [len(sample.ids) for sample in samples] == [5, 11, 17, 23, 29]
        assert max(versions.gap(*pair, temperature) for pair in zip(prompts, samples, strict=True)) < 1e-3

    async def test_a_turn_ends_with_its_stop_token(self, generator):
        sampling = Sampling(30, 1.0, (), 7)
        free = (await generator.generate(PROMPT, sampling)).ids.tolist()
        stopped = await generator.generate(PROMPT, sampling._replace(stop_ids=(free[9],)))
        assert stopped.ids.tolist() == free[: free.index(free[9]) + 1]

    async def test_a_cached_prefix_and_a_tied_head_both_follow_a_push(self, generator, versions):
        await generator.generate(PROMPT, Sampling(4, 1.0, (), 0))
        await generator.push(*versions.exported(1))
        sample = await generator.generate(PROMPT, Sampling(8, 1.0, (), 0))
        assert sample.versions.tolist() == [1] * 8
        assert versions.gap(PROMPT, sample) < 1e-3

    async def test_a_turn_goes_on_across_a_push_with_what_is_left_of_its_budget(self, generator, versions):
        before, exported = generator.version, versions.exported(2)
        turns = [asyncio.create_task(generator.generate(PROMPT, Sampling(300, 0.6, (), s))) for s in range(3)]
        await generator.generate(PROMPT, Sampling(10, 1.0, (), 9))  # by its end, the others are under way
        await generator.push(*exported)
        for sample in await asyncio.gather(*turns):
            assert len(sample.ids) == 300
            assert (sample.versions[0], sample.versions[-1]) == (before, 2)
            assert versions.gap(PROMPT, sample, 0.6) < 1e-3
