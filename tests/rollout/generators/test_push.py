import asyncio
import itertools
import tracemalloc
from functools import partial

import numpy as np
import pytest
import torch

from elision.rollout.errors import UsageError
from elision.rollout.generators.engine import EngineSettings, Sampling
from elision.rollout.generators.generator import Generator
from elision.rollout.generators.staging import Staging
from elision.rollout.generators.torch_engine import TorchEngine
from elision.rollout.generators.weights import WeightPushError, WeightsGone
from elision.trainer import weights
from elision.trainer.learner import Learner, LearnerSettings
from elision.trainer.lora import LoraSettings
from tests.episodes import episode_of
from tests.models import save_random_model
from tests.rollout.generators.contract import PROMPT, exporter, fetch


class DeafEngine(TorchEngine):
    async def load(self, files, changes):
        pass


class StaleHeadEngine(TorchEngine):
    """Loads everything, but computes logits with a copy of the tied head that it made at the start."""

    def __init__(self, settings):
        super().__init__(settings)
        head = self._model.lm_head
        head.weight = torch.nn.Parameter(head.weight.clone(), requires_grad=False)


@pytest.fixture
def generator_on(tmp_path_factory):
    return lambda engine: Generator(engine, tmp_path_factory.mktemp("staged"))


async def test_a_push_that_changes_nothing_fails_and_the_generator_stops_serving(versions, generator_on):
    generator = generator_on(DeafEngine(EngineSettings(versions.paths[0])))
    with pytest.raises(WeightPushError, match="from the learner's"):
        await generator.push(*versions.exported(1))
    with pytest.raises(WeightPushError):
        await generator.generate(PROMPT, Sampling(1, 1.0, (), 0))
    assert generator.version == 0


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
async def test_perturbed_weights_expose_a_stale_copy_that_a_small_update_hides(
    tmp_path, one_rank, generator_on, dtype
):
    path = save_random_model(tmp_path, initializer_range=0.5)  # logits as wide as a trained model's
    settings = EngineSettings(path, dtype)
    sound, stale = generator_on(TorchEngine(settings)), generator_on(StaleHeadEngine(settings))
    learner = Learner(path, LearnerSettings(dtype))
    source, before = exporter(learner), [p.full_tensor().clone() for p in learner.policy.parameters()]
    await stale.push(source.export(1), fetch)
    await sound.push(perturbed := source.export_perturbed(), fetch)
    with pytest.raises(WeightPushError):
        await stale.push(perturbed, fetch)
    assert all(p.full_tensor().equal(old) for p, old in zip(learner.policy.parameters(), before, strict=True))


@pytest.fixture
def steps(versions, monkeypatch):
    """Three versions in 16 bits and in many buckets, a step at the paper's learning rate apart."""
    monkeypatch.setattr(weights, "BUCKET_BYTES", 30_000)
    learner = Learner(versions.paths[1], LearnerSettings("bfloat16"))
    source, manifests = exporter(learner), []
    for version in range(3):
        manifests.append(source.export(version))
        learner.imitate([episode_of([([1, 2, 3], [4, 5])])])
        learner.update(5e-7)
    assert len(manifests[0].buckets) > 4
    return manifests


@pytest.fixture
def follower(versions, generator_on):
    return lambda: generator_on(TorchEngine(EngineSettings(versions.paths[0], "bfloat16")))


def assert_same_weights(first, second):
    weights_of_both = (generator.engine._model.state_dict() for generator in (first, second))
    torch.testing.assert_close(*weights_of_both, rtol=0, atol=0)


async def bytes_moved(generator, manifest):
    sizes = []

    async def count(handle):
        sizes.append(handle.nbytes)
        return handle

    await generator.push(manifest, count)
    return sum(sizes)


async def test_only_changed_elements_travel_and_a_newcomer_gets_the_same_weights_whole(steps, follower):
    old, new, late = follower(), follower(), follower()
    whole, *changes = [await bytes_moved(old, manifest) for manifest in steps]
    assert all(0 < moved < whole / 10 for moved in changes)
    assert await bytes_moved(new, steps[2]) == whole
    await late.push(steps[0], fetch)
    assert await bytes_moved(late, steps[2]) > whole / 2  # it has missed a version
    for generator in (old, late):
        assert_same_weights(generator, new)


