"""What Gymnasium and OpenEnv have in common: a task is a seed, and each step has a reward of its own."""

import math
from collections.abc import Sequence
from typing import Any

from elision.rollout.envs.data import whole_number
from elision.rollout.envs.environment import Environment, EnvironmentFault, Split
from elision.rollout.errors import UsageError, unknown

_ROUNDING = 1e-9


class Seeded(Environment):
    def __init__(
        self, train_tasks: int, test_tasks: int, reward: str, reward_range: Sequence[float] | None
    ) -> None:
        tests = whole_number("test_tasks", test_tasks)
        self._seeds = {
            "test": range(tests),
            "train": range(tests, tests + whole_number("train_tasks", train_tasks)),
        }
        if reward not in ("sum", "last"):
            raise unknown("env.options.reward", str(reward), ("sum", "last"))
        match reward_range:
            case None:
                self._low, self._high = 0.0, 1.0
            case [int() | float() as low, int() | float() as high] if -math.inf < low < high < math.inf:
                self._low, self._high = low, high
            case _:
                raise UsageError(f"env.options.reward_range must be [lowest, highest], not {reward_range}")
        self._clips, self._sums, self._total = reward_range is not None, reward == "sum", 0.0

    def tasks(self, split: Split) -> Sequence[str]:
        return list(map(str, self._seeds[split]))

    def earn(self, reward: Any) -> float:
        """Take a step's reward, which may be None, and return the task reward so far."""
        if reward is not None:
            if not math.isfinite(reward):
                raise EnvironmentFault(f"the reward must be finite, not {reward}")
            self._total = self._total * self._sums + float(reward)
        share = (self._total - self._low) / (self._high - self._low)
        if not self._clips and not -_ROUNDING <= share <= 1 + _ROUNDING:
            raise EnvironmentFault(
                f"the reward so far is {self._total:g}, outside 0 to 1: set env.options.reward_range"
            )
        return 1.0 if share >= 1 - _ROUNDING else max(share, 0.0)
