"""Attention for one step of continuous batching: some rows decode a token, others read their prompt."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention as attend
from transformers import AttentionInterface

NAME = "elision_cached"


class Decode:
    """The first rows of `states`, each of which gets a token at its position."""

    def __init__(self, states: Tensor, positions: list[int]) -> None:
        self.positions, self.size = positions, len(positions)
        width, device = max(positions) + 1, states.device
        self._states = states[:, :, : self.size, :, :width]  # [layers, 2, rows, kv_heads, tokens, head_dim]
        self._row_indices = torch.arange(self.size, device=device)
        self._token_indices = torch.tensor(positions, device=device)
        future = torch.arange(width, device=device) > self._token_indices.view(-1, 1, 1, 1)
        self._mask = states.new_zeros(future.shape).masked_fill_(future, -torch.inf)

    def attend(self, layer: int, queries: Tensor, fresh: Tensor, scale: float) -> Tensor:
        # Not `scatter_`, which on a CPU converts the whole of a bfloat16 tensor to float32 and back.
        self._states[layer][:, self._row_indices, :, self._token_indices] = fresh.transpose(0, 1)
        keys, values = self._states[layer]
        # The heads that share a key head stand in for a query's length, so those keys are read once.
        grouped = queries.reshape(self.size, keys.shape[1], -1, keys.shape[3])
        return attend(grouped, keys, values, self._mask, scale=scale).flatten(1, 2)


@dataclass(slots=True)
class Prefill:
    """A row that takes `cached` tokens from `source`, and computes `size` more."""

    row: Tensor  # [layers, 2, kv_heads, tokens, head_dim], as is `source`
    size: int
    cached: int = 0
    source: Tensor | None = None

    @property
    def positions(self) -> range:
        return range(self.cached, self.cached + self.size)

    def attend(self, layer: int, queries: Tensor, fresh: Tensor, scale: float) -> Tensor:
        cached, length = self.cached, self.cached + self.size
        row = self.row[layer, :, :, :length]
        if self.source is not None:
            row[:, :, :cached] = self.source[layer, :, :, :cached]
        row[:, :, cached:] = fresh.transpose(1, 2)
        mask = row.new_full((self.size, length), -torch.inf).triu_(cached + 1) if cached else None
        # Key heads are the batch. With a mask, `enable_gqa` would make a GPU hold every score.
        grouped = queries.transpose(0, 1).unflatten(0, (row.shape[1], -1))
        keys, values = row.unsqueeze(2).expand(-1, -1, grouped.shape[1], -1, -1)
        output = attend(grouped, keys, values, mask, is_causal=not cached, scale=scale)
        return output.flatten(0, 1).transpose(0, 1)


def cached_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _: None,
    *,
    parts: list[Decode | Prefill],
    scaling: float,
    **__: Any,
) -> tuple[Tensor, None]:
    """The parts go in order, since a prefill's source may be a row that an earlier one fills in this pass."""
    sizes = [part.size for part in parts]
    queries = query[0].transpose(0, 1).split_with_sizes(sizes)  # each [tokens, heads, head_dim]
    # The new keys and values, each [2, tokens, kv_heads, head_dim].
    fresh = torch.cat([key, value]).transpose(1, 2).split_with_sizes(sizes, 1)
    outputs = [
        part.attend(module.layer_idx, own, new, scaling)
        for part, own, new in zip(parts, queries, fresh, strict=True)
    ]
    return torch.cat(outputs)[None], None


AttentionInterface.register(NAME, cached_attention)
