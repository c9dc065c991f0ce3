"""What a run's environments say about themselves, and the order in which it takes their tasks."""

import random
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from elision.rollout import context
from elision.rollout.agent import Agent, Limits
from elision.rollout.chat import Chat, Template
from elision.rollout.context.policy import ContextPolicy
from elision.rollout.envs.instance import Description
from elision.rollout.errors import UsageError
from elision.services.config.schema import Config, environments


class Task(NamedTuple):
    env: str
    """The environment's label."""
    task_id: str


class TaskSet:
    """Environments take turns by their weights, evenly and with no chance in it."""

    def __init__(self, config: Config, about: Mapping[str, Description]) -> None:
        self.about = about
        self._config, self._envs = config, environments(config.env)
        self._turns: list[tuple[str, int]] = []
        self._taken = dict.fromkeys(sorted(about), 0)

    @property
    def policy(self) -> ContextPolicy:
        """Made by each process that needs it, so that one that cannot import it can say so."""
        return context.create(self._config.context.policy, self._config.context.options)

    def max_turns(self, label: str) -> int:
        return self._envs[label].max_turns or self.about[label].max_turns

    def training_task(self, index: int) -> Task:
        """The stream has no end: each epoch of an environment is its every task once, in a new order."""
        return self.task_of(*self._turn(index))

    def task_of(self, label: str, number: int) -> Task:
        """From one environment's own stream of training tasks."""
        train = self.about[label].train
        epoch, place = divmod(number, len(train))
        return Task(label, train[_order(len(train), self._config.run.seed, epoch)[place]])

    def evaluation_tasks(self, episodes: int, samples: int = 1) -> list[Task]:
        turns = (self._turn(episode // samples) for episode in range(episodes))
        return [Task(label, self.about[label].test[n % len(self.about[label].test)]) for label, n in turns]

    def distinct_tasks(self, count: int, for_expert: bool) -> list[Task]:
        """Up to `count` different training tasks. An expert's come from the environments that have one."""
        able = (label for label, about in self.about.items() if about.has_expert or not for_expert)
        weights = {label: self._envs[label].weight for label in able}
        if not weights:
            raise no_expert(self._config)
        shares = {
            label: max(round(count * weight / sum(weights.values())), 1) for label, weight in weights.items()
        }
        return [
            self.task_of(label, number)
            for label, share in shares.items()
            for number in range(min(share, len(self.about[label].train)))
        ]

    def agents(self, template: Template) -> dict[str, Agent]:
        rollout, chat, policy = self._config.rollout, Chat(template), self.policy
        tokens = rollout.max_turn_tokens, rollout.max_episode_tokens, rollout.max_context
        return {
            label: Agent(chat, policy, about.instructions, Limits(self.max_turns(label), *tokens))
            for label, about in self.about.items()
        }

    def _turn(self, index: int) -> tuple[str, int]:
        """Whose turn it is, and how many that environment has had before."""
        while len(self._turns) <= index:
            label = min(self._taken, key=lambda label: (self._taken[label] + 0.5) / self._envs[label].weight)
            self._turns.append((label, self._taken[label]))
            self._taken[label] += 1
        return self._turns[index]


@lru_cache(maxsize=64)
def _order(tasks: int, seed: int, epoch: int) -> list[int]:
    return random.Random(f"{seed}/{epoch}").sample(range(tasks), tasks)


def no_expert(config: Config) -> UsageError:
    return UsageError(
        f"this needs an expert, and there is none in {' or '.join(environments(config.env))}: add an "
        "`expert` method, or else use analysis.teacher=model, a file as cold_start.data, "
        "or cold_start=null with a model.path that knows the turn format"
    )
