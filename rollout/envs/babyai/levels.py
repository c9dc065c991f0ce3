"""BabyAI's levels, and the tasks drawn from them."""

import itertools
from collections.abc import Iterator
from functools import cache
from typing import Any

import minigrid  # noqa: F401  (registers the levels)
from gymnasium.envs.registration import load_env_creator, registry

from elision.rollout.envs.environment import Split
from elision.rollout.envs.splits import split_of

type World = Any
"""A minigrid level. Its attributes have no usable annotations."""

LEVELS = {spec.name.removeprefix("BabyAI-"): spec for spec in registry.values() if "BabyAI-" in spec.name}
_NUMBERED = (
    "GoToRedBallGrey", "GoToRedBall", "GoToRedBallNoDists", "GoToObjS6", "GoToLocalS8N7", "GoToObjMazeS7",
    "GoToImpUnlock", "GoToSeqS5R2", "GoToRedBlueBall", "GoToDoor", "GoToObjDoor", "Open", "OpenRedDoor",
    "OpenDoorLoc", "OpenRedBlueDoorsDebug", "OpenDoorsOrderN4Debug", "Pickup", "UnblockPickup", "PickupLoc",
    "PickupDistDebug", "PickupAbove", "PutNextLocalS6N4", "PutNextS7N4Carrying", "Unlock", "UnlockLocalDist",
    "KeyInBox", "UnlockPickupDist", "BlockedUnlockPickup", "UnlockToUnlock", "ActionObjDoor", "FindObjS7",
    "KeyCorridorS6R3", "OneRoomS20", "MoveTwoAcrossS8N9", "SynthS5R2", "SynthLoc", "SynthSeq",
    "MiniBossLevel", "BossLevel", "BossLevelNoUnlock",
)  # fmt: skip
"""In AgentGym's order, which numbers them from 1."""
PAPER_LEVELS = tuple(_NUMBERED[number - 1] for number in (*range(1, 12), 19, 20, 21, 30, 31, 33, 36))
_MAX_REPEATS = 1000
"""After this many seeds in a row give nothing new, a level has run out of tasks."""


def build(task_id: str) -> World:
    """The world of a task, whose id is `LEVEL/SEED`."""
    level, seed = task_id.split("/")
    spec = LEVELS[level]
    world: World = load_env_creator(str(spec.entry_point))(**spec.kwargs)
    world.gen_obs = lambda: None  # the image is never used, and is most of a step's time
    world.reset(seed=int(seed))
    world.max_steps = 10**9  # episodes are limited in turns
    return world


def content(world: World) -> str:
    """Everything that tells one task from another."""
    things = [(index, *thing.encode()) for index, thing in enumerate(world.grid.grid) if thing]
    return f"{world.mission} {[int(n) for n in (*world.agent_pos, world.agent_dir)]} {things}"


def _distinct_tasks(level: str, split: Split, seen: set[str]) -> Iterator[str]:
    repeats = 0
    for seed in itertools.count():
        task = content(build(f"{level}/{seed}"))
        repeats += 1
        if split_of(task) == split and task not in seen:
            seen.add(task)
            repeats = 0
            yield f"{level}/{seed}"
        elif repeats > _MAX_REPEATS:
            return


@cache
def task_ids(levels: tuple[str, ...], split: Split, count: int) -> list[str]:
    """Up to `count` different tasks, from each level in turn."""
    seen: set[str] = set()
    rounds = itertools.zip_longest(*(_distinct_tasks(level, split, seen) for level in levels))
    return list(itertools.islice(filter(None, itertools.chain.from_iterable(rounds)), count))


def numbered_task_ids(train: list[int], test: list[int]) -> dict[Split, list[str]]:
    """The tasks that AgentGym's numbers stand for, less training tasks whose world is a test task's."""

    def named(numbers: list[int]) -> list[str]:
        return [f"{_NUMBERED[number % len(_NUMBERED)]}/{number // len(_NUMBERED)}" for number in numbers]

    tested = {content(build(task_id)) for task_id in named(test)}
    return {
        "train": [task for task in named(train) if content(build(task)) not in tested],
        "test": named(test),
    }