@pytest.mark.parametrize("version", [0, 1], ids=["whole", "changes"])
async def test_a_damaged_push_is_refused(steps, follower, version):
    async def damage(handle):
        (damaged := handle.copy())[-1] ^= 1
        return damaged

    generator = follower()
    for manifest in steps[:version]:
        await generator.push(manifest, fetch)
    with pytest.raises(WeightPushError, match="checksums"):
        await generator.push(steps[version], damage)


async def test_a_generator_serves_on_when_the_learner_is_lost_in_mid_push(steps, follower):
    arrived = iter(range(2))

    async def until_lost(handle):
        if next(arrived, None) is None:
            raise WeightsGone
        return handle

    await (generator := follower()).push(steps[0], fetch)
    with pytest.raises(WeightsGone):
        await generator.push(steps[1], until_lost)
    assert (await generator.generate(PROMPT, Sampling(1, 1.0, (), 0))).versions.tolist() == [0]
    await generator.push(steps[2], fetch)
    assert generator.version == 2
    await (newcomer := follower()).push(steps[2], fetch)
    assert_same_weights(generator, newcomer)  # its files were a version ahead of its engine


async def test_a_generator_holds_only_a_few_buckets_in_memory(tmp_path, one_rank, monkeypatch):
    monkeypatch.setattr(weights, "BUCKET_BYTES", 150_000)
    learner = Learner(
        save_random_model(tmp_path / "model", num_hidden_layers=60), LearnerSettings("bfloat16")
    )
    files = (tmp_path / f"stored-{number}" for number in itertools.count())

    def store(data):
        data.tofile(file := next(files))
        return file

    async def read(file):
        return np.fromfile(file, np.uint8)

    source, staging = (
        weights.Exporter(learner, store, partial(np.fromfile, dtype=np.uint8)),
        Staging(tmp_path),
    )
    buckets = source.export(0).buckets
    tracemalloc.start()
    try:
        await staging.update(buckets, read)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(buckets) > 20
    assert peak < 8 * weights.BUCKET_BYTES


async def test_a_generator_that_samples_nothing_is_seen_to_be_stuck(versions, generator_on):
    class Frozen(TorchEngine):
        async def sample(self, *_):
            await asyncio.Future()

    generators = [generator_on(kind(EngineSettings(versions.paths[0]))) for kind in (TorchEngine, Frozen)]
    turns = [asyncio.create_task(g.generate(PROMPT, Sampling(800, 1.0, (), 0))) for g in generators]
    for _ in range(2):
        await asyncio.sleep(0.1)
        sound, frozen = (generator.stuck_seconds() for generator in generators)
    for turn in turns:
        turn.cancel()
    assert sound < 0.05 < frozen


def test_training_between_a_snapshot_and_its_publication_does_not_change_it(versions):
    learner = Learner(versions.paths[1], LearnerSettings("bfloat16"))
    source = exporter(learner)
    source.export(0)
    for learning_rate in (5e-7, 1e-2):  # a sparse delta, then a dense one
        learner.imitate([episode_of([([1, 2, 3], [4, 5])])])
        learner.update(learning_rate)
        expected = exporter(learner).export(1)
        source.take_snapshot(1)
        learner.imitate([episode_of([([1, 2, 3], [4, 5])])])
        learner.update(5e-7)
        [bucket] = source.publish_snapshot().buckets
        assert (bucket.changes is None) == (learning_rate == 1e-2)
        assert np.array_equal(bucket.whole, expected.buckets[0].whole)


@pytest.mark.parametrize("lora", [None, LoraSettings(rank=2)], ids=["full", "lora"])
async def test_the_start_up_check_sends_a_delta_and_rejects_a_wrong_one(
    versions, follower, monkeypatch, lora
):
    source = exporter(Learner(versions.paths[1], LearnerSettings("bfloat16", lora=lora)))
    whole_bytes = await bytes_moved(generator := follower(), source.export_perturbed())
    assert 0 < await bytes_moved(generator, source.export_checked_delta()) < whole_bytes / 2
    source.export_perturbed()
    monkeypatch.setattr(
        "elision.trainer.bucket_mirror.compute_delta", lambda *_: torch.empty(0, dtype=torch.uint8)
    )
    with pytest.raises(UsageError, match="after a delta was applied"):
        source.export_checked_delta()
