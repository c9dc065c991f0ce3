from functools import cache

import numpy as np
import pytest
import torch
from torch.distributed.checkpoint import FileSystemReader
from transformers import AutoModelForCausalLM, AutoTokenizer

from elision.rollout.errors import UsageError
from elision.rollout.generators.engine import EngineSettings, Sampling
from elision.rollout.generators.generator import Generator
from elision.rollout.generators.torch_engine import TorchEngine
from elision.trainer import checkpoint
from elision.trainer.fusion import compiled
from elision.trainer.learner import Learner, LearnerSettings
from elision.trainer.lora import LoraSettings
from elision.trainer.preference import Depo
from tests.episodes import random_groups
from tests.models import largest_gap, save_random_model, stock_model
from tests.rollout.generators.contract import PROMPT, exporter, fetch
from tests.trainer.oracle import assert_same, compute_lora_gradient, compute_peft_gradient, randomize_adapters
from tests.trainer.test_learner import state, step

pytestmark = pytest.mark.usefixtures("one_rank")

LORA = LoraSettings(rank=4, alpha=6)


@pytest.mark.parametrize(
    ("kind", "lora", "settings"),
    [
        ("qwen3", LORA, {}),
        ("qwen3", LORA, {"pack_tokens": 150, "activation_checkpointing": True}),
        ("qwen2", LoraSettings(2, 8, ("q_proj", "down_proj")), {"pack_tokens": 150}),  # q_proj has a bias
        ("llama", LoraSettings(2, 8, r".*layers\.1\.mlp\..*_proj"), {"activation_offload": True}),
    ],
)
def test_packed_trees_give_the_gradient_of_peft_on_plain_sequences(tmp_path, kind, lora, settings):
    path, groups = save_random_model(tmp_path, kind), random_groups(0)
    learner = Learner(path, LearnerSettings(lora=lora, **settings), path)
    assert_same(compute_lora_gradient(learner, groups), compute_peft_gradient(path, groups, lora))


def test_the_base_is_stored_once_in_the_compute_dtype_and_never_changes(model_path):
    learner = Learner(model_path, LearnerSettings("bfloat16", lora=LORA), model_path)
    assert learner._reference is learner.policy
    before = state(learner)
    for seed in range(2):  # lora_A has no gradient while lora_B is zero
        step(learner, seed)
    for name, after in state(learner).items():
        is_adapter = "lora_" in name
        assert after.dtype == (torch.float32 if is_adapter else torch.bfloat16)
        assert after.equal(before[name]) != is_adapter


def test_a_preference_compares_with_the_base_model(model_path):
    learner = Learner(model_path, LearnerSettings(lora=LORA), model_path)
    assert learner.prefer(random_groups(0), Depo(), 1.0)["kl"] == 0
    randomize_adapters(learner.policy.model)
    assert abs(learner.prefer(random_groups(0), Depo(), 1.0)["kl"]) > 1e-4


def test_a_checkpoint_holds_only_the_adapters_and_resumes_exactly(model_path, tmp_path):
    first, second = (Learner(model_path, LearnerSettings(lora=LORA), model_path) for _ in range(2))
    step(first, 0)
    step(first, 1)
    checkpoint.save(first, tmp_path)()
    stored_names = FileSystemReader(tmp_path).read_metadata().state_dict_metadata
    assert stored_names
    assert all("lora_" in name for name in stored_names)
    checkpoint.load(second, tmp_path)
    step(first, 2)
    step(second, 2)
    torch.testing.assert_close(state(second), state(first), rtol=0, atol=1e-7)


async def test_stock_transformers_reproduces_what_a_generator_sampled(model_path, tmp_path):
    learner = Learner(model_path, LearnerSettings(lora=LORA))
    randomize_adapters(learner.policy.model)
    source, generator = exporter(learner), Generator(TorchEngine(EngineSettings(model_path)), tmp_path)
    await generator.push(source.export_perturbed(), fetch)
    await generator.push(manifest := source.export(1), fetch)
    (output_directory := tmp_path / "weights").mkdir()
    source.write(manifest, AutoTokenizer.from_pretrained(model_path), output_directory)
    sample = await generator.generate(PROMPT, Sampling(20, 0.7, (), 0))
    assert largest_gap(lambda _: output_directory, PROMPT, *sample, 0.7) < 1e-3
    assert largest_gap(lambda _: model_path, PROMPT, *sample, 0.7) > 0.05
    assert stock_model(output_directory).state_dict().keys() == stock_model(model_path).state_dict().keys()


def test_in_bfloat16_the_learner_computes_with_the_weights_that_it_exports(model_path, tmp_path):
    learner = Learner(model_path, LearnerSettings("bfloat16", lora=LORA))
    randomize_adapters(learner.policy.model)
    source = exporter(learner)
    source.write(manifest := source.export(1), AutoTokenizer.from_pretrained(model_path), tmp_path)
    assert AutoModelForCausalLM.from_pretrained(tmp_path).dtype == torch.bfloat16
    merged = exporter(Learner(tmp_path, LearnerSettings("bfloat16"))).export(1)
    assert np.array_equal(manifest.probe_logprobs, merged.probe_logprobs)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("qproj", "qproj"),
        ("lm_head", "matches lm_head"),
        ("embed_tokens", "embed_tokens"),
        ("mlp", "modules"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_target_that_is_not_a_linear_layer_of_a_decoder_block_is_rejected(model_path, target, message):
    with pytest.raises(UsageError, match=message):
        Learner(model_path, LearnerSettings(lora=LoraSettings(target_modules=(target,))))


def test_compiled_layers_give_the_gradient_of_peft_and_save_no_merged_weight(model_path, monkeypatch):
    compile_once = cache(
        lambda function, _: compiled(function, dynamic=True, backend="aot_eager_decomp_partition")
    )
    monkeypatch.setattr("elision.trainer.scorer.fused", compile_once)
    learner, groups = Learner(model_path, LearnerSettings(lora=LORA), model_path), random_groups(0)
    layers = learner.policy.adapters.layers.values()
    weight_shapes = {tuple(sorted(layer.base_layer.weight.shape)) for layer in layers}
    saved_addresses, weight_addresses = set(), set()

    def record_saved_tensor(tensor):
        if tuple(sorted(tensor.shape)) in weight_shapes:
            saved_addresses.add(tensor.data_ptr())
            weight_addresses.update(layer.base_layer.weight.data_ptr() for layer in layers)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_saved_tensor, lambda tensor: tensor):
        _, gradient = compute_lora_gradient(learner, groups)
    assert saved_addresses
    assert saved_addresses <= weight_addresses
    assert_same((0, gradient), (0, compute_peft_gradient(model_path, groups, LORA)[1]))
