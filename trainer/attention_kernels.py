"""torch's fused attention kernels behind one interface that exposes the log-sum-exp.

Queries and outputs are [queries, heads, head_dim], keys and values are [keys, key_heads, head_dim], and the
log-sum-exp is [queries, heads] in float32.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

_aten = torch.ops.aten
_EFFICIENT_LSE_ALIGNMENT = 32

type Gradients = tuple[Tensor, Tensor, Tensor]
"""The gradients of the query, the key and the value."""


class Inputs(NamedTuple):
    query: Tensor
    key: Tensor
    value: Tensor


class Kernel(Protocol):
    def forward(self, inputs: Inputs, scale: float) -> tuple[Tensor, Tensor]:
        """Return the output and the log-sum-exp of each query's scores."""

    def backward(self, grad: Tensor, inputs: Inputs, output: Tensor, lse: Tensor, scale: float) -> Gradients:
        """Return the share of the gradient that is due to these keys.

        `output` and `lse` may be those of attention over a superset of the keys.
        """


def _to_batch(*tensors: Tensor) -> list[Tensor]:
    """View each [tokens, heads, ...] tensor as [1, heads, tokens, ...]."""
    return [tensor.unsqueeze(0).transpose(1, 2) for tensor in tensors]


def _from_batch(tensor: Tensor) -> Tensor:
    return tensor[0].transpose(0, 1)


def _create_dropout_state(device: torch.device) -> Tensor:
    """The backward kernels require a random state, which they do not read without dropout."""
    return torch.empty((), dtype=torch.int64, device=device)


class CpuFlashKernel:
    """Causal attention on a CPU, with the mask aligned at the top left."""

    def forward(self, inputs: Inputs, scale: float) -> tuple[Tensor, Tensor]:
        output, lse = _aten._scaled_dot_product_flash_attention_for_cpu(
            *_to_batch(*inputs), 0.0, True, scale=scale
        )
        return _from_batch(output), _from_batch(lse)

    def backward(self, grad: Tensor, inputs: Inputs, output: Tensor, lse: Tensor, scale: float) -> Gradients:
        query, key, value = _aten._scaled_dot_product_flash_attention_for_cpu_backward(
            *_to_batch(grad, *inputs, output, lse), 0.0, True, scale=scale
        )
        return _from_batch(query), _from_batch(key), _from_batch(value)


class EfficientKernel:
    """Causal attention on a GPU, with the mask aligned at the top left. It is the only one for float32."""

    def forward(self, inputs: Inputs, scale: float) -> tuple[Tensor, Tensor]:
        output, lse, *_ = _aten._scaled_dot_product_efficient_attention(
            *_to_batch(*self._repeat_key_heads(inputs)), None, True, 0.0, True, scale=scale
        )
        return _from_batch(output), _from_batch(lse)[: len(inputs.query)]

    def backward(self, grad: Tensor, inputs: Inputs, output: Tensor, lse: Tensor, scale: float) -> Gradients:
        padded_lse = pad(_to_batch(lse)[0], (0, -len(lse) % _EFFICIENT_LSE_ALIGNMENT), value=torch.inf)
        state = _create_dropout_state(torch.device("cpu"))
        query, key, value, _ = _aten._scaled_dot_product_efficient_attention_backward(
            *_to_batch(grad, *self._repeat_key_heads(inputs)),
            None,
            *_to_batch(output),
            padded_lse.contiguous(),
            state,
            state,
            0.0,
            [True, True, True, False],
            True,
            scale=scale,
        )
        key, value = (
            _from_batch(part).unflatten(1, (inputs.key.shape[1], -1)).sum(2) for part in (key, value)
        )
        return _from_batch(query), key, value

    @staticmethod
    def _repeat_key_heads(inputs: Inputs) -> Inputs:
        query, key, value = inputs
        repeats = query.shape[1] // key.shape[1]
        return Inputs(query, key.repeat_interleave(repeats, 1), value.repeat_interleave(repeats, 1))


class VarlenFlashKernel(NamedTuple):
    """FlashAttention over consecutive sequences, each with a causal mask aligned at the bottom right."""

    query_offsets: Tensor  # [sequences + 1] int32
    key_offsets: Tensor  # [sequences + 1] int32
    max_query_count: int
    max_key_count: int

    def forward(self, inputs: Inputs, scale: float) -> tuple[Tensor, Tensor]:
        output, lse, *_ = _aten._flash_attention_forward(*inputs, *self, 0.0, True, False, scale=scale)
        return output, lse.T

    def backward(self, grad: Tensor, inputs: Inputs, output: Tensor, lse: Tensor, scale: float) -> Gradients:
        state = _create_dropout_state(grad.device)
        gradients: Gradients = _aten._flash_attention_backward(
            grad, *inputs, output, lse.T.contiguous(), *self, 0.0, True, state, state, scale=scale
        )
        return gradients
