"""The form in which weights travel from the learner to a generator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from elision.rollout.episode import Tokens
from elision.rollout.errors import RunError

type Bytes = NDArray[np.uint8]

LOGPROB_TOLERANCE = {"float32": 1e-3, "bfloat16": 0.25}
"""The mean gap in log-prob that rounding explains."""


class WeightPushError(RunError):
    """A generator does not hold the weights that it was sent."""


class WeightsGone(RunError):
    """They were lost with the learner, before they had all arrived."""


@dataclass(frozen=True)
class Bucket:
    """A safetensors file with some of the weights. `whole` and `changes` are handles to fetch."""

    index: int
    checksum: int
    whole: Any
    base: int | None = None
    """The checksum of the file that `changes` turn into this one."""
    changes: Any = None


@dataclass(frozen=True)
class Manifest:
    """Where a version's buckets are, and how to tell that they arrived and took effect."""

    version: int
    dtype: str
    buckets: tuple[Bucket, ...]
    probe_ids: Tokens
    probe_logprobs: tuple[float, ...]
    """The learner's log-probs of `probe_ids` after the first."""

    @staticmethod
    def join(parts: Sequence[Manifest]) -> Manifest:
        """Each rank exports some of the buckets."""
        buckets = sorted((bucket for part in parts for bucket in part.buckets), key=lambda b: b.index)
        return replace(parts[0], buckets=tuple(buckets))

    def verify(self, logprobs: list[float]) -> None:
        gap = float(np.abs(np.subtract(logprobs, self.probe_logprobs)).mean())
        if not gap <= LOGPROB_TOLERANCE[self.dtype]:
            raise WeightPushError(
                f"a generator's log-probs are {gap:.3g} from the learner's after a weight push, "
                f"and the limit in {self.dtype} is {LOGPROB_TOLERANCE[self.dtype]}"
            )
