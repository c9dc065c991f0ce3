"""The words of `activity.jsonl`, which says every few seconds what each kind of role was doing."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NotRequired, TypedDict

RL = "rl"

LEARNER, GENERATOR, WORKER, BUFFER = "learner", "generator", "rollout worker", "buffer"
HOST = "host of "
"""Followed by the environment's label."""

LEARNING = "learning"
FOR_BATCH = "waiting for a batch"
PUSHING = "pushing weights"
SAVING = "saving a checkpoint"
EVALUATING = "waiting for an evaluation"

FOR_GENERATOR = "waiting for a generator"
FOR_BUFFER = "waiting for the buffer"
FOR_AGENT = "waiting for an external agent"
FOR_ENVIRONMENT = "waiting for the environment "
"""Followed by its label."""
FOR_ROOM = "waiting for room"


class Kind(TypedDict):
    """Means over the roles of a kind. The time that `doing` does not cover is idle."""

    size: int
    doing: dict[str, float]
    cpu: NotRequired[float]


class Window(TypedDict):
    time: float
    seconds: float
    step: int
    stage: str
    roles: dict[str, Kind]


def mean_shares(weighted: Iterable[tuple[Mapping[str, float], float]]) -> dict[str, float]:
    sums, total = defaultdict[str, float](float), 0.0
    for shares, weight in weighted:
        for name, share in shares.items():
            sums[name] += share * weight
        total += weight
    return {name: value / total for name, value in sums.items() if value}
