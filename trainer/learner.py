"""One rank of the learner: an optimiser step on packed trees, for the cold start, GRPO or a preference."""

import gc
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

from elision.rollout.episode import Episode, Group
from elision.rollout.errors import RunError
from elision.rollout.gpu_memory import limit_gpu_memory
from elision.rollout.model_shape import Shape
from elision.trainer import memory, packing
from elision.trainer.advantages import Advantages
from elision.trainer.attention_check import check_attention
from elision.trainer.grpo import Grpo, diagnostics
from elision.trainer.packing import Pack
from elision.trainer.preference import Preference
from elision.trainer.rows import Row, rows_by_episode, rows_of
from elision.trainer.scorer import Scorer
from elision.trainer.settings import LearnerSettings


class Learner:
    """Every rank of the process group makes the same calls with the same data, and computes its share.

    A step's loss is the sum over its sampled tokens divided by their number, so the gradient depends on
    neither the ranks nor the packing.
    """

    def __init__(self, model: str | Path, settings: LearnerSettings, reference: Path | None = None) -> None:
        self.settings = settings
        self.passes = 0
        self.device = torch.device("cuda" if settings.gpu else "cpu")
        self.dtype: torch.dtype = getattr(torch, settings.dtype)
        memory_bytes = limit_gpu_memory(settings.gpu_fraction) if settings.gpu else 0
        mesh = create_mesh(self.device.type, settings.shard_ranks, dist.group.WORLD)
        self.shard_index = mesh.get_local_rank(mesh.ndim - 1)
        self.policy = Scorer(model, settings.max_context)
        shape = Shape.from_model(self.policy.model)
        self._horizon = shape.layer_parameters / (2 * shape.attention.heads * shape.attention.width)
        if settings.gpu:
            check_attention(shape.attention, self.dtype, self.device)
        if settings.lora:
            self.policy.add_adapters(settings.lora)
        self.policy.shard(mesh, self.dtype)
        self.policy.plan_activations = partial(
            memory.plan_activations, shape, settings, dist.get_world_size(), bool(reference), memory_bytes
        )
        self._reference: Scorer | None = None
        if reference and settings.lora:
            if Path(reference) != Path(model):
                raise ValueError(f"with LoRA the reference must be the base model {model}, not {reference}")
            self._reference = self.policy
        elif reference:
            self._reference = Scorer(reference, settings.max_context).requires_grad_(False)
            self._reference.shard(mesh, self.dtype)
        self.optimizer = torch.optim.AdamW(
            [parameter for parameter in self.policy.parameters() if parameter.requires_grad],
            betas=(0.9, 0.95),
            weight_decay=settings.weight_decay,
            fused=True,
        )

    def close(self) -> None:
        """Free the weights and the optimizer state, even if something still refers to this learner."""
        del self.policy, self._reference, self.optimizer
        gc.collect()  # FSDP's hooks and the layers' wrappers form reference cycles
        torch.cuda.empty_cache()

    def imitate(self, episodes: Sequence[Episode]) -> dict[str, float]:
        """Compute the gradient of the cross-entropy on the agent's tokens."""
        return self._backward(rows_by_episode(episodes), lambda pack: {"loss": -self.policy(pack)})

    def reinforce(self, groups: Sequence[Group], advantages: Advantages, grpo: Grpo) -> dict[str, float]:
        """Compute the gradient of GRPO. A group of one episode has no baseline, and is left out."""
        rows = [
            row
            for group in groups
            if len(group) > 1
            for episode, by_turn in zip(group, advantages.of(group), strict=True)
            for row in rows_of(episode.turns, by_turn, advantages.sampling)
        ]

        def terms(pack: Pack) -> dict[str, Tensor]:
            reference = self._infer_reference(pack, grpo.temperature) if self._reference else None
            logprobs = self.policy(pack, grpo.temperature)
            # Under `full`, no generator ever scored these contexts.
            old = logprobs.detach() if advantages.sampling == "full" else self._tensor(pack.logprobs)
            reference = logprobs.detach() if reference is None else reference
            return grpo.terms(logprobs, old, reference, self._tensor(pack.advantages))

        return self._backward(rows, terms)

    def prefer(self, groups: Sequence[Group], method: Preference, temperature: float) -> dict[str, float]:
        """Compute the gradient of a loss on episodes' log-ratios.

        An episode may lie in several packs and on several ranks. So a first pass sums its log-ratio, and a
        second weighs its tokens by the loss's slope there.
        """
        episodes = method.select(groups)
        rows = rows_by_episode(episodes)
        sampled = sum(len(row.sampled) for row in rows)

        def owners(pack: Pack) -> Tensor:
            return self._tensor(pack.advantages).long()

        log_ratios = torch.zeros(len(episodes), dtype=torch.float64, device=self.device)
        for pack in self.iterate_packs(rows):
            by_token = infer(self.policy, pack, temperature) - self._infer_reference(pack, temperature)
            log_ratios.index_add_(0, owners(pack), by_token.double())
        dist.all_reduce(log_ratios)
        log_ratios.requires_grad_()
        loss = method.loss(episodes, log_ratios) if episodes else log_ratios.sum()
        slopes = torch.autograd.grad(loss, log_ratios)[0].float() * sampled

        def terms(pack: Pack) -> dict[str, Tensor]:
            logprobs, old = self.policy(pack, temperature), self._tensor(pack.logprobs)
            return {"loss": logprobs * slopes[owners(pack)], **diagnostics(logprobs, old)}

        return self._backward(rows, terms) | {
            "loss": loss.item(),
            "kl": log_ratios.sum().item() / max(sampled, 1),
        }

    def update(self, learning_rate: float) -> float:
        """Apply the gradient, and return its norm before clipping."""
        norm: Any = torch.nn.utils.clip_grad_norm_(self.policy.parameters(), self.settings.max_grad_norm)
        norm = norm.full_tensor()
        if not norm.isfinite():
            raise RunError("the learner's gradient is not finite, so the step was not taken")
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        return float(norm)

    def _infer_reference(self, pack: Pack, temperature: float) -> Tensor:
        with self.policy.adapters.use_base_model() if self.policy.adapters else nullcontext():
            return infer(self._reference, pack, temperature)

    def _tensor(self, array: NDArray[np.float32]) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def iterate_packs(self, rows: list[Row]) -> Iterator[Pack]:
        """Yield this rank's micro-batches of `rows`. Every rank gets equally many."""
        ranks = dist.get_world_size()
        plan = packing.plan(rows, self.settings.pack_tokens, ranks, self._horizon)
        own_plan = plan[dist.get_rank() :: ranks]
        sharded_policy: Any = self.policy
        for index, planned in enumerate(own_plan):
            self.passes += 1
            # Replicas exchange gradients once per step, so other passes communicate only within a node.
            sharded_policy.set_requires_all_reduce(index == len(own_plan) - 1)
            yield packing.pack(planned)

    def _backward(self, rows: list[Row], terms: Callable[[Pack], dict[str, Tensor]]) -> dict[str, float]:
        """Add the gradient of the `loss` among `terms`, and return each term's mean over sampled tokens."""
        ranks = dist.get_world_size()
        sampled = sum(len(row.sampled) for row in rows)
        sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=self.device))
        tree_tokens = 0
        for pack in self.iterate_packs(rows):
            by_token = terms(pack)
            (by_token["loss"].sum() * ranks / max(sampled, 1)).backward()  # FSDP averages over ranks
            for name, values in by_token.items():
                sums[name] += values.detach().sum() / max(sampled, 1)
            tree_tokens += len(pack.ids)
        sums["tree_tokens"] += tree_tokens
        totals = torch.stack(list(sums.values()))
        dist.all_reduce(totals)
        return {"sampled_tokens": sampled, **dict(zip(sums, totals.tolist(), strict=True))}


@cache  # the process groups of a mesh, and their NCCL buffers, outlive a learner
def create_mesh(device_type: str, shard_ranks: int, world: dist.ProcessGroup | None) -> DeviceMesh:
    rank_count = dist.get_world_size(world)
    if shard_ranks in (0, rank_count):
        return init_device_mesh(device_type, (rank_count,))
    if rank_count % shard_ranks:
        raise ValueError(f"shard_ranks={shard_ranks} does not divide the {rank_count} ranks")
    shape = rank_count // shard_ranks, shard_ranks
    return init_device_mesh(device_type, shape, mesh_dim_names=("replicate", "shard"))


@torch.no_grad()
def infer(scorer: Any, pack: Pack, temperature: float = 1.0) -> Tensor:
    """Score without a backward pass, which is what would otherwise shard the root's weights again."""
    logprobs: Tensor = scorer(pack, temperature)
    scorer.reshard()
    return logprobs
