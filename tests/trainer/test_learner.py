import weakref
from functools import cache

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from elision.rollout import tree
from elision.rollout.errors import RunError
from elision.trainer import checkpoint, weights
from elision.trainer.advantages import Advantages
from elision.trainer.fusion import compiled
from elision.trainer.grpo import Grpo
from elision.trainer.learner import Learner, LearnerSettings
from elision.trainer.lora import LoraSettings
from elision.trainer.preference import Depo, ToolLight
from elision.trainer.tree_attention import TreeAttention
from tests.episodes import episode_of, random_groups
from tests.models import save_random_model, stock_logprobs, stock_model
from tests.rollout.generators.contract import exporter
from tests.trainer.oracle import assert_same, gradient_of, plain_gradient, plain_preference

pytestmark = pytest.mark.usefixtures("one_rank")


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return save_random_model(tmp_path_factory.mktemp("reference"), seed=1)


def gradient(path, reference, groups, sampling="tree", **settings):
    learner = Learner(path, LearnerSettings(**settings), reference)
    metrics = learner.reinforce(groups, Advantages(sampling), Grpo(beta=0.05, temperature=0.6))
    return metrics["loss"], gradient_of(learner)


def step(learner, seed, rate=1e-3):
    learner.reinforce(random_groups(seed), Advantages(), Grpo())
    learner.update(rate)


def state(learner):
    return {name: p.detach().full_tensor().clone() for name, p in learner.policy.model.named_parameters()}


@pytest.mark.parametrize("sampling", ["tree", "dual", "partial"])
@pytest.mark.parametrize(
    "settings",
    [
        {"pack_tokens": 1},
        {"pack_tokens": 150},
        {"pack_tokens": 10**5},
        {"activation_checkpointing": True},
        {"activation_offload": True},
    ],
    ids=str,
)
def test_packed_trees_give_the_gradient_of_separate_rows(model_path, reference, sampling, settings):
    groups = random_groups(0)
    plain = plain_gradient(model_path, reference, groups, sampling, 0.05, 0.6)
    assert_same(gradient(model_path, reference, groups, sampling, **settings), plain)


def test_the_layers_and_logits_that_a_gpu_compiles_give_the_same_gradient(model_path, reference, monkeypatch):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    fused = cache(lambda function, _: compiled(function, dynamic=True, backend=backend))
    for module in ("scorer", "logprobs"):
        monkeypatch.setattr(f"elision.trainer.{module}.fused", fused)
    groups, settings = random_groups(0), {"pack_tokens": 150, "activation_checkpointing": True}
    plain = plain_gradient(model_path, reference, groups, "tree", 0.05, 0.6)
    assert_same(gradient(model_path, reference, groups, **settings), plain)
    assert (count := len(graphs))
    gradient(model_path, reference, random_groups(1), **settings)
    assert len(graphs) == count  # packs of other sizes compile nothing


@pytest.mark.parametrize("method", [Depo(beta=0.05), ToolLight()], ids=["depo", "tool_light"])
@pytest.mark.parametrize("pack_tokens", [1, 150])
def test_a_preference_has_its_plain_gradient_however_episodes_are_split(
    model_path, reference, method, pack_tokens
):
    groups, learner = (
        random_groups(0),
        Learner(model_path, LearnerSettings(pack_tokens=pack_tokens), reference),
    )
    ours = learner.prefer(groups, method, 0.6)["loss"], gradient_of(learner)
    assert_same(ours, plain_preference(model_path, reference, groups, method, 0.6))


def test_a_step_with_no_pair_has_no_gradient(model_path):
    learner = Learner(model_path, LearnerSettings(), model_path)
    assert learner.prefer([[episode_of([([1], [2])], reward=0.0)] * 2], ToolLight(), 1.0)["loss"] == 0
    assert learner.update(1e-3) == 0


def test_full_trains_the_final_transcript_on_recomputed_log_probs(model_path):
    final = [1, 2, 30, 31, 9, 30, 31, 6, 50]
    edited = episode_of([([1, 2], [30, 31]), ([1, 2, 30, 31, 4, 5], [30, 31]), (final[:-1], [50])])
    failure = episode_of([([1, 2], [7])], reward=0.0)
    learner = Learner(model_path, LearnerSettings())
    metrics = learner.reinforce([[edited, failure]], Advantages("full"), Grpo())
    model = AutoModelForCausalLM.from_pretrained(model_path)
    logprobs = stock_logprobs(model, final[:1], final[1:])[[1, 2, 4, 5, 7]]
    ((stock_logprobs(model, [1, 2], [7]).sum() - logprobs.sum()) * 0.5**0.5 / 6).backward()
    plain = -4 * 0.5**0.5 / 6, {name: parameter.grad for name, parameter in model.named_parameters()}
    assert_same((metrics["loss"], gradient_of(learner)), plain)


def test_an_untied_llama_too(tmp_path, reference):
    path, groups = save_random_model(tmp_path, "llama", tie_word_embeddings=False), random_groups(1)
    assert_same(gradient(path, reference, groups), plain_gradient(path, reference, groups, "tree", 0.05, 0.6))


