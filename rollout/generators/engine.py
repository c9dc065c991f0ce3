"""What a generator asks of an inference engine, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from elision.rollout.episode import Tokens
from elision.rollout.generators.weights import Bytes


class Sampling(NamedTuple):
    """There is no top-p or top-k: the learner must be able to score the distribution that was sampled."""

    max_tokens: int
    temperature: float
    """0 takes the likeliest token."""
    stop_ids: tuple[int, ...]
    seed: int


class Sample(NamedTuple):
    """A sampled turn. Each token has its log-prob at the sampling temperature, and its weights' version."""

    ids: Tokens
    logprobs: NDArray[np.float32]
    versions: NDArray[np.int32]


@dataclass(slots=True)
class Draft:
    """The tokens of a turn so far."""

    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class EngineSettings:
    model: str | Path
    dtype: str = "float32"
    gpu: bool = False
    max_context: int = 32768
    max_batch: int = 256
    shards: int = 1
    """How many devices the model is split over."""
    gpu_fraction: float = 1.0
    """The fraction of each GPU's total memory that the engine's processes may occupy."""
    engine_args: Mapping[str, Any] = field(default_factory=dict)
    """Additional arguments of vLLM's engine."""


class Engine(Protocol):
    async def sample(self, prompt: Tokens, sampling: Sampling, draft: Draft) -> None:
        """Append to `draft` until a stop token or `max_tokens` more. Once cancelled, append nothing."""

    async def score(self, ids: Tokens) -> list[float]:
        """The log-prob of each token after the first, at temperature 1."""

    async def load(self, files: Sequence[Path], changes: Sequence[Bytes | None] | None = None) -> None:
        """Replace the weights from safetensors files, and forget every cached prefix.

        Where a file's entry in `changes` is not None, it lists the elements that differ from those which the
        engine holds. The engine may apply those instead of reading the file.
        """

    def check(self) -> None:
        """Raise if the engine has died. A call that was under way then may never return."""

    def close(self) -> None: ...
