"""Estimates of what a learner rank holds on a GPU, in bytes, from a model's shape alone."""

import torch

from elision.rollout.gpu_memory import CUDA_OVERHEAD_BYTES, Parts
from elision.rollout.model_shape import Shape
from elision.trainer.activations import ActivationPlan
from elision.trainer.attention_plan import MAX_GATHERED_KEYS
from elision.trainer.logprobs import GPU_CHUNK_LOGITS
from elision.trainer.settings import LearnerSettings

_FRAGMENTATION = 0.05


def _itemsize(dtype: str) -> int:
    return int(getattr(torch, dtype).itemsize)


def sharded_state(
    parameters: float, dtype: str, ranks: int, reference: bool, adapter_parameters: float = 0
) -> Parts:
    """What each of the `ranks` that shard the model holds whatever it computes."""
    trained = (adapter_parameters or parameters) / ranks
    frozen_bytes = _itemsize(dtype) * parameters / ranks
    parts = {"master_weights": 4 * trained, "gradients": 4 * trained, "adam": 8 * trained}
    if adapter_parameters:  # the frozen base is also the reference policy
        return parts | {"frozen_weights": frozen_bytes}
    return parts | {"reference_model": frozen_bytes * reference}


def learner_rank(shape: Shape, settings: LearnerSettings, ranks: int, reference: bool) -> Parts:
    """The least memory for the largest micro-batch. One context of full length is never split."""
    token_count = max(settings.pack_tokens, settings.max_context)
    plan = plan_activations(shape, settings, ranks, reference, 0, token_count)
    return estimate_peak(shape, settings, ranks, reference, token_count, plan)


def plan_activations(
    shape: Shape, settings: LearnerSettings, ranks: int, reference: bool, memory_bytes: int, token_count: int
) -> ActivationPlan:
    """Checkpoint and offload, as far as `settings` allow, the fewest layers that meet the memory target.

    `memory_bytes` is the rank's share of its GPU.
    """
    if not (settings.activation_checkpointing or settings.activation_offload):
        return ActivationPlan()
    plans = [ActivationPlan(count) for count in range(shape.layers + 1)]
    if settings.activation_offload:
        plans += [ActivationPlan(shape.layers, count + 1) for count in range(shape.layers)]

    def meets_target(plan: ActivationPlan) -> bool:
        peak = estimate_peak(shape, settings, ranks, reference, token_count, plan)
        return sum(peak.values()) <= settings.memory_target * memory_bytes

    return next(filter(meets_target, plans), plans[-1])


def estimate_peak(
    shape: Shape,
    settings: LearnerSettings,
    ranks: int,
    reference: bool,
    token_count: int,
    plan: ActivationPlan,
) -> Parts:
    """Return the memory of a rank at the peak of a micro-batch's backward pass."""
    size, shard_ranks = _itemsize(settings.dtype), min(settings.shard_ranks or ranks, ranks)
    # As if every linear layer had an adapter.
    adapter_parameters = settings.lora.rank * shape.linear_features if settings.lora else 0
    is_trained = not settings.lora
    root = (
        shape.parameters - shape.layers * shape.layer_parameters
    )  # embeddings and head, gathered throughout
    head = shape.vocabulary * shape.width
    layer, checkpoint, workspace = (token_count * part for part in _estimate_token_bytes(shape, settings))
    if settings.gpu:
        # The MLP's activations are freed before the backward pass of attention, which needs this much.
        attention_bytes = _estimate_attention_workspace(shape, size, token_count)
        workspace = max(workspace, attention_bytes - 3 * size * shape.mlp_width * token_count)
    stored = (shape.layers - plan.checkpointed_layers) * layer
    stored += (plan.checkpointed_layers - plan.offloaded_layers) * checkpoint
    # With several ranks, the next layer is prefetched through a buffer.
    gathered_layers = 3 if shard_ranks > 1 else 1
    phases: list[Parts] = [
        {  # the head, whose gradient is summed in float32
            "gradients_in_use": is_trained * (4 + size) * head,
            "activations": stored + token_count * (4 + 5 * size) * shape.width,
            "logits": (size + 4) * min(GPU_CHUNK_LOGITS, token_count * shape.vocabulary),
        },
        {  # the last layer
            "gradients_in_use": is_trained * (size * head + (size + 8) * shape.layer_parameters),
            "activations": stored + workspace + layer * (plan.checkpointed_layers == shape.layers),
        },
        # The reduction of the embeddings' gradient, in float32.
        {"gradients_in_use": is_trained * (size + 4 + 4 / shard_ranks) * root},
    ]
    parts = sharded_state(shape.parameters, settings.dtype, shard_ranks, reference, adapter_parameters)
    parts["weights_in_use"] = size * (root + gathered_layers * shape.layer_parameters)
    parts |= {"gradients_in_use": 0, "activations": 0, "logits": 0}
    parts |= max(phases, key=lambda phase: sum(phase.values()))
    return parts | {"runtime": CUDA_OVERHEAD_BYTES + _FRAGMENTATION * sum(parts.values())}


def _estimate_token_bytes(shape: Shape, settings: LearnerSettings) -> tuple[int, int, int]:
    """For one token: what a layer saves, what its checkpoint holds, and the workspace of its backward."""
    size, (heads, key_heads, head_width) = _itemsize(settings.dtype), shape.attention
    queries, keys = heads * head_width, key_heads * head_width
    checkpoint = size * (shape.width + queries) + 4 * heads
    # Two norms' inputs and outputs, queries and keys before and after their norms, values and the output.
    layer = size * (4 * shape.width + 3 * queries + 3 * keys + 3 * shape.mlp_width) + 4 * heads
    if not settings.gpu:  # without compilation, norms also keep float32 copies, and the MLP its activation
        layer += 4 * (2 * shape.width + queries + keys) + size * shape.mlp_width
    return layer, checkpoint, size * (2 * shape.width + shape.mlp_width)


def _estimate_attention_workspace(shape: Shape, size: int, token_count: int) -> int:
    heads, key_heads, head_width = shape.attention
    queries, keys = heads * head_width, key_heads * head_width
    # The gradients of the output and the queries, their float32 accumulators, and the residual's gradient.
    token_bytes = (3 * size + 4) * queries + 8 * keys + size * shape.width
    # Gathered keys and values, and their gradients, which FlashAttention first computes for each query head.
    key_bytes = 2 * size * (2 * keys + queries)
    return token_count * token_bytes + max(token_count, MAX_GATHERED_KEYS) * key_bytes