def test_a_group_of_one_adds_no_gradient_and_no_tokens(model_path, reference):
    group, alone = random_groups(2, sizes=(3, 1))
    assert_same(
        gradient(model_path, reference, [group, alone]), gradient(model_path, reference, [group]), 1e-7
    )


def test_with_equal_weights_the_ratio_is_one_at_any_temperature(model_path):
    groups = random_groups(3)
    for episode in (episode for group in groups for episode in group):
        for index, turn in enumerate(episode.turns):
            context = tree.context(episode.turns, index)
            turn.logprobs[:] = stock_logprobs(
                stock_model(model_path), context, turn.sampled_ids, 0.7
            ).detach()
    learner = Learner(model_path, LearnerSettings(), model_path)
    metrics = learner.reinforce(groups, Advantages(), Grpo(temperature=0.7))
    assert metrics["logprob_gap"] < 1e-5
    assert metrics["clip_fraction"] == 0
    assert metrics["kl"] == pytest.approx(0, abs=1e-7)
    assert learner.reinforce(groups, Advantages(), Grpo(temperature=1.0))["logprob_gap"] > 0.1


def test_the_cold_start_loss_is_cross_entropy_on_the_agents_tokens(model_path):
    episodes, model = random_groups(4)[0], AutoModelForCausalLM.from_pretrained(model_path)
    turns = [(tree.context(e.turns, i), turn.sampled_ids) for e in episodes for i, turn in enumerate(e.turns)]
    loss = -torch.cat([stock_logprobs(model, *turn) for turn in turns]).mean()
    loss.backward()
    learner = Learner(model_path, LearnerSettings())
    ours = learner.imitate(episodes)["loss"], gradient_of(learner)
    assert_same(ours, (loss.item(), {name: p.grad for name, p in model.named_parameters()}))


def test_in_bfloat16_a_tiny_step_still_reaches_the_master_weights(model_path):
    learner = Learner(model_path, LearnerSettings("bfloat16", activation_checkpointing=True), model_path)
    before = state(learner)
    step(learner, 0, rate=5e-7)
    for name, after in state(learner).items():
        assert after.dtype == torch.float32
        assert 1e-7 < (after - before[name]).abs().median() < 1e-6, name


def test_a_gradient_that_is_not_finite_leaves_the_weights_alone(model_path):
    learner, groups = Learner(model_path, LearnerSettings()), random_groups(0)
    before = state(learner)
    learner.reinforce(groups, Advantages(), Grpo(beta=float("inf")))
    with pytest.raises(RunError, match="not finite"):
        learner.update(1e-3)
    torch.testing.assert_close(state(learner), before, rtol=0, atol=0)


def test_a_resumed_learner_takes_the_same_next_step(model_path, tmp_path):
    first, second = (Learner(model_path, LearnerSettings(), model_path) for _ in range(2))
    step(first, 0)
    step(first, 1)
    checkpoint.save(first, tmp_path)()
    checkpoint.load(second, tmp_path)
    step(first, 2)
    step(second, 2)
    torch.testing.assert_close(state(second), state(first), rtol=0, atol=1e-7)
    assert second.policy.model.lm_head.weight is second.policy.model.model.embed_tokens.weight


@pytest.mark.parametrize("bucket_bytes", [10**9, 100_000])
def test_saved_weights_load_in_stock_transformers_and_stay_tied(
    model_path, tmp_path, monkeypatch, bucket_bytes
):
    monkeypatch.setattr(weights, "BUCKET_BYTES", bucket_bytes)
    learner = Learner(model_path, LearnerSettings())
    step(learner, 0)
    source = exporter(learner)
    source.write(source.export(1), AutoTokenizer.from_pretrained(model_path), tmp_path)
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path)
    torch.testing.assert_close(dict(loaded.named_parameters()), state(learner), rtol=0, atol=0)
    assert loaded.lm_head.weight is loaded.model.embed_tokens.weight
    assert not torch.equal(loaded.lm_head.weight, stock_model(model_path).lm_head.weight)
    assert AutoTokenizer.from_pretrained(tmp_path).chat_template


def test_checkpointing_recomputes_the_layers_but_not_their_attention(model_path, monkeypatch):
    attention_calls, mlp_calls, forward = [], [], TreeAttention.forward
    monkeypatch.setattr(TreeAttention, "forward", lambda *args: attention_calls.append(1) or forward(*args))
    learner = Learner(model_path, LearnerSettings(activation_checkpointing=True))
    for layer in learner.policy.model.base_model.layers:
        layer.mlp.register_forward_pre_hook(lambda *_: mlp_calls.append(1))
    learner.imitate(random_groups(0)[0])
    assert (len(attention_calls), len(mlp_calls)) == (2, 4)


@pytest.mark.parametrize("lora", [None, LoraSettings(rank=2)])
def test_closing_frees_every_parameter_without_waiting_for_the_garbage_collector(model_path, lora):
    learner = Learner(model_path, LearnerSettings(lora=lora, activation_checkpointing=True), model_path)
    step(learner, 0)
    (source := exporter(learner)).export(1)
    scorers = learner.policy, learner._reference
    parameters = [weakref.ref(parameter) for scorer in scorers for parameter in scorer.parameters()]
    del scorers
    learner.close()
    assert source._learner is learner
    assert not [parameter for parameter in parameters if parameter() is not None]
