"""The tasks of examples/agent.py, with a careless teacher for a tiny model to start from."""

import random

from elision.rollout.envs import Environment, Move, Step

DOORS = ("left", "right")


class Doors(Environment):
    instructions = "Listen, then answer with the door."

    def tasks(self, split):
        return [f"{split}-{number}" for number in range(1000)]

    def reset(self, task_id):
        self.rng, self.door = random.Random(task_id), None
        return "Which door is the way out?"

    def step(self, action):
        self.door = self.rng.choice(DOORS)
        return Step(f"The sound comes from the {self.door}")

    def answer(self, text):
        return Step("", 1.0, True)  # the cold start takes its guesses too

    def expert(self):
        if not self.door:
            return Move("First I listen.", "listen")
        guess = self.rng.choice(DOORS)
        return Move("Now I choose.", self.door if self.rng.random() < 0.3 else guess, is_answer=True)
