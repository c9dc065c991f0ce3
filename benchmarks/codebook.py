"""A task that is quick to play and takes RL hundreds of steps, for the benchmarks of long runs."""

import random
from pathlib import Path

from elision.rollout.envs import Environment, Move, Step

SIGNS = ("fox", "owl", "elk", "bee", "cod", "ant", "yak", "emu")
ANSWERS = ("red", "green", "blue", "black")
TURNS = 3

RECIPE = [
    "quickstart",
    "env.name=benchmarks.codebook:Codebook",
    f"env.max_turns={TURNS}",
    "model.tiny.layers=2",
    "context.policy=keep",
    "rollout.max_turn_tokens=12",
    "rollout.max_context=512",
    "cold_start.steps=400",
    "cold_start.batch_size=16",
    "cold_start.episodes=1000",
    "cold_start.learning_rate=4e-3",
    "algorithm.group_size=6",
    "algorithm.groups_per_step=2",
    "algorithm.mu=0",
    "learner.learning_rate=3e-5",
    "eval.episodes=400",
    "eval.temperature=1",
]


def from_model(model: Path, overrides: list[str]) -> list[str]:
    return [*RECIPE, *overrides, "cold_start=null", f"model.path={model}"]


def meaning(sign):
    return ANSWERS[SIGNS.index(sign) % len(ANSWERS)]


class Codebook(Environment):
    """Each sign has one right answer. The expert mostly guesses, which leaves RL much to learn."""

    instructions = "Answer each sign."
    max_turns = TURNS

    def tasks(self, split):
        return [f"{split}-{number}" for number in range(1000)]

    def reset(self, task_id):
        self.random, self.right = random.Random(task_id), 0
        self.signs = self.random.choices(SIGNS, k=TURNS)
        return self.signs[-1]

    def step(self, action):
        self.right += action == meaning(self.signs.pop())
        if self.signs:
            return Step(self.signs[-1])
        return Step("That is all.", self.right / TURNS, True, True)

    def expert(self):
        return Move(
            "", meaning(self.signs[-1]) if self.random.random() < 0.4 else self.random.choice(ANSWERS)
        )
