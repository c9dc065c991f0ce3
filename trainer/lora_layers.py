"""PEFT's LoRA layers, computed with merged weights so that the learner and the generators run one model."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import Linear, LoraLayer
from torch import Tensor, nn
from torch.nn.functional import linear

from elision.rollout.errors import UsageError
from elision.trainer.lora import LoraSettings

_ADAPTER = "default"


def _merge(weight: Tensor, lora_a: Tensor, lora_b: Tensor, scaling: float) -> Tensor:
    return torch.addmm(weight, lora_b, lora_a, alpha=scaling)


class _MergedLinearFunction(torch.autograd.Function):
    """Multiplies by `weight + scaling * lora_b @ lora_a`, and never forms the gradient of that sum."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, lora_a: Tensor, lora_b: Tensor, scaling: float
    ) -> Tensor:
        ctx.save_for_backward(inputs, weight, lora_a, lora_b)
        ctx.scaling = scaling
        return linear(inputs, _merge(weight, lora_a, lora_b, scaling))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor, Tensor, None]:
        inputs, weight, lora_a, lora_b = ctx.saved_tensors
        shape, grad, inputs = inputs.shape, grad.flatten(0, -2), inputs.flatten(0, -2)  # [tokens, features]
        grad_low_rank = grad @ lora_b * ctx.scaling  # [tokens, rank]
        # If this merged the weight again, torch.compile would save the merged weight of the forward pass.
        grad_inputs = (grad @ weight).addmm_(grad_low_rank, lora_a)
        grad_b = grad.T @ (inputs @ lora_a.T * ctx.scaling)
        return grad_inputs.view(shape), None, grad_low_rank.T @ inputs, grad_b, None


class MergedLinear(Linear):
    """A LoRA layer whose forward pass uses the same weight that is exported.

    In bfloat16, merging rounds away part of the adapter. A learner that added the adapter's output
    separately would score another model than the one that generators sample from.
    """

    base_layer: Any
    is_adapter_enabled = True

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.is_adapter_enabled:
            return self.base_layer(inputs)  # type: ignore[no-any-return]
        outputs: Tensor = _MergedLinearFunction.apply(inputs, *self._get_factors(), self._scaling)
        return outputs if self.base_layer.bias is None else outputs + self.base_layer.bias

    def gather_merged_weight(self, dtype: torch.dtype) -> Tensor:
        """Return the whole merged weight of a sharded layer. This is a collective."""
        weight, lora_a, lora_b = (factor.detach().to(dtype).full_tensor() for factor in self._get_factors())
        return _merge(weight, lora_a, lora_b, self._scaling)

    @property
    def _scaling(self) -> float:
        return float(self.scaling[_ADAPTER])

    def _get_factors(self) -> tuple[Any, Any, Any]:
        return self.base_layer.weight, self.lora_A[_ADAPTER].weight, self.lora_B[_ADAPTER].weight


class Adapters:
    """Freezes `model` and adds an adapter to each target layer. Every rank draws the same initial values."""

    def __init__(self, model: Any, settings: LoraSettings) -> None:
        targets = settings.target_modules
        config = LoraConfig(
            r=settings.rank,
            lora_alpha=settings.alpha,  # type: ignore[arg-type]
            target_modules=targets if isinstance(targets, str) else list(targets),
        )
        config._register_custom_module({nn.Linear: MergedLinear})
        try:
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(0)
                inject_adapter_in_model(config, model, _ADAPTER)
        except ValueError as error:
            raise UsageError(f"model.lora.target_modules: {str(error).splitlines()[0]}") from error
        self.layers: dict[str, MergedLinear] = {}
        """The adapted layers, by module name."""
        decoder_modules = set(model.base_model.layers.modules())
        for name, module in model.named_modules():
            if isinstance(module, MergedLinear) and module in decoder_modules:
                self.layers[name] = module
            elif isinstance(module, LoraLayer):
                raise UsageError(
                    f"model.lora.target_modules matches {name}, which is not a linear layer of the decoder"
                )

    @contextmanager
    def use_base_model(self) -> Iterator[None]:
        """Compute with the base model. PEFT's own switch changes `requires_grad`, which FSDP relies on."""
        for layer in self.layers.values():
            layer.is_adapter_enabled = False
        try:
            yield
        finally:
            for layer in self.layers.values():
                layer.is_adapter_enabled = True
