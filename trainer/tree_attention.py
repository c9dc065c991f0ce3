"""Attention over a packed forest, in which a token sees its ancestors and nothing else."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from elision.trainer.attention_kernels import Gradients, Inputs
from elision.trainer.attention_plan import KernelCall

NAME = "elision_tree"


class TreeAttention:
    """The attention of one micro-batch, which all layers share.

    torch.compile guards on the contents of a list argument, but not on unread attributes of an object.
    """

    def __init__(self, calls: Sequence[KernelCall]) -> None:
        self._calls = calls
        # Rounding in 16 bits would accumulate over the calls that share a query.
        is_merged = not all(call.is_first for call in calls)
        self._accumulation_dtype = torch.float32 if is_merged else None

    def forward(self, inputs: Inputs, scale: float) -> tuple[Tensor, Tensor]:
        """Return the output and the log-sum-exp. Calls that share a query are merged by their log-sum-exp."""
        output = inputs.query.new_empty(inputs.query.shape, dtype=self._accumulation_dtype)
        lse = output.new_empty(output.shape[:2], dtype=torch.float32)
        for call in self._calls:
            rows = call.queries
            part, part_lse = call.kernel.forward(_select_inputs(inputs, call), scale)
            if call.is_first:
                output[rows], lse[rows] = part, part_lse
            else:
                output[rows].lerp_(part.float(), torch.sigmoid(part_lse - lse[rows])[..., None])
                lse[rows] = torch.logaddexp(lse[rows], part_lse)
        return output.to(inputs.query.dtype), lse

    def backward(self, grad: Tensor, inputs: Inputs, output: Tensor, lse: Tensor, scale: float) -> Gradients:
        """Given the merged `output` and `lse`, each kernel's backward is its share of the gradient."""
        query, key, value = inputs
        grad_query = query.new_empty(query.shape, dtype=self._accumulation_dtype)
        grad_key, grad_value = (part.new_zeros(part.shape, dtype=torch.float32) for part in (key, value))
        for call in self._calls:
            rows = call.queries
            query_part, *parts = call.kernel.backward(
                grad[rows], _select_inputs(inputs, call), output[rows], lse[rows], scale
            )
            if call.is_first:
                grad_query[rows] = query_part
            else:
                grad_query[rows].add_(query_part)
            for total, part in zip((grad_key, grad_value), parts, strict=True):
                if isinstance(call.keys, slice):
                    total[call.keys].add_(part)
                else:
                    total.index_add_(0, call.keys, part.float())
        return grad_query.to(query.dtype), grad_key.to(key.dtype), grad_value.to(value.dtype)


def _select_inputs(inputs: Inputs, call: KernelCall) -> Inputs:
    return Inputs(inputs.query[call.queries], inputs.key[call.keys], inputs.value[call.keys])


class AttentionCache:
    """Holds one layer's attention output from its forward pass, so that its recomputation skips the kernels.

    `pack` and `unpack` are saved-tensor hooks, which may move the tensors to host memory.
    """

    def __init__(self, pack: Callable[[Tensor], Any], unpack: Callable[[Any], Tensor]) -> None:
        self._pack, self._unpack = pack, unpack
        self._packed: list[Any] = []

    def get_or_compute(self, compute: Callable[[], Sequence[Tensor]]) -> Sequence[Tensor]:
        if self._packed:
            packed, self._packed = self._packed, []
            return [self._unpack(item) for item in packed]
        tensors = compute()
        self._packed = [self._pack(tensor.detach()) for tensor in tensors]
        return tensors


class _TreeAttentionFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, tree: TreeAttention, cache: AttentionCache | None, scale: float, *tensors: Tensor
    ) -> Tensor:
        def compute() -> tuple[Tensor, Tensor]:
            return tree.forward(Inputs(*tensors), scale)

        output, lse = cache.get_or_compute(compute) if cache else compute()
        ctx.save_for_backward(*tensors, output, lse)
        ctx.tree, ctx.scale = tree, scale
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *tensors, output, lse = ctx.saved_tensors
        return (
            None,
            None,
            None,
            *ctx.tree.backward(grad.contiguous(), Inputs(*tensors), output, lse, ctx.scale),
        )


class LayerContext:
    """What a decoder layer passes through to `tree_attention`."""

    def __init__(self, tree: TreeAttention, cache: AttentionCache | None = None) -> None:
        self.tree, self.cache = tree, cache


# The calls differ with each micro-batch, so they stay outside the compiled layer.
@torch.compiler.disable  # type: ignore[untyped-decorator]
def tree_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _: None,
    *,
    layer_context: LayerContext,
    scaling: float,
    **__: Any,
) -> tuple[Tensor, None]:
    """Map [1, heads, tokens, head_dim] inputs to a [1, tokens, heads, head_dim] output, for transformers."""
    tensors = (tensor.squeeze(0).transpose(0, 1).contiguous() for tensor in (query, key, value))
    output = _TreeAttentionFunction.apply(layer_context.tree, layer_context.cache, scaling, *tensors)
    return output.unsqueeze(0), None


AttentionInterface.register(NAME, tree_attention)
