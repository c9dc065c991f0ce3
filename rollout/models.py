"""Loads a Hugging Face decoder to run on an attention function of ours."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.utils.logging import disable_progress_bar

from elision.rollout.errors import UsageError

_LOGIT_EDITS = ("final_logit_softcapping", "attn_logit_softcapping", "logit_scale", "logits_scaling")


class HeadShape(NamedTuple):
    heads: int
    key_heads: int
    width: int


def head_shape(config: Any) -> HeadShape:
    heads = config.num_attention_heads
    width = getattr(config, "head_dim", None) or config.hidden_size // heads
    return HeadShape(heads, getattr(config, "num_key_value_heads", heads), width)


def load_decoder(path: str | Path, attention: str, max_context: int, dtype: torch.dtype | str) -> Any:
    """Load every weight of a decoder that `check_architecture` accepts."""
    disable_progress_bar()
    try:
        check_architecture(AutoConfig.from_pretrained(path, trust_remote_code=False), str(path), max_context)
        model, report = AutoModelForCausalLM.from_pretrained(
            path,
            dtype=dtype,
            attn_implementation=attention,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that they are in the report
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise UsageError(f"cannot load the model {path}: {str(error).splitlines()[0]}") from error
    _check_loading_report(report, str(path), model.base_model_prefix)
    return model.eval()  # for good: dropout would score another distribution than the one sampled


def _check_loading_report(report: Mapping[str, Any], name: str, decoder_prefix: str) -> None:
    """transformers initializes missing weights at random and drops unexpected ones, with only a warning."""
    missing, unexpected = sorted(report["missing_keys"]), sorted(report["unexpected_keys"])
    if missing:
        hint = f". It has {len(unexpected)} unexpected keys, such as {unexpected[0]}" if unexpected else ""
        raise UsageError(f"the checkpoint of {name} lacks {len(missing)} weights, such as {missing[0]}{hint}")
    if report["mismatched_keys"]:
        key, stored_shape, expected_shape = min(report["mismatched_keys"])
        raise UsageError(
            f"the weight {key} of {name} has the shape {tuple(stored_shape)}, "
            f"and config.json implies {tuple(expected_shape)}"
        )
    # An additional head, such as a value head, does not affect the decoder's output.
    if unused := [key for key in unexpected if key.startswith(f"{decoder_prefix}.")]:
        raise UsageError(
            f"the checkpoint of {name} has {len(unused)} weights that the architecture in its config.json "
            f"does not use, such as {unused[0]}"
        )


def check_architecture(config: Any, name: str, max_context: int) -> None:
    """Reject a model that plain causal attention and a linear head would compute incorrectly.

    `config` is the model's transformers config. No weights are read or allocated.
    """
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    if feature := next(_find_unsupported_features(model, max_context), None):
        raise UsageError(f"the model {name} has {feature}, which Elision does not support")


def _find_unsupported_features(model: Any, max_context: int) -> Iterator[str]:
    config = model.config
    yield from (name for name in _LOGIT_EDITS if getattr(config, name, None) not in (None, 1))
    if any("sink" in name for name, _ in model.named_parameters()):
        yield "attention sinks"
    if (getattr(config, "sliding_window", None) or max_context) < max_context:
        yield "a sliding window shorter than rollout.max_context"
    if set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}:
        yield "layers other than attention"
    if getattr(config, "kv_lora_rank", None):
        yield "multi-head latent attention"
    if not (model.is_backend_compatible() and hasattr(model.base_model, "layers")):
        yield f"the layout of {config.model_type}"
    if model.get_output_embeddings().bias is not None:
        yield "a bias in its output head"
    rope = getattr(config, "rope_parameters", None) or {}
    for parameters in (rope, *(value for value in rope.values() if isinstance(value, dict))):  # by layer type
        # Past a threshold, the longest sequence of a batch selects the frequencies of all its sequences.
        rope_type, threshold = parameters.get("rope_type", ""), max_context
        if rope_type == "longrope":
            threshold = parameters["original_max_position_embeddings"]
        elif "dynamic" in rope_type:
            threshold = config.max_position_embeddings
        if max_context > threshold:
            yield (
                f"RoPE frequencies that depend on the sequence length (rope_type={rope_type}, "
                f"with rollout.max_context above {threshold})"
            )
