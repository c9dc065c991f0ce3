import pytest
import torch

from elision.rollout import tree
from elision.rollout.models import HeadShape
from elision.trainer import checkpoint
from elision.trainer.activations import ActivationPlan
from elision.trainer.advantages import Advantages
from elision.trainer.attention_check import measure_attention_error
from elision.trainer.divergence import log_ratios
from elision.trainer.grpo import Grpo
from elision.trainer.learner import Learner, LearnerSettings
from elision.trainer.lora import LoraSettings
from elision.trainer.preference import Depo, ToolLight
from elision.trainer.scorer import Scorer
from tests.episodes import random_groups
from tests.models import save_random_model, stock_logprobs, stock_model
from tests.trainer.oracle import (
    assert_same,
    compute_lora_gradient,
    compute_peft_gradient,
    gradient_of,
    plain_gradient,
    plain_preference,
)
from tests.trainer.test_attention import create_branching_pack
from tests.trainer.test_learner import state, step


@torch.no_grad()
def put_on_policy(groups, path, temperature):
    for episode in (episode for group in groups for episode in group):
        for index, turn in enumerate(episode.turns):
            context = tree.context(episode.turns, index)
            turn.logprobs[:] = stock_logprobs(stock_model(path), context, turn.sampled_ids, temperature)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.05)])
@pytest.mark.parametrize("pack_tokens", [1, 150, 10**5])
def test_packed_trees_give_the_gradient_of_separate_rows(model_path, tmp_path, dtype, tolerance, pack_tokens):
    reference, groups = save_random_model(tmp_path, seed=1), random_groups(0)
    if dtype == "bfloat16":  # its rounding would move tokens across the clip, where the gradient jumps
        put_on_policy(groups, model_path, 0.6)
    settings = LearnerSettings(dtype, gpu=True, pack_tokens=pack_tokens)
    learner = Learner(model_path, settings, reference)
    learner.policy.plan_activations = lambda token_count: ActivationPlan(checkpointed_layers=1)
    metrics = learner.reinforce(groups, Advantages("dual"), Grpo(beta=0.05, temperature=0.6))
    plain = plain_gradient(model_path, reference, groups, "dual", 0.05, 0.6)
    assert_same((metrics["loss"], gradient_of(learner)), plain, tolerance)


@pytest.mark.parametrize("method", [Depo(beta=0.05), ToolLight()], ids=["depo", "tool_light"])
def test_a_preference_has_its_plain_gradient(model_path, tmp_path, method):
    reference, groups = save_random_model(tmp_path, seed=1), random_groups(0)
    learner = Learner(model_path, LearnerSettings(gpu=True, pack_tokens=150), reference)
    ours = learner.prefer(groups, method, 0.6)["loss"], gradient_of(learner)
    assert_same(ours, plain_preference(model_path, reference, groups, method, 0.6), 1e-3)


def test_a_model_has_no_divergence_from_itself(model_path):
    [episodes, _] = groups = random_groups(0)
    put_on_policy(groups, model_path, 0.6)
    scorer = Scorer(model_path, 1000, torch.float32).to("cuda")
    assert log_ratios(scorer, episodes, 0.6, 150) == pytest.approx([0] * len(episodes), abs=1e-3)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize("segment_length", [3, 400, 5000])
def test_the_kernels_equal_masked_attention(dtype, tolerance, segment_length):
    ends = create_branching_pack(0, segment_length).ends
    assert measure_attention_error(ends, HeadShape(4, 2, 128), dtype, torch.device("cuda")) < tolerance


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.1)])
@pytest.mark.parametrize("plan", [ActivationPlan(), ActivationPlan(1), ActivationPlan(2, 1)], ids=str)
def test_lora_gives_the_gradient_of_peft_under_every_activation_plan(model_path, dtype, tolerance, plan):
    lora, groups = LoraSettings(rank=8), random_groups(0)
    learner = Learner(model_path, LearnerSettings(dtype, gpu=True, pack_tokens=150, lora=lora), model_path)
    learner.policy.plan_activations = lambda token_count: plan
    assert_same(
        compute_lora_gradient(learner, groups), compute_peft_gradient(model_path, groups, lora), tolerance
    )


def test_a_learner_cannot_exceed_its_fraction_of_the_gpu(model_path):
    learner = Learner(model_path, LearnerSettings(gpu=True, gpu_fraction=0.25))
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(torch.cuda.mem_get_info()[1] // 4, dtype=torch.uint8, device=learner.device)


def test_a_step_without_tokens_gives_no_gradient(model_path):
    learner = Learner(model_path, LearnerSettings("bfloat16", gpu=True), model_path)
    learner.reinforce([], Advantages(), Grpo())
    assert learner.update(1e-3) == 0


def test_a_resumed_learner_takes_the_same_next_step(model_path, tmp_path):
    first, second = (Learner(model_path, LearnerSettings(gpu=True), model_path) for _ in range(2))
    step(first, 0)
    step(first, 1)
    checkpoint.save(first, tmp_path)()
    checkpoint.load(second, tmp_path)
    step(first, 2)
    step(second, 2)
    torch.testing.assert_close(state(second), state(first), rtol=0, atol=1e-5)
