import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig

from elision.rollout.errors import UsageError
from elision.rollout.models import check_architecture, load_decoder
from tests.models import save_random_model

LONG_ROPE = {
    "rope_type": "longrope",
    "original_max_position_embeddings": 4096,
    "short_factor": [1.0] * 48,
    "long_factor": [4.0] * 48,
}


@pytest.mark.parametrize(
    ("edit_weights", "message"),
    [
        (lambda weights: {f"module.{n}": w for n, w in weights.items()}, "lacks .* such as module.model"),
        (
            lambda weights: {n: w for n, w in weights.items() if "1.mlp.up" not in n},
            "lacks 1 weights.*up_proj",
        ),
        (
            lambda weights: weights | {"model.norm.weight": torch.ones(3)},
            r"model.norm.weight .* shape \(3,\)",
        ),
        (lambda weights: weights | {"model.layers.0.mlp.up_proj.bias": torch.ones(96)}, "does not use"),
    ],
    ids=["prefix", "missing", "shape", "unused"],
)
def test_a_checkpoint_that_does_not_load_whole_is_rejected(tmp_path, edit_weights, message):
    file = save_random_model(tmp_path) / "model.safetensors"
    save_file(edit_weights({name: weight.clone() for name, weight in load_file(file).items()}), file)
    with pytest.raises(UsageError, match=message):
        load_decoder(tmp_path, "sdpa", 256, torch.float32)


def test_an_additional_head_is_ignored_and_a_truncated_file_is_rejected(tmp_path):
    file = save_random_model(tmp_path) / "model.safetensors"
    weights = {name: weight.clone() for name, weight in load_file(file).items()}
    save_file(weights | {"v_head.weight": torch.ones(64)}, file)
    loaded = load_decoder(tmp_path, "sdpa", 256, torch.float32).state_dict()
    assert all(torch.equal(loaded[name], weight) for name, weight in weights.items())
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(UsageError, match="cannot load the model"):
        load_decoder(tmp_path, "sdpa", 256, torch.float32)


@pytest.mark.parametrize(
    ("model_type", "options"),
    [
        ("phi3", {"rope_parameters": LONG_ROPE, "max_position_embeddings": 131072}),
        (
            "llama",
            {"rope_parameters": {"rope_type": "dynamic", "factor": 4.0}, "max_position_embeddings": 4096},
        ),
    ],
)
def test_length_dependent_rope_is_rejected_only_past_its_threshold(model_type, options):
    config = AutoConfig.for_model(model_type, num_hidden_layers=1, **options)
    check_architecture(config, model_type, 4096)
    with pytest.raises(UsageError, match=r"depend on the sequence length.*above 4096"):
        check_architecture(config, model_type, 4097)


@pytest.mark.parametrize(
    ("model_type", "feature"), [("gpt_oss", "attention sinks"), ("deepseek_v3", "latent")]
)
def test_unsupported_attention_is_rejected(model_type, feature):
    with pytest.raises(UsageError, match=feature):
        check_architecture(AutoConfig.for_model(model_type, num_hidden_layers=2), model_type, 64)
