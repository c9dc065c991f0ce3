import numpy as np
import pytest

from elision.rollout.episode import Episode, Turn, tokens
from elision.rollout.errors import UsageError
from elision.rollout.generators.cached_attention import Decode, Prefill
from elision.rollout.generators.engine import EngineSettings, Sampling
from elision.rollout.generators.generator import Generator
from elision.rollout.generators.torch_engine import TorchEngine
from elision.rollout.tree import Tree
from elision.trainer.learner import Learner
from elision.trainer.sampling_check import check_sampled_logprobs
from elision.trainer.settings import LearnerSettings

pytestmark = pytest.mark.usefixtures("one_rank")
TEMPERATURE = 0.7


async def sample_episode(model_path, staging_directory):
    generator = Generator(TorchEngine(EngineSettings(model_path)), staging_directory)
    tree, context, turns = Tree(), tokens(range(10, 40)), []
    for seed in range(2):
        sample = await generator.generate(context, Sampling(8, TEMPERATURE, frozenset(), seed))
        turns.append(Turn(*tree.add(context, sample.ids), *sample))
        context = np.concatenate([context, sample.ids, tokens(range(40, 50))])
    return Episode("check", 0, "", "", turns)


async def test_a_correct_engine_passes_only_at_its_own_temperature(model_path, tmp_path):
    learner, episodes = Learner(model_path, LearnerSettings()), [await sample_episode(model_path, tmp_path)]
    assert check_sampled_logprobs(learner, episodes, TEMPERATURE) < 1e-4
    with pytest.raises(UsageError, match="that a generator sampled"):
        check_sampled_logprobs(learner, episodes, 1.0)


@pytest.mark.parametrize("part_class", [Decode, Prefill])
async def test_a_fault_in_attention_to_cached_keys_is_rejected(model_path, tmp_path, monkeypatch, part_class):
    attend = part_class.attend

    def attend_with_wrong_scale(part, layer, queries, fresh, scale):
        return attend(part, layer, queries, fresh, -scale if part.positions[0] else scale)

    monkeypatch.setattr(part_class, "attend", attend_with_wrong_scale)
    episodes = [await sample_episode(model_path, tmp_path)]
    with pytest.raises(UsageError, match="that a generator sampled"):
        check_sampled_logprobs(Learner(model_path, LearnerSettings()), episodes, TEMPERATURE)
