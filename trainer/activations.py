"""Selective activation checkpointing: a decoder layer is recomputed in backward, except its attention."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import save_on_cpu, saved_tensors_hooks
from torch.utils.checkpoint import checkpoint

from elision.trainer.tree_attention import AttentionCache, LayerContext, TreeAttention


class ActivationPlan(NamedTuple):
    """Counts of layers, from the first. The backward pass frees the last layers' activations earliest."""

    checkpointed_layers: int = 0
    """These keep only their input and their attention's output."""
    offloaded_layers: int = 0
    """Of the checkpointed layers, these keep both in host memory."""


def run_layer(
    forward: Callable[..., Tensor],
    index: int,
    hidden: Tensor,
    *,
    tree: TreeAttention,
    activation_plan: ActivationPlan,
    **kwargs: Any,
) -> Tensor:
    """Run the `forward` of the decoder layer at `index` as `activation_plan` prescribes."""
    if not torch.is_grad_enabled():
        return forward(hidden, layer_context=LayerContext(tree), **kwargs)
    if not hidden.requires_grad:  # after frozen embeddings, the first layer would need its own compilation
        hidden = hidden.detach().requires_grad_()
    if index >= activation_plan.checkpointed_layers:
        return forward(hidden, layer_context=LayerContext(tree), **kwargs)
    hooks = (
        save_on_cpu(pin_memory=hidden.is_cuda)
        if index < activation_plan.offloaded_layers
        else saved_tensors_hooks(Tensor.detach, lambda tensor: tensor)
    )
    context = LayerContext(tree, AttentionCache(hooks.pack_hook, hooks.unpack_hook))
    with hooks:  # they apply to `hidden` alone: `checkpoint` intercepts what the layer saves
        output: Tensor = checkpoint(
            forward, hidden, use_reentrant=False, preserve_rng_state=False, layer_context=context, **kwargs
        )
    return output
