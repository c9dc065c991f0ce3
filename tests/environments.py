"""Environments as a user would write them."""

import asyncio
import ctypes
import os
import random
import re
import subprocess
import threading
import time
from pathlib import Path

from elision.rollout.envs import Busy, Environment, Move, Step

WORDS = ("red", "green", "blue")
MARKUP = "</script><script>ran=1</script><img src=x onerror=ran=2><b>bold</b>"
"""A page that read this as markup would get an element, a request or the variable `ran`."""


class Echo(Environment):
    """Say the word that was shown last, four times over. Any action moves on to the next.

    With a `nan_task` it is unruly: that task's reward is NaN, and every task's second sign has markup on it.
    """

    instructions = "Say the word."
    max_turns = 6

    def __init__(self, delay=0.0, nan_task="", api_key="", down_while="", slow_while=""):
        self.delay, self.nan_task, self.down_while = delay, nan_task, down_while
        self.slow_while = slow_while

    def tasks(self, split):
        return [f"{split}-{number}" for number in range(12 if split == "train" else 4)]

    def reset(self, task_id):
        if self.down_while and Path(self.down_while).exists():
            raise ConnectionError("the database is down")
        self.task_id, self.words, self.right = task_id, random.Random(task_id).choices(WORDS, k=4), 0
        return self.show()

    def show(self):
        markup = MARKUP if self.nan_task and len(self.words) == 3 else ""
        return f"{markup}The sign on the wall in front of you now shows the word {self.words[-1]}"

    def step(self, action):
        if not self.slow_while or Path(self.slow_while).exists():
            time.sleep(self.delay * random.random())
        self.right += action == self.words.pop()
        if self.task_id == self.nan_task:
            return Step("", float("nan"))
        return Step(self.show()) if self.words else Step("That is all.", 0.5 + self.right / 8, True, True)

    def expert(self):
        return Move(f"The sign says {self.words[-1]}", self.words[-1])


class Moody(Environment):
    """Counts its steps. An action such as `hang` does that, and `once hang` only the first time."""

    instructions = "Do what you like."
    hoard = []  # noqa: RUF012

    def __init__(self, folder="", replays=True, capacity=None, broken_while=""):
        self.folder, self.replays, self.capacity = Path(folder), replays, capacity
        self.broken_while, self.task_id, self.count = broken_while, "", 0

    def tasks(self, split):
        return [f"{split}-{number}" for number in range(4)]

    def reset(self, task_id):
        self.task_id, self.thread = task_id, threading.get_ident()
        self.note("reset")
        return task_id

    def note(self, event):
        if self.folder.name:
            with (self.folder / "events").open("a") as file:
                file.write(f"{event} {self.task_id}\n")

    def step(self, action):
        assert self.thread == threading.get_ident()
        if self.broken_while and Path(self.broken_while).exists():
            raise ConnectionError("the database is down")
        self.count += 1
        self.note(action)
        if action.startswith("once "):
            action = "" if (self.folder / "done").exists() else action[5:]
            (self.folder / "done").touch()
        return self.act(action) or Step(
            f"{self.task_id} step {self.count}", min(self.count / 4, 1), self.count == 4
        )

    def act(self, action):
        match action:
            case "raise":
                return 1 / 0
            case "hang":
                time.sleep(1000)
            case "spin":
                while True:
                    pass
            case "freeze":
                re.match(r"(a+)+$", "a" * 80 + "b")
            case "segfault":
                ctypes.string_at(0)
            case "exit":
                os._exit(3)
            case "leak":
                self.hoard.append(b"x" * 50_000_000)
            case "gorge":
                self.hoard.append(b"x" * 400_000_000)
                time.sleep(1000)
            case "flood":
                return Step("x" * 100_000_000)
            case "nan":
                return Step("", float("nan"))
            case "tuple":
                return "seen", 0, False
            case "none":
                return Step(None)
            case "slow":
                time.sleep(1)
            case "pid":
                return Step(str(os.getpid()))
            case "chance":
                return Step(str(random.random()))
            case "child":
                return Step(str(subprocess.Popen(["sleep", "1000"]).pid))
        return None

    def close(self):
        if self.task_id:
            self.note("close")


class Scripted(Moody):
    """Its expert takes the task's id for an action."""

    def expert(self):
        return Move("", self.task_id)


class Full(Moody):
    def reset(self, task_id):
        raise Busy("no room")


class Stuck(Echo):
    """Hangs in one of its methods."""

    def __init__(self, at, unless=""):
        super().__init__()
        self.at, self.unless = at, unless
        self.hang("init")

    def hang(self, method):
        while method == self.at and not (self.unless and Path(self.unless).exists()):
            time.sleep(0.5)

    def tasks(self, split):
        self.hang("tasks")
        return super().tasks(split)

    def reset(self, task_id):
        if task_id.startswith("train"):
            self.hang("reset")
        return super().reset(task_id)


class AsyncEcho(Echo):
    async def reset(self, task_id):
        await asyncio.sleep(0)
        return super().reset(task_id)

    async def step(self, action):
        await asyncio.sleep(0.001)
        return super().step(action)

    async def expert(self):
        return super().expert()


class NoExpert(Environment):
    def tasks(self, split):
        return [split]

    def reset(self, task_id):
        return "Do something."

    def step(self, action):
        return Step("")
