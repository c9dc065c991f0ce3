"""A Gymnasium or RLlib environment whose observations and actions are text."""

import inspect
from collections.abc import Sequence
from typing import Any

import gymnasium

from elision.rollout.envs.adapters.seeded import Seeded
from elision.rollout.envs.environment import Step
from elision.rollout.errors import UsageError


class Gymnasium(Seeded):
    def __init__(
        self,
        source: str | type,
        /,
        instructions: str = "",
        train_tasks: int = 1000,
        test_tasks: int = 200,
        reward: str = "sum",
        reward_range: Sequence[float] | None = None,
        replays: bool = True,
        **arguments: Any,
    ) -> None:
        super().__init__(train_tasks, test_tasks, reward, reward_range)
        self._env = env = _build(source, arguments)
        self.replays = replays
        self.instructions = instructions or getattr(env.unwrapped, "instructions", "")
        self.max_turns = getattr(env.spec, "max_episode_steps", None) or self.max_turns
        if hasattr(env, "possible_agents"):
            raise UsageError(f"{source} is a multi-agent environment, and Elision trains one agent")
        for name in ("observation_space", "action_space"):
            space = getattr(env, name, None)
            if type(space).__module__.startswith("gymnasium.") and space.dtype not in (None, str):  # type: ignore[union-attr]
                raise UsageError(f"the {name} of {source} must be text, not {space}: wrap it to give text")

    @staticmethod
    def takes(found: object) -> bool:
        return isinstance(found, type) and issubclass(found, gymnasium.Env)

    def reset(self, task_id: str) -> Any:
        return self._env.reset(seed=int(task_id))[0]

    def step(self, action: str) -> Step:
        observation, reward, terminated, truncated, info = self._env.step(action)
        success = info.get("is_success", info.get("success"))
        return Step(observation, self.earn(reward), terminated or truncated, success)

    def close(self) -> None:
        self._env.close()


def _build(source: str | type, arguments: dict[str, Any]) -> Any:
    if isinstance(source, str):
        try:
            return gymnasium.make(source.partition("://")[2], disable_env_checker=True, **arguments)
        except (gymnasium.error.Error, ImportError) as error:
            raise UsageError(f"cannot make {source}: {error}") from error
    if list(inspect.signature(source).parameters)[:1] in (["config"], ["env_config"]):
        return source(arguments)  # RLlib's convention
    return source(**arguments)
