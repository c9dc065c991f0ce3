"""Random words, and an environment that says them at no cost."""

import random
import string
from functools import cache

from elision.rollout.envs import Environment, Step

_letters = random.Random(0)
WORDS = ["".join(_letters.choices(string.ascii_lowercase, k=_letters.randint(2, 6))) for _ in range(400)]


def prose(seed, words):
    return " ".join(random.Random(seed).choices(WORDS, k=words))


@cache
def observations(words):
    return [prose(seed, words) for seed in range(1000)]


class Talker(Environment):
    instructions = prose(0, 150)

    def __init__(self, words):
        self.observations = observations(words)

    def tasks(self, split):
        return [split]

    def reset(self, task_id):
        return task_id

    def step(self, action):
        return Step(random.choice(self.observations))
