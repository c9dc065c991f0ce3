"""Tells work that is slow from work that is stuck."""

import time


class Stillness:
    def __init__(self) -> None:
        self._mark: object = None
        self._since = time.monotonic()

    def seconds(self, busy: bool, mark: object) -> float:
        """How long it has been `busy` with the same `mark` of its progress, as seen by calls of this."""
        if not busy or mark != self._mark:
            self._since = time.monotonic()
        self._mark = mark if busy else None
        return time.monotonic() - self._since
