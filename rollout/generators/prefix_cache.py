"""Keys and values of earlier sequences, found by their longest common prefix with a new one."""

from bisect import bisect_left, insort

import numpy as np

from elision.rollout.episode import Tokens
from elision.rollout.tree import common_prefix


class PrefixCache[T]:
    """Holds at most `capacity` tokens, and evicts the sequence that was stored longest ago."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._size = 0
        self._states: dict[bytes, T] = {}
        self._sorted: list[bytes] = []  # so the best match is a neighbour of the query

    def match(self, ids: Tokens) -> tuple[int, T | None]:
        """The length of the longest stored prefix of `ids`, and states that begin with it."""
        at = bisect_left(self._sorted, ids.tobytes())
        neighbours = self._sorted[max(at - 1, 0) : at + 1]
        matches = ((common_prefix(ids, np.frombuffer(key, np.int32)), key) for key in neighbours)
        length, key = max(matches, default=(0, b""))
        return length, self._states.get(key)

    def add(self, ids: Tokens, states: T) -> None:
        key = ids.tobytes()
        at = bisect_left(self._sorted, key)
        for neighbour in self._sorted[max(at - 1, 0) : at + 1]:
            if key.startswith(neighbour):
                self._remove(neighbour)
        insort(self._sorted, key)
        self._states[key] = states
        self._size += len(ids)
        while self._size > self._capacity:
            self._remove(next(iter(self._states)))

    def _remove(self, key: bytes) -> None:
        del self._states[key]
        del self._sorted[bisect_left(self._sorted, key)]
        self._size -= len(key) // 4
