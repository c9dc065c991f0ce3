"""ScienceWorld, with its own train and test variations and its gold paths as the expert."""

import shutil
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from scienceworld.constants import ID2TASK

from elision.rollout.envs.data import whole_number
from elision.rollout.envs.environment import Environment, Move, Split, Step
from elision.rollout.envs.prompts import INSTRUCTIONS
from elision.rollout.envs.sciworld.simulator import Simulator
from elision.rollout.envs.splits import fingerprint
from elision.rollout.errors import UsageError, unknown

_PAPER_TOPICS = tuple(
    name for number, name in ID2TASK.items() if number.split("-")[0] not in ("5", "9", "10")
)
_SIMPLIFICATIONS = ("easy", "teleportAction", "openDoors", "openContainers", "selfWateringFlowerPots")
_REASONS = {
    "open": "I need to get at what is behind this",
    "go": "What I need next is in another room",
    "teleport": "What I need next is in another room",
    "look": "I need to see how things stand",
    "examine": "I need to see how things stand",
    "pick": "I will need this with me",
    "focus": "The task asks me to focus on this now",
    "wait": "The change needs more time",
    "wait1": "The change needs more time",
    "use": "I need a reading",
}


class SciWorld(Environment):
    instructions = INSTRUCTIONS["sciworld"]
    max_turns = 100
    replays = False  # a thermometer may read 18 in one run and 19 in the next

    def __init__(
        self, topics: Sequence[str] = _PAPER_TOPICS, simplifications: Sequence[str] = (), jvms: int = 4
    ) -> None:
        if not shutil.which("java"):
            raise UsageError(
                "sciworld needs Java, and there is no `java` on the PATH: install a runtime such as "
                "Debian's default-jre-headless or conda-forge's openjdk"
            )
        self._topics = _known("SciWorld topic", topics, tuple(ID2TASK.values()))
        self._simplified = ",".join(_known("SciWorld simplification", simplifications, _SIMPLIFICATIONS))
        self.capacity = whole_number("jvms", jvms)
        self._simulator: Simulator | None = None
        self._sound = True
        self._gold: deque[str] | None = None
        self._steps, self._reward = 0, 0.0

    def tasks(self, split: Split) -> Sequence[str]:
        ids: list[str] = []
        with self._world() as world:
            for topic in self._topics:
                world.load(topic, 0, "", False)
                variations = world.getVariationsTrain() if split == "train" else world.getVariationsTest()
                ids += [f"{topic}/{number}" for number in variations]
        return sorted(ids, key=fingerprint)

    def reset(self, task_id: str) -> str:
        topic, number = task_id.split("/")
        self._task = topic, int(number), self._simplified
        with self._world() as world:
            world.load(*self._task, False)
            return f"{world.getTaskDescription()}\n{world.step('look around')}"

    def step(self, action: str) -> Step:
        self._steps += 1
        if action.strip().lower().startswith("reset"):  # the simulator's own command, to start again
            return Step("No known action matches that input.", self._reward)
        with self._world() as world:
            observation, score = world.step(action), round(world.getScore(), 2)
            self._reward = max(score, 0.0)  # a failed task scores −1
            return Step(observation, self._reward, score < 0 or world.getCompleted())

    def expert(self) -> Move | None:
        """Follows the gold path, so it can only play an episode from its start."""
        if self._gold is None and not self._steps:
            with self._world() as world:
                world.load(*self._task, True)
                self._gold = deque(world.getGoldActionSequence())
                world.step("look around")
        if not self._gold:
            return None
        action = self._gold.popleft()
        reason = _REASONS.get(action.partition(" ")[0], "This is the next part of the experiment")
        return Move(f"{reason}.", action)

    def close(self) -> None:
        if simulator := self._simulator:
            self._simulator = None
            simulator.give_back() if self._sound else simulator.kill()

    @contextmanager
    def _world(self) -> Iterator[Any]:
        """A simulator that failed, or is still in a call, is never lent again."""
        self._simulator = self._simulator or Simulator.borrow()
        self._sound = False
        yield self._simulator.world
        self._sound = True


def _known(kind: str, given: Sequence[str], known: tuple[str, ...]) -> list[str]:
    names = [given] if isinstance(given, str) else list(given)
    for name in names:
        if name not in known:
            raise unknown(kind, str(name), known)
    return names
