"""Tasks from a file, for an external agent, which acts in a world of its own."""

import json
from collections.abc import Sequence
from pathlib import Path

from elision.rollout.data_file import DataFile, required
from elision.rollout.envs.data import existing, shared
from elision.rollout.envs.environment import Environment, EnvironmentFault, Split, Step

_WHAT = 'a .jsonl, .json or .parquet file of tasks, such as {"id": "a", "task": "Fix the test."}'


class TaskFile(Environment):
    max_turns = 100

    def __init__(self, train: str = "", test: str = "") -> None:
        self._tasks = _read(existing("train", train, _WHAT), existing("test", test, _WHAT))

    def tasks(self, split: Split) -> Sequence[str]:
        return list(self._tasks[split])

    def reset(self, task_id: str) -> str:
        return self._tasks["train" if task_id in self._tasks["train"] else "test"][task_id]

    def step(self, action: str) -> Step:
        raise EnvironmentFault("this is only a list of tasks: an external agent plays them")


@shared
def _read(train: Path, test: Path) -> dict[str, dict[str, str]]:
    splits: dict[str, dict[str, str]] = {"train": {}, "test": {}}
    for (split, tasks), path in zip(splits.items(), (train, test), strict=True):
        with DataFile(path) as file:
            for number, entry in enumerate(file.rows(), 1):
                name = f"{split}-{number}" if entry.get("id") is None else str(entry["id"])
                if not str(task := required(entry, "task")).strip():
                    raise ValueError("its task is empty")
                if name in tasks or name in splits["train"]:
                    raise ValueError(f"two tasks have the id {name}")
                tasks[name] = task if isinstance(task, str) else json.dumps(task)
    return splits
