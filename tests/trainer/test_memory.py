"""The estimates against what a real learner and engine hold, as far as a CPU can show it."""

import gc
import json
from dataclasses import replace
from itertools import accumulate

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks.models import QWEN3_4B, create_config
from elision.rollout.generators.engine import EngineSettings
from elision.rollout.generators.memory import estimate_generator
from elision.rollout.generators.torch_engine import TorchEngine
from elision.rollout.gpu_memory import GIB
from elision.rollout.model_shape import Shape
from elision.trainer import memory
from elision.trainer.activations import ActivationPlan
from elision.trainer.advantages import Advantages
from elision.trainer.fusion import compiled
from elision.trainer.grpo import Grpo
from elision.trainer.learner import Learner, LearnerSettings
from elision.trainer.lora import LoraSettings
from tests.episodes import episode_of, random_groups
from tests.models import save_random_model

pytestmark = pytest.mark.usefixtures("one_rank")


def shape_of(path):
    return Shape.of(json.loads((path / "config.json").read_text()), "model")


def nbytes(tensors):
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


@pytest.mark.parametrize(("kind", "tied"), [("qwen3", True), ("llama", False)])
def test_the_state_is_exactly_what_a_learner_holds(tmp_path, kind, tied):
    path = save_random_model(tmp_path, kind, tie_word_embeddings=tied)
    learner = Learner(path, LearnerSettings("bfloat16"), path)
    learner.reinforce(random_groups(0, sizes=(2,)), Advantages(), Grpo())
    gradients = nbytes(weight.grad for weight in learner.policy.parameters())
    learner.update(1e-3)
    moments = (
        state[name] for state in learner.optimizer.state.values() for name in ("exp_avg", "exp_avg_sq")
    )
    assert memory.sharded_state(shape_of(path).parameters, "bfloat16", 1, reference=True) == {
        "master_weights": nbytes(learner.policy.parameters()),
        "gradients": gradients,
        "adam": nbytes(moments),
        "reference_model": nbytes(learner._reference.parameters()),
    }


@pytest.mark.parametrize(
    ("dtype", "recompute", "lora"),
    [
        ("float32", False, None),
        ("float32", True, None),
        ("bfloat16", False, None),
        ("bfloat16", False, LoraSettings(2)),
    ],
)
def test_the_estimate_is_close_to_a_learners_peak(tmp_path, dtype, recompute, lora):
    path, tokens = save_random_model(tmp_path, num_hidden_layers=4, intermediate_size=192), 256
    settings = LearnerSettings(dtype, False, tokens, tokens, recompute, lora=lora)
    group = [episode_of([([n] * 2, [n + 2] * (tokens - 2))], n, name=str(n)) for n in range(2)]
    gc.collect()
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        learner = Learner(path, settings, path)
        for _ in range(2):  # Adam's moments are there from the second step
            learner.reinforce([group], Advantages(), Grpo())
            learner.update(1e-6)
    events = (event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]")
    peak = max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))
    parts = memory.learner_rank(shape_of(path), settings, 1, reference=True)
    assert sum(parts.values()) - parts["runtime"] == pytest.approx(peak, rel=0.1)


def test_a_compiled_layer_saves_what_the_gpu_estimate_assumes(tmp_path, monkeypatch):
    """This backend partitions forward and backward with the same minimum cut as inductor."""
    path = save_random_model(tmp_path, num_hidden_layers=1, intermediate_size=192)
    token_count, settings, saved_bytes = 61, LearnerSettings("bfloat16"), {}

    def record_saved_tensor(tensor):
        if token_count in tensor.shape:
            saved_bytes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    def compile_and_record(function, _):
        hooks = torch.autograd.graph.saved_tensors_hooks(record_saved_tensor, lambda tensor: tensor)
        forward = compiled(function, dynamic=True, backend="aot_eager_decomp_partition")

        def run_with_hooks(*args, **kwargs):
            with hooks:
                output = forward(*args, **kwargs)
            for table in kwargs["position_embeddings"]:  # all layers share these
                del saved_bytes[table.untyped_storage().data_ptr()]
            return output

        return run_with_hooks

    monkeypatch.setattr("elision.trainer.scorer.fused", compile_and_record)
    Learner(path, settings).imitate([episode_of([([1] * 2, [2] * (token_count - 2))], 0)])
    estimate, *_ = memory._estimate_token_bytes(shape_of(path), replace(settings, gpu=True))
    assert token_count * estimate == pytest.approx(sum(saved_bytes.values()), rel=0.02)


def test_a_generators_weights_and_cache_are_those_of_the_torch_engine(model_path):
    engine, shape = (
        TorchEngine(EngineSettings(model_path, "float32", False, 1024, 8, 1)),
        shape_of(model_path),
    )
    settings = EngineSettings(model_path, max_context=engine._capacity, max_batch=8)
    parts, _ = estimate_generator(shape, settings, False, 80 * GIB)
    assert parts["weights"] == nbytes(engine._model.parameters())
    assert parts["kv_cache"] == pytest.approx(2 * GIB, rel=1e-4)  # all that it takes on a CPU


def test_a_rank_checkpoints_and_offloads_only_what_its_memory_requires():
    shape = Shape.of(create_config(QWEN3_4B).to_dict(), "model")
    offload = LearnerSettings(
        "bfloat16", gpu=True, lora=LoraSettings(), activation_offload=True, memory_target=0.9
    )

    def plan_layers(token_count, settings=offload):
        return memory.plan_activations(shape, settings, 1, True, 80 * GIB, token_count)

    assert plan_layers(8192) == ActivationPlan(0, 0)
    assert 0 < plan_layers(32768).checkpointed_layers < 36
    assert plan_layers(32768).offloaded_layers == 0
    assert 0 < plan_layers(131072).offloaded_layers < 36
    for token_count in (8192, 32768, 131072):
        peak = memory.estimate_peak(shape, offload, 1, True, token_count, plan_layers(token_count))
        assert sum(peak.values()) < 80 * GIB
    assert plan_layers(8192, replace(offload, memory_target=0)) == ActivationPlan(36, 36)
    neither = replace(offload, activation_offload=False)
    assert plan_layers(131072, replace(neither, activation_checkpointing=True)) == ActivationPlan(36, 0)
    assert plan_layers(131072, neither) == ActivationPlan(0, 0)


def test_replicas_divide_the_state_only_over_their_shard_ranks(model_path):
    shape, settings = shape_of(model_path), LearnerSettings(shard_ranks=8)
    assert memory.learner_rank(shape, settings, 32, True) == memory.learner_rank(
        shape, LearnerSettings(), 8, True
    )
