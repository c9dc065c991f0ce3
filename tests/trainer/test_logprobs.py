import subprocess
import sys

import torch

from elision.trainer import logprobs

PEAK = """
import resource, sys, torch
from elision.trainer.logprobs import token_logprobs
hidden, head = torch.randn(32768, 2, requires_grad=True), torch.randn(151936, 2, requires_grad=True)
def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
before = peak()
token_logprobs(hidden, head, torch.randint(151936, (32768,)), 1.0).sum().backward()
assert hidden.grad.abs().sum(1).count_nonzero() == 32768
print(peak() - before)
"""


def test_chunks_give_the_values_and_gradients_of_whole_logits(monkeypatch):
    monkeypatch.setattr(logprobs, "CHUNK_LOGITS", 7 * 50)
    torch.manual_seed(0)
    inputs = torch.randn(23, 8, requires_grad=True), torch.randn(50, 8, requires_grad=True)
    targets, weights = torch.randint(50, (23,)), torch.randn(23)
    ours = logprobs.token_logprobs(*inputs, targets, 0.6)
    whole = (inputs[0] @ inputs[1].T / 0.6).log_softmax(-1)[range(23), targets]
    torch.testing.assert_close(ours, whole)
    torch.testing.assert_close(*(torch.autograd.grad(result, inputs, weights) for result in (ours, whole)))


def test_qwen3s_logits_at_32k_tokens_are_never_held_at_once():
    """They would take 20 GB."""
    output = subprocess.run([sys.executable, "-c", PEAK], capture_output=True, text=True, check=True).stdout
    assert int(output) < 1.5e9
