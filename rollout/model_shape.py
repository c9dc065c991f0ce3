"""The sizes of a decoder that determine its memory."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from elision.rollout.errors import UsageError
from elision.rollout.models import HeadShape, head_shape


class Shape(NamedTuple):
    parameters: int
    layer_parameters: int
    layers: int
    width: int
    mlp_width: int
    vocabulary: int
    attention: HeadShape
    linear_features: int
    """The input and output features of all linear layers in the decoder blocks, summed."""

    @classmethod
    def of(cls, settings: Mapping[str, Any], name: str) -> "Shape":
        """From what a config.json holds. The model is built without memory for its weights."""
        try:
            config = AutoConfig.for_model(**settings)
            with torch.device("meta"):
                model: Any = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
            return cls.from_model(model)
        except Exception as error:
            reason = str(error).strip().partition("\n")[0][:200]
            raise UsageError(f"cannot tell the size of {name} from its config.json: {reason}") from error

    @classmethod
    def from_model(cls, model: Any) -> "Shape":
        config, layers = model.config, model.base_model.layers
        total, layer = (sum(weight.numel() for weight in part.parameters()) for part in (model, layers[0]))
        linear_layers = (module for module in layers.modules() if isinstance(module, torch.nn.Linear))
        linear_features = sum(module.in_features + module.out_features for module in linear_layers)
        sizes = len(layers), config.hidden_size, config.intermediate_size, config.vocab_size
        return cls(total, layer, *sizes, head_shape(config), linear_features)
