"""How far the model that played some episodes is from another."""

from collections.abc import Sequence

import numpy as np
import torch

from elision.rollout.episode import Episode
from elision.trainer import packing
from elision.trainer.rows import rows_by_episode
from elision.trainer.scorer import Scorer


@torch.no_grad()
def log_ratios(
    other: Scorer, episodes: Sequence[Episode], temperature: float, pack_tokens: int
) -> list[float]:
    """Each episode's recorded log-prob less its log-prob under `other`. Their mean estimates the KL."""
    sums = np.zeros(len(episodes))
    for pack in map(packing.pack, packing.plan(rows_by_episode(episodes), pack_tokens)):
        by_token = pack.logprobs - other(pack, temperature).cpu().numpy()
        np.add.at(sums, pack.advantages.astype(int), by_token)
    return list(sums.tolist())
