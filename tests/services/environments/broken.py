"""Environments with one mistake each."""

import random
import time

from elision.rollout.envs import Move, Step
from tests.environments import Echo


class Overlapping(Echo):
    def tasks(self, split):
        return [split, "same"]


class NoTests(Echo):
    def tasks(self, split):
        return ["a"] * (split == "train")


class ShuffledTasks(Echo):
    def tasks(self, split):
        return random.sample(super().tasks(split), 4) + [f"{split}-{random.random()}"]  # noqa: RUF005


class Silent(Echo):
    instructions = ""


class GymStyle(Echo):
    def step(self, action):
        return "seen", 0.0, False, False, {}


class Percent(Echo):
    def step(self, action):
        return Step("", 100, True)


class Hanging(Echo):
    def step(self, action):
        time.sleep(1000)


class Picky(Echo):
    def step(self, action):
        ("red", "green", "blue").index(action)
        return super().step(action)


class Generous(Echo):
    def answer(self, text):
        return Step("", 1.0)


class RewardPerStep(Echo):
    def step(self, action):
        step = super().step(action)
        return step if step.done else Step(step.observation, 0.1 * len(self.words))


class Unseeded(Echo):
    def reset(self, task_id):
        return f"{super().reset(task_id)} {random.random()}"


class DeclaredUnseeded(Unseeded):
    replays = False


class SharedState(Echo):
    def reset(self, task_id):
        SharedState.turn = 0
        return super().reset(task_id)

    def show(self):
        SharedState.turn += 1
        return f"Turn {SharedState.turn}. {super().show()}"


class Wordy(Echo):
    def show(self):
        return "menu " * 10_000 + super().show()


class Blocking(Echo):
    async def step(self, action):
        time.sleep(0.025)
        return super().step(action)


class Leaking(Echo):
    kept = []  # noqa: RUF012

    def reset(self, task_id):
        self.kept.append(b"x" * 3_000_000)
        return super().reset(task_id)


class BadClose(Echo):
    def close(self):
        if hasattr(self, "task_id"):
            raise OSError("already closed")


class LostExpert(Echo):
    def expert(self):
        return Move("No idea.", "", is_answer=True)
