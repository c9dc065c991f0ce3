"""Decomposes attention over a packed forest into calls of causal attention kernels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from elision.trainer.attention_kernels import (
    CpuFlashKernel,
    EfficientKernel,
    Kernel,
    VarlenFlashKernel,
)
from elision.trainer.packing import Indices

MAX_GATHERED_KEYS = 1 << 16
"""The most keys that one call gathers, unless a single path is longer. It bounds the temporary memory."""


class KernelCall(NamedTuple):
    """The attention of some queries of a micro-batch to some of its keys."""

    kernel: Kernel
    queries: slice
    keys: slice | Tensor
    is_first: bool
    """Whether no earlier call has these queries. Otherwise earlier calls have had all of them."""


class Segment(NamedTuple):
    """The tokens `start:stop`, each the parent of the next, down to a leaf."""

    start: int
    stop: int
    path: Indices
    """The indices of all tokens from the root to the leaf. The segment's own tokens are the last."""


def plan_attention(ends: Indices, device: torch.device, dtype: torch.dtype) -> list[KernelCall]:
    """Return calls that cover each pair of a query and a visible key once. `ends` is `Pack.ends`."""
    if device.type == "cpu":
        return plan_edges(ends, CpuFlashKernel())
    if dtype == torch.float32:
        return plan_edges(ends, EfficientKernel())
    return list(plan_varlen(find_segments(ends), device))


def plan_edges(ends: Indices, kernel: Kernel) -> list[KernelCall]:
    """Make one call for each run of tokens without a fork: its keys against its whole subtree's queries.

    The kernel's causal mask is aligned at the top left, so the queries below the run see all of its keys.
    Nothing is copied, but a query is merged once for each fork above it.
    """
    bounds = [0, *(np.flatnonzero(np.diff(ends)) + 1).tolist(), len(ends)]
    calls, tree_end = [], 0
    for start, stop in pairwise(bounds):
        end = int(ends[start])
        calls.append(KernelCall(kernel, slice(start, end), slice(start, stop), is_first=start == tree_end))
        tree_end = max(tree_end, end)
    return calls


def find_segments(ends: Indices) -> list[Segment]:
    """Split the forest after each leaf."""
    stops = np.flatnonzero(ends == np.arange(1, len(ends) + 1)) + 1
    segments, path = [], np.empty(0, np.int64)
    for start, stop in pairwise([0, *stops.tolist()]):
        path = np.concatenate([path[ends[path] > start], np.arange(start, stop)])
        segments.append(Segment(start, stop, path))
    return segments


def plan_varlen(segments: Sequence[Segment], device: torch.device) -> Iterator[KernelCall]:
    """Treat each segment as a sequence whose keys are gathered from its path, so no query is merged."""
    for batch in _batch_segments(segments):
        query_counts = [segment.stop - segment.start for segment in batch]
        key_counts = [len(segment.path) for segment in batch]
        query_offsets, key_offsets = (
            torch.tensor([*accumulate(counts, initial=0)], dtype=torch.int32, device=device)
            for counts in (query_counts, key_counts)
        )
        kernel = VarlenFlashKernel(query_offsets, key_offsets, max(query_counts), max(key_counts))
        keys = torch.from_numpy(np.concatenate([segment.path for segment in batch])).to(device)
        yield KernelCall(kernel, slice(batch[0].start, batch[-1].stop), keys, is_first=True)


def _batch_segments(segments: Sequence[Segment]) -> list[list[Segment]]:
    batches: list[list[Segment]] = []
    key_count = MAX_GATHERED_KEYS
    for segment in segments:
        key_count += len(segment.path)
        if key_count > MAX_GATHERED_KEYS:
            batches.append([])
            key_count = len(segment.path)
        batches[-1].append(segment)
    return batches
