"""When a crew grows or shrinks, from whether the learner is starved or the buffer is full."""

import math
from dataclasses import dataclass
from typing import NamedTuple

_STARVED = 0.1
"""The learner waits for more than this share of the time."""
_FED = 0.02
_FULL = 0.5
"""A whole batch waits for it for more than this share."""
_BUSY = 0.7
_SPARE = 0.5
"""The load that a crew may have after it has shrunk, whatever the learner does."""
_QUIET_WINDOWS = 3
_MEMORY_WINDOWS = 10


class Window(NamedTuple):
    """Means over `run.scale_seconds`."""

    waiting: float
    full: float
    load: float


@dataclass
class Sizer:
    """Grows at once, and shrinks only after some quiet windows in a row.

    A size that had to grow is not tried again for a while, and for twice as long each time that it fails.
    """

    least: int
    most: int
    _windows: int = 0
    _quiet: int = 0
    _too_small: int = 0
    _until: int = 0
    _memory: int = _MEMORY_WINDOWS
    _shrank: bool = False

    def decide(self, size: int, window: Window) -> int:
        self._windows += 1
        if window.waiting > _STARVED and window.load > _BUSY:
            self._memory *= 2 if self._shrank else 1
            self._quiet, self._shrank, self._until = 0, False, self._windows + self._memory
            self._too_small = min(size, self.most - 1)
            return min(math.ceil(size * 1.5), self.most)
        smaller = max(size - math.ceil(size / 4), self.least)
        if self._windows < self._until:
            smaller = max(smaller, self._too_small + 1)
        ahead = window.waiting < _FED and window.full > _FULL
        self._quiet = self._quiet + 1 if ahead or window.load * size / smaller < _SPARE else 0
        if smaller >= size or self._quiet < _QUIET_WINDOWS:
            return size
        self._quiet, self._shrank = 0, True
        return smaller
