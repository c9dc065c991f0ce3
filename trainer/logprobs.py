"""Log-probs of chosen tokens, with one chunk of logits alive at a time, in backward too."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from elision.trainer.fusion import fused

CHUNK_LOGITS = 1 << 26
"""The most logits held at once: 256 MB in float32."""
GPU_CHUNK_LOGITS = 4 * CHUNK_LOGITS
"""Each chunk costs a pass over the head's gradient."""


def token_logprobs(hidden: Tensor, head: Tensor, targets: Tensor, temperature: float) -> Tensor:
    """`hidden` is [targets, width] and `head` is [vocabulary, width]. The result is float32."""
    result: Tensor = _ChunkedLogprobs.apply(hidden, head, targets, temperature)
    return result


def _chunks(hidden: Tensor, head: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Each chunk of targets with its logits, in memory that the next one reuses."""
    size = max((GPU_CHUNK_LOGITS if head.is_cuda else CHUNK_LOGITS) // len(head), 1)
    memory = hidden.new_empty(min(size, len(hidden)), len(head))
    for start in range(0, len(hidden), size):
        chunk = slice(start, start + size)
        yield chunk, torch.matmul(hidden[chunk], head.T, out=memory[: len(hidden) - start])


def _normalize(logits: Tensor, temperature: float) -> Tensor:
    """In place, if they are float32."""
    logits = logits.float() if temperature == 1 else logits.float().div_(temperature)
    return torch.log_softmax(logits, -1, out=logits)


def _chosen(logits: Tensor, targets: Tensor, temperature: float) -> Tensor:
    return _normalize(logits, temperature).gather(1, targets[:, None])[:, 0]


def _slopes(logits: Tensor, targets: Tensor, temperature: float, grad: Tensor) -> Tensor:
    scale, probabilities = grad[:, None] / temperature, _normalize(logits, temperature).exp_()
    at_target = scale * (1 - probabilities.gather(1, targets[:, None]))
    return (
        probabilities.mul_(-scale).to(logits.dtype).scatter_(1, targets[:, None], at_target.to(logits.dtype))
    )


class _ChunkedLogprobs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, head: Tensor, targets: Tensor, temperature: float) -> Tensor:
        chosen = hidden.new_empty(len(hidden), dtype=torch.float32)
        for chunk, logits in _chunks(hidden, head):
            chosen[chunk] = fused(_chosen, head.device.type)(logits, targets[chunk], temperature)
        ctx.save_for_backward(hidden, head, targets)
        ctx.temperature = temperature
        return chosen

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        hidden, head, targets = ctx.saved_tensors
        grad_hidden = torch.empty_like(hidden)
        grad_head = torch.zeros_like(head, dtype=torch.float32) if ctx.needs_input_grad[1] else None
        for chunk, logits in _chunks(hidden, head):
            slopes = fused(_slopes, head.device.type)(logits, targets[chunk], ctx.temperature, grad[chunk])
            grad_hidden[chunk] = slopes @ head
            if grad_head is not None:
                grad_head += slopes.T @ hidden[chunk]
        return grad_hidden, None if grad_head is None else grad_head.to(head.dtype), None, None
