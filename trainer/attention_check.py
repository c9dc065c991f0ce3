"""Checks the device's fused attention kernels against masked attention, as they differ by GPU and release."""

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention

from elision.rollout.errors import RunError
from elision.rollout.models import HeadShape
from elision.trainer.attention_plan import plan_attention
from elision.trainer.packing import Indices
from elision.trainer.tree_attention import LayerContext, TreeAttention, tree_attention

_ENDS = np.repeat([760, 500, 390, 500, 760, 900], [200, 90, 100, 110, 260, 140])
"""Two trees with nested forks, none of which is aligned with a kernel's blocks."""
_TOLERANCE = {torch.float32: 3e-3, torch.bfloat16: 3e-2}


def measure_attention_error(
    ends: Indices, shape: HeadShape, dtype: torch.dtype, device: torch.device
) -> float:
    """Return the largest relative error of the output and the three gradients, on random inputs."""
    generator, size = torch.Generator(device).manual_seed(0), len(ends)
    *inputs, grad = (
        torch.randn(1, size, heads, shape.width, generator=generator, device=device).to(dtype).transpose(1, 2)
        for heads in (shape.heads, shape.key_heads, shape.key_heads, shape.heads)
    )
    exact = [tensor.float().clone().requires_grad_() for tensor in inputs]
    inputs = [tensor.requires_grad_() for tensor in inputs]
    index = np.arange(size)
    mask = torch.from_numpy((index <= index[:, None]) & (index[:, None] < ends)).to(device)
    masked = scaled_dot_product_attention(exact[0], exact[1], exact[2], mask, enable_gqa=True)
    context = LayerContext(TreeAttention(plan_attention(ends, device, dtype)))
    fused = tree_attention(None, *inputs, None, layer_context=context, scaling=shape.width**-0.5)[0]
    actual = fused.transpose(1, 2), *torch.autograd.grad(fused, inputs, grad.transpose(1, 2))
    expected = masked, *torch.autograd.grad(masked, exact, grad.float())
    errors = [(result - other).norm() / other.norm() for result, other in zip(actual, expected, strict=True)]
    return float(torch.stack(errors).detach().max())


def check_attention(shape: HeadShape, dtype: torch.dtype, device: torch.device) -> None:
    if not (error := measure_attention_error(_ENDS, shape, dtype, device)) <= _TOLERANCE[dtype]:
        raise RunError(
            f"the learner's attention differs from masked attention by {error:.1%} on this device, so "
            f"training would be wrong: try another release of torch than {torch.__version__}"
        )
