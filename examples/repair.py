"""A terminal with long outputs, where the answer needs one word from each of two early ones.

In training tasks the tools often leave out lines of their own accord, as real ones do. So a tiny model, like
a large one, has seen gaps before it meets a reducer. Test tasks have whole outputs.
"""

import random

from elision.rollout.envs import Environment, Move, Step

MODULES = ("parser", "writer", "loader", "router", "cache", "queue", "mailer", "ledger")
COLOURS = ("red", "green", "blue", "yellow", "purple", "orange", "white", "black")
OWNERS = ("sales", "legal", "support", "design", "finance", "research", "security", "quality")
THINGS = ("open", "close", "read", "write", "copy", "move", "sort", "merge", "split", "count", "find", "load")


class Repair(Environment):
    instructions = "Find the colour that the failing test expects, and the owner of its module."
    max_turns = 12

    def tasks(self, split):
        return [str(number) for number in (range(1000) if split == "test" else range(1000, 21000))]

    def reset(self, task_id):
        self.rng = rng = random.Random(task_id)
        self.module, self.colour, self.owner = map(rng.choice, (MODULES, COLOURS, OWNERS))
        self.plan = ["pytest", f"cat {self.module}.py", "pip install", "make", "cat setup.py", "make docs"]
        self.gaps = rng.random() * (int(task_id) >= 1000)
        return "A test fails."

    def lines(self, form):
        things = self.rng.sample(THINGS, self.rng.randint(10, 12))
        lines = [form.format(thing) for thing in things]
        for note in ("[...]", "[... omitted]"):
            if self.rng.random() < self.gaps:
                start = self.rng.choice((0, self.rng.randrange(len(lines))))
                lines[start : start + self.rng.randint(4, 20)] = [note]
        return lines

    def step(self, action):
        if self.plan[:1] == [action]:
            self.plan.pop(0)
        if action == "pytest":
            lines = self.lines("test_{} PASSED")
            failure = f"test {self.module} FAILED expected {self.colour}"
            lines.insert(self.rng.randrange(len(lines)), failure)
            return Step("\n".join(["= test session starts", *lines, "one failed"]))
        if action in (f"cat {self.module}.py", "cat setup.py"):
            lines = self.lines("import {}")
            if action != "cat setup.py":
                lines.insert(self.rng.randrange(len(lines)), f"OWNER is {self.owner}")
            return Step("\n".join(lines))
        if action == "pip install":
            return Step("\n".join([*self.lines("Collecting {}"), "Installed"]))
        if action in ("make", "make docs"):
            return Step("\n".join([*self.lines("Entering directory {}"), "Built"]))
        return Step("No such command or file.")

    def answer(self, text):
        return Step("", float(text.split() == [self.colour, self.owner]), True)

    def expert(self):
        if self.plan:
            return Move("Next.", self.plan[0])
        return Move(f"So {self.colour} {self.owner}", f"{self.colour} {self.owner}", is_answer=True)
