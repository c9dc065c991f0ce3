from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from elision.rollout.errors import RunError
from elision.rollout.models import HeadShape
from elision.trainer import attention_plan
from elision.trainer.attention_check import check_attention, measure_attention_error
from elision.trainer.attention_kernels import CpuFlashKernel
from elision.trainer.attention_plan import find_segments, plan_attention, plan_edges, plan_varlen
from elision.trainer.packing import pack, plan
from tests.episodes import calls, episode_of
from tests.trainer.test_packing import rows_from, visible

CPU = torch.device("cpu")


def create_branching_pack(seed, segment_length=400):
    rng = np.random.default_rng(seed)
    contexts = [rng.integers(50, size=300)]
    for _ in range(6):
        parent = contexts[rng.integers(len(contexts))]
        suffix = rng.integers(50, size=rng.integers(1, segment_length))
        contexts.append(np.concatenate([parent[: rng.integers(len(parent))], suffix]))
    [rows] = plan(rows_from(episode_of([(context, [1])]) for context in contexts), 10**6)
    return pack(rows)


def get_varlen_mask(kernel):
    """Return the [queries, keys] mask that FlashAttention applies for the offsets in `kernel`."""
    query_counts, key_counts = (offsets.diff().tolist() for offsets in kernel[:2])
    assert (max(query_counts), max(key_counts)) == (kernel.max_query_count, kernel.max_key_count)
    sizes = zip(query_counts, key_counts, strict=True)
    return torch.block_diag(
        *(torch.ones(rows, columns).tril(columns - rows) for rows, columns in sizes)
    ).bool()


class MaskedKernel:
    """Stands in on a CPU for the GPU kernel whose mask it has."""

    def __init__(self, mask):
        self.mask = mask

    def compute_scores(self, query, key, scale):
        key = key.repeat_interleave(query.shape[1] // key.shape[1], 1)
        return (scale * torch.einsum("qhd,khd->hqk", query, key)).masked_fill(~self.mask, -torch.inf)

    def forward(self, inputs, scale):
        query, key, value = inputs
        scores = self.compute_scores(query, key, scale)
        value = value.repeat_interleave(query.shape[1] // key.shape[1], 1)
        return torch.einsum("hqk,khd->qhd", scores.softmax(-1), value), scores.logsumexp(-1).T

    @torch.enable_grad()
    def backward(self, grad, inputs, output, lse, scale):
        inputs = [tensor.detach().requires_grad_() for tensor in inputs]
        return torch.autograd.grad(self.forward(inputs, scale)[0], inputs, grad)


@given(st.lists(calls(), min_size=1, max_size=4), st.integers(1, 100))
def test_each_plan_covers_every_visible_pair_exactly_once(made, max_gathered_keys):
    [rows] = plan(rows_from(map(episode_of, made)), 10**6)
    batch = pack(rows)
    with patch.object(attention_plan, "MAX_GATHERED_KEYS", max_gathered_keys):
        varlen_calls = list(plan_varlen(find_segments(batch.ends), CPU))
    for call in varlen_calls:
        assert len(call.keys) <= max_gathered_keys or len(call.kernel.key_offsets) == 2
    indices = torch.arange(len(batch.ids))
    for kernel_calls in (varlen_calls, plan_edges(batch.ends, CpuFlashKernel())):
        counts = torch.zeros(len(indices), len(indices))
        for kernel, queries, keys, is_first in kernel_calls:
            assert counts[queries].any(1).tolist() == [not is_first] * len(indices[queries])
            top_left_mask = torch.ones(len(indices[queries]), len(indices[keys])).tril()
            mask = top_left_mask if isinstance(kernel, CpuFlashKernel) else get_varlen_mask(kernel)
            counts[queries].index_add_(1, indices[keys], mask.float())
        assert np.array_equal(counts, visible(batch))


def test_gradients_of_gathered_keys_are_summed_over_branches(monkeypatch):
    def plan_masked_calls(ends, device, dtype):
        kernel_calls = list(plan_varlen(find_segments(ends), device))
        assert len(kernel_calls) > 1
        return [call._replace(kernel=MaskedKernel(get_varlen_mask(call.kernel))) for call in kernel_calls]

    monkeypatch.setattr(attention_plan, "MAX_GATHERED_KEYS", 800)
    monkeypatch.setattr("elision.trainer.attention_check.plan_attention", plan_masked_calls)
    ends = create_branching_pack(0, segment_length=100).ends
    assert measure_attention_error(ends, HeadShape(4, 2, 16), torch.float32, CPU) < 1e-5


@pytest.mark.parametrize("seed", range(2))
def test_the_cpu_kernel_equals_masked_attention(seed):
    ends = create_branching_pack(seed).ends
    assert measure_attention_error(ends, HeadShape(4, 2, 16), torch.float32, CPU) < 1e-5


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_start_up_check_rejects_a_kernel_that_sees_other_branches(monkeypatch, dtype):
    check_attention(HeadShape(4, 2, 32), dtype, CPU)
    monkeypatch.setattr(
        "elision.trainer.attention_check.plan_attention",
        lambda ends, *rest: plan_attention(ends.clip(500), *rest),
    )
    with pytest.raises(RunError, match="differs from masked attention"):
        check_attention(HeadShape(4, 2, 32), dtype, CPU)
