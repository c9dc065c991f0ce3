"""Tells an environment that keeps failing from one that fails now and then."""

FAILED_GROUPS_IN_A_ROW = 8


class Breaker:
    """Groups are counted in the order of their start, since failures end sooner than sound episodes do."""

    def __init__(self) -> None:
        self.paused_at: float | None = None
        self.error = ""
        self._started = self._resumed = 0
        self._failed: set[int] = set()

    def start(self) -> int | None:
        """A number for a new group, or None while paused."""
        if self.paused_at is not None:
            return None
        self._started += 1
        return self._started

    def fail(self, number: int, error: str, now: float) -> bool:
        """Returns whether this failure pauses the environment."""
        self.error = error
        if number <= self._resumed or self.paused_at is not None:
            return False
        self._failed.add(number)
        first = last = number
        while first - 1 in self._failed:
            first -= 1
        while last + 1 in self._failed:
            last += 1
        if last - first + 1 >= FAILED_GROUPS_IN_A_ROW:
            self.paused_at = now
        return self.paused_at is not None

    def resume(self) -> None:
        self.paused_at, self._resumed, self._failed = None, self._started, set()
