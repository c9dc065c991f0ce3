"""The objective written out plainly: one row for each turn, stock attention, all logits."""

import numpy as np
import torch
from torch.distributed.tensor import DTensor, distribute_tensor
from transformers import AutoModelForCausalLM

from elision.rollout import tree
from elision.trainer.advantages import Advantages
from elision.trainer.grpo import Grpo
from tests.models import stock_logprobs, stock_model


def plain_gradient(path, reference, groups, sampling, beta, temperature, model=None):
    model, losses = model or AutoModelForCausalLM.from_pretrained(path), []
    for group in (group for group in groups if len(group) > 1):
        rewards, task_rewards = np.array([(episode.reward, episode.task_reward) for episode in group]).T
        spread = max(task_rewards.std(ddof=1), rewards.std(ddof=1), 0.02)
        for episode in group:
            for index, turn in enumerate(episode.turns):
                advantage = (episode.reward - rewards.mean()) / spread
                if sampling == "partial":
                    advantage = 0
                    if not turn.omits:
                        continue
                if sampling != "tree" and turn.omits:
                    partials = sum(other.omits for other in episode.turns)
                    advantage += (episode.task_reward - task_rewards.mean()) / spread / partials
                row = tree.context(episode.turns, index), turn.sampled_ids, temperature
                logprobs = stock_logprobs(model, *row)
                ratio = (logprobs - torch.tensor(turn.logprobs)).clamp(-5, 5).exp()
                ratio = ratio.clamp(max=1.2) if advantage >= 0 else ratio.clamp(0.8, 3)
                gap = (stock_logprobs(stock_model(reference), *row).detach() - logprobs).clamp(-5, 5)
                losses.append(-ratio * advantage + beta * (gap.exp() - gap - 1))
    loss = torch.cat(losses).mean()
    loss.backward()
    return loss.item(), {name: p.grad for name, p in model.named_parameters() if p.requires_grad}


def plain_preference(path, reference, groups, method, temperature):
    model, episodes = AutoModelForCausalLM.from_pretrained(path), method.select(groups)

    def logprob(model, episode):
        rows = ((tree.context(episode.turns, n), turn.sampled_ids) for n, turn in enumerate(episode.turns))
        return sum(stock_logprobs(model, *row, temperature).sum() for row in rows)

    ratios = [logprob(model, e) - logprob(stock_model(reference), e).detach() for e in episodes]
    (loss := method.loss(episodes, torch.stack(ratios))).backward()
    return loss.item(), {name: parameter.grad for name, parameter in model.named_parameters()}


def gradient_of(learner):
    parameters = learner.policy.model.named_parameters()
    return {name: p.grad.full_tensor().cpu() for name, p in parameters if p.requires_grad}


def randomize_adapters(model):
    """Give the adapters of a sharded or a plain model the same non-zero values."""
    generator = torch.Generator().manual_seed(0)
    for parameter in filter(lambda p: p.requires_grad, model.parameters()):
        values = 0.05 * torch.randn(parameter.shape, generator=generator)
        if isinstance(parameter, DTensor):
            values = distribute_tensor(values, parameter.device_mesh, parameter.placements)
        parameter.detach().copy_(values)


def compute_peft_gradient(path, groups, lora, beta=0.05):
    """Compute GRPO's gradient with PEFT's own layers, on one plain sequence for each turn."""
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules=lora.target_modules)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(path), config).get_base_model()
    randomize_adapters(model)
    return plain_gradient(path, path, groups, "tree", beta, 0.6, model)


def compute_lora_gradient(learner, groups, beta=0.05):
    randomize_adapters(learner.policy.model)
    metrics = learner.reinforce(groups, Advantages(), Grpo(beta=beta, temperature=0.6))
    return metrics["loss"], gradient_of(learner)


def assert_same(ours, plain, tolerance=1e-4):
    """Equal loss, and every tensor's gradient equal relative to its own largest element."""
    (loss, gradient), (plain_loss, plain_gradient) = ours, plain
    assert abs(loss - plain_loss) < tolerance
    assert gradient.keys() == plain_gradient.keys()
    for name, expected in plain_gradient.items():
        assert (gradient[name] - expected).abs().max() < tolerance * expected.abs().max(), name
