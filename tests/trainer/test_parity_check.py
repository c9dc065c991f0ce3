from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch

from elision.rollout.errors import UsageError
from elision.trainer import logprobs, scorer
from elision.trainer.activations import ActivationPlan
from elision.trainer.learner import Learner
from elision.trainer.lora import LoraSettings
from elision.trainer.packing import pack
from elision.trainer.parity_check import build_episodes, check_parity
from elision.trainer.rows import rows_by_episode
from elision.trainer.settings import LearnerSettings

pytestmark = pytest.mark.usefixtures("one_rank")
DTYPES = ["float32", "bfloat16"]


def test_the_micro_batch_branches_and_mixes_lengths():
    rows = rows_by_episode(build_episodes(1000, 320, seed=0))
    assert sorted(len(row.ids) for row in rows) == [64, 95, 320]
    assert len(pack(rows).ids) == 64 + 95 + 320 - 32


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("lora", [None, LoraSettings(4, 16.0)], ids=["full", "lora"])
def test_a_correct_learner_passes_and_is_unchanged(model_path, dtype, lora):
    learner = Learner(model_path, LearnerSettings(dtype, activation_checkpointing=True, lora=lora))
    before = [parameter.full_tensor().clone() for parameter in learner.policy.parameters()]
    comparisons = check_parity(learner, model_path)
    assert {"log-probs", "gradient of layer 0", "gradient of layer 1"} <= {
        entry.quantity for entry in comparisons
    }
    assert all(entry.error < entry.tolerance < (0.02 if dtype == "float32" else 0.3) for entry in comparisons)
    for parameter, expected in zip(learner.policy.parameters(), before, strict=True):
        assert parameter.grad is None
        assert torch.equal(parameter.full_tensor(), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "corrupt_pack",
    [
        lambda batch: replace(batch, ends=np.full_like(batch.ends, len(batch.ends))),
        lambda batch: replace(batch, positions=np.arange(len(batch.ids)) * 2),
    ],
    ids=["attention across branches", "wrong positions"],
)
def test_a_wrong_forward_pass_is_rejected(model_path, monkeypatch, dtype, corrupt_pack):
    forward = scorer.Scorer.forward
    monkeypatch.setattr(
        scorer.Scorer, "forward", lambda self, batch, *rest: forward(self, corrupt_pack(batch), *rest)
    )
    with pytest.raises(UsageError, match="the error in the log-probs"):
        check_parity(Learner(model_path, LearnerSettings(dtype)), model_path)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("lora", [None, LoraSettings(4, 16.0)], ids=["full", "lora"])
@pytest.mark.parametrize("gradient_scale", [0.5, float("nan")])
def test_a_wrong_backward_pass_is_rejected(model_path, monkeypatch, dtype, lora, gradient_scale):
    def compute_logprobs(hidden, *arguments):
        if hidden.requires_grad:
            hidden.register_hook(lambda gradient: gradient * gradient_scale)
        return logprobs.token_logprobs(hidden, *arguments)

    monkeypatch.setattr(scorer, "token_logprobs", compute_logprobs)
    with pytest.raises(UsageError, match="the error in the gradient"):
        check_parity(Learner(model_path, LearnerSettings(dtype, lora=lora)), model_path)


def test_checkpointing_is_checked_even_where_memory_is_ample(model_path):
    learner = Learner(model_path, LearnerSettings(activation_offload=True))
    learner.policy.plan_activations = lambda token_count: ActivationPlan()
    plans = set()
    learner.policy.model.base_model.register_forward_pre_hook(
        lambda module, args, kwargs: plans.add(kwargs["activation_plan"]), with_kwargs=True
    )
    check_parity(learner, model_path)
    assert ActivationPlan(1, 1) in plans
    assert learner.policy.plan_activations(1) == ActivationPlan()


def test_a_learner_that_ignores_its_adapters_is_rejected(model_path, monkeypatch):
    monkeypatch.setattr("elision.trainer.lora_layers._merge", lambda weight, *_: weight)
    with pytest.raises(UsageError, match="the error in the log-probs"):
        check_parity(Learner(model_path, LearnerSettings(lora=LoraSettings(4, 16.0))), model_path)


def test_a_reference_pass_that_keeps_the_adapters_is_rejected(model_path, monkeypatch):
    monkeypatch.setattr("elision.trainer.lora_layers.Adapters.use_base_model", lambda self: nullcontext())
    with pytest.raises(UsageError, match="log-probs with the adapters disabled"):
        check_parity(Learner(model_path, LearnerSettings(lora=LoraSettings(4, 16.0))), model_path)
