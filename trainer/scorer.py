"""A Hugging Face decoder as a function from a pack to its targets' log-probs, sharded by FSDP2."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from elision.rollout.models import load_decoder
from elision.trainer import tree_attention
from elision.trainer.activations import ActivationPlan, run_layer
from elision.trainer.attention_plan import plan_attention
from elision.trainer.fusion import fused
from elision.trainer.logprobs import token_logprobs
from elision.trainer.lora import LoraSettings
from elision.trainer.packing import Pack

if TYPE_CHECKING:
    from elision.trainer.lora_layers import Adapters


class Scorer(nn.Module):
    def __init__(self, path: str | Path, max_context: int, dtype: torch.dtype | str = "auto") -> None:
        super().__init__()
        self.model: Any = load_decoder(path, tree_attention.NAME, max_context, dtype)
        self.adapters: Adapters | None = None
        self.plan_activations: Callable[[int], ActivationPlan] = lambda token_count: ActivationPlan()
        self._wrap_layers(lambda forward: forward)

    def forward(self, pack: Pack, temperature: float = 1.0) -> Tensor:
        head = self.model.get_output_embeddings().weight
        ids, positions, sources, targets = (
            torch.from_numpy(array).to(head.device)
            for array in (pack.ids, pack.positions, pack.sources, pack.targets)
        )
        hidden = self.model.base_model(
            ids[None],
            position_ids=positions[None],
            use_cache=False,
            tree=tree_attention.TreeAttention(plan_attention(pack.ends, head.device, head.dtype)),
            activation_plan=self.plan_activations(len(ids)),
        ).last_hidden_state
        return token_logprobs(hidden.squeeze(0).index_select(0, sources), head, targets, temperature)

    def add_adapters(self, settings: LoraSettings) -> None:
        from elision.trainer.lora_layers import Adapters  # PEFT takes seconds to import

        self.adapters = Adapters(self.model, settings)

    def shard(self, mesh: DeviceMesh, dtype: torch.dtype) -> Scorer:
        """Shard layer by layer, so that no rank ever holds the whole model in float32.

        The model computes in `dtype`, and frozen weights are stored in it. Trained weights are float32.
        """
        precision = MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
        self._wrap_layers(lambda forward: fused(forward, mesh.device_type))  # they share one compilation
        for module in (*self.model.base_model.layers, self):
            for parameter in module.parameters():
                stored_dtype = torch.float32 if parameter.requires_grad else dtype
                if parameter.dtype != stored_dtype:  # not `module.to`, which would round the rotary buffers
                    parameter.data = parameter.data.to(mesh.device_type).to(stored_dtype)
            fully_shard(module, mesh=mesh, mp_policy=precision, reshard_after_forward=module is not self)
        return self

    def list_exported_weights(self, dtype: torch.dtype) -> dict[str, tuple[torch.Size, Callable[[], Tensor]]]:
        """Return each weight of the sharded model under its stock name, with adapters merged.

        A value is the shape, and a collective that gathers the whole tensor in `dtype`. A tied weight
        appears once.
        """
        adapted_layers = self.adapters.layers if self.adapters else {}

        def gather_weight(name: str) -> Tensor:
            if layer := adapted_layers.get(name.removesuffix(".base_layer.weight")):
                return layer.gather_merged_weight(dtype)
            weight: Tensor = self.model.get_parameter(name).detach().to(dtype).full_tensor()
            return weight

        return {
            name.replace(".base_layer.", "."): (parameter.shape, partial(gather_weight, name))
            for name, parameter in self.model.named_parameters()
            if not (self.adapters and parameter.requires_grad)
        }

    def _wrap_layers(self, transform: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
        for index, layer in enumerate(self.model.base_model.layers):
            layer.forward = partial(run_layer, partial(transform(type(layer).forward), layer), index)
