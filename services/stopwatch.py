"""What a role spends its time on."""

import threading
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager


class Stopwatch:
    """Each moment is divided among the activities that are open in it, so shares sum to 1 at the most."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._open = defaultdict[str, int](int)
        self._seconds = defaultdict[str, float](float)
        self._lap_began = self._counted = clock()

    @contextmanager
    def doing(self, activity: str, instead_of: str = "") -> Iterator[None]:
        self._change(activity, instead_of, 1)
        try:
            yield
        finally:
            self._change(activity, instead_of, -1)

    def timed[*A, T](
        self, function: Callable[[*A], Awaitable[T]], activity: str, instead_of: str = ""
    ) -> Callable[[*A], Awaitable[T]]:
        async def call(*arguments: *A) -> T:
            with self.doing(activity, instead_of):
                return await function(*arguments)

        return call

    def lap(self) -> dict[str, float]:
        """Each activity's share of the time since the last lap. Any thread may ask."""
        with self._lock:
            self._count()
            length, self._lap_began = self._counted - self._lap_began, self._counted
            shares = {activity: seconds / length for activity, seconds in self._seconds.items() if seconds}
            self._seconds.clear()
        return shares

    def _change(self, activity: str, instead_of: str, by: int) -> None:
        with self._lock:
            self._count()
            self._open[activity] += by
            if instead_of:
                self._open[instead_of] -= by

    def _count(self) -> None:
        before, self._counted = self._counted, self._clock()
        under_way = [(activity, count) for activity, count in self._open.items() if count > 0]
        total = sum(count for _, count in under_way)
        for activity, count in under_way:
            self._seconds[activity] += (self._counted - before) * count / total
