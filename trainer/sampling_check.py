"""Compares the log-probs that a generator recorded while sampling with the learner's."""

from collections.abc import Sequence

import torch
import torch.distributed as dist

from elision.rollout.episode import Episode
from elision.rollout.errors import UsageError
from elision.rollout.generators.weights import LOGPROB_TOLERANCE
from elision.trainer.learner import Learner, infer
from elision.trainer.rows import rows_by_episode


def check_sampled_logprobs(learner: Learner, episodes: Sequence[Episode], temperature: float) -> float:
    """Return the mean absolute difference over sampled tokens, or raise UsageError if it is too large.

    `episodes` must have been sampled from the learner's weights, and every rank must call this. The probe of
    a weight update is a single prefill, so only this covers decoding and the reuse of cached prefixes.
    """
    rows, total = rows_by_episode(episodes), torch.zeros(())
    for pack in learner.iterate_packs(rows):
        logprobs = infer(learner.policy, pack, temperature).cpu()
        total += (logprobs - torch.from_numpy(pack.logprobs)).abs().sum()
    dist.all_reduce(total)
    error = total.item() / max(sum(len(row.sampled) for row in rows), 1)
    tolerance = LOGPROB_TOLERANCE[learner.settings.dtype] / min(temperature, 1)
    if not error <= tolerance:
        raise UsageError(
            f"the log-probs that a generator sampled differ from the learner's by {error:.3g} on average, "
            f"and the tolerance in {learner.settings.dtype} is {tolerance:.3g}. Try another generator.engine"
        )
    return error
