"""Progress on standard error."""

import sys
from typing import Any

from tqdm import tqdm


def bar(title: str, total: int | None, unit: str, done: int = 0) -> Any:
    seconds = 0.2 if sys.stderr.isatty() else 30  # a log file gets a line now and then
    return tqdm(
        desc=title, total=total, unit=unit, initial=done, mininterval=seconds, maxinterval=seconds * 2
    )


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)
