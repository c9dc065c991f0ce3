"""Checks the options that environments are given, and shares what is built from their files."""

import threading
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any

from elision.rollout.data_file import DataFile
from elision.rollout.errors import UsageError


def existing(option: str, value: object, where: str) -> Path:
    """The file that an option names. `where` tells the user what it is and how to get it."""
    path = Path(str(value)).expanduser()
    if not value or not path.is_file():
        problem = f"names {path}, which is not a file" if value else "is not set"
        raise UsageError(f"env.options.{option} {problem}. It takes {where}")
    return path


def whole_number(option: str, value: object, least: int = 1) -> int:
    if type(value) is not int or value < least:
        raise UsageError(f"env.options.{option} must be a whole number above {least - 1}, not {value!r}")
    return value


def task_numbers(option: str, value: object) -> list[int]:
    """AgentGym's task ids: a list of numbers, or a file of them such as `[{"item_id": "babyai_7"}]`."""
    if isinstance(value, list):
        if not all(type(number) is int and number >= 0 for number in value):
            raise UsageError(f"env.options.{option} must list whole numbers, or name a file")
        return list(dict.fromkeys(value))
    path = existing(option, value, "a list of task numbers, or a file of ids from the Agent-Omit repository")
    with DataFile(path) as file:
        ids = (str(entry["item_id"] if isinstance(entry, dict) else entry) for entry in file.values())
        return list(dict.fromkeys(int(item.rpartition("_")[2]) for item in ids))


def shared[**P, T](build: Callable[P, T]) -> Callable[P, T]:
    """Like `functools.cache`, but episodes that start together wait for one build."""
    cached: Any = cache(build)
    lock = threading.Lock()

    @wraps(build)
    def once(*args: P.args, **kwargs: P.kwargs) -> T:
        with lock:
            result: T = cached(*args, **kwargs)
        return result

    return once
