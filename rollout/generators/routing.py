"""Chooses a generator for each turn."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

_OVERLOAD = 16
"""How many turns a generator may have beyond twice the idlest one's before a group moves away."""


class Router:
    """Keeps a group's turns on the generator that holds their prefix, unless that one is overloaded."""

    def __init__(self, first: int = 0) -> None:
        """Ties go to the generator at `first`, so that workers do not all choose the same."""
        self._first = first
        self._turns: Counter[int] = Counter()
        self._homes: dict[int, int] = {}

    @contextmanager
    def route(self, group_id: int, generators: Sequence[int]) -> Iterator[int]:
        """The generator for one turn, which counts as its load until the block ends."""
        home = self._homes.get(group_id)
        if (
            home is None
            or home not in generators
            or self._turns[home] > 2 * min(self._turns[i] for i in generators) + _OVERLOAD
        ):
            groups, first = Counter(self._homes.values()), self._first % len(generators)
            order = (*generators[first:], *generators[:first])
            home = self._homes[group_id] = min(order, key=lambda i: (self._turns[i], groups[i]))
        self._turns[home] += 1
        try:
            yield home
        finally:
            self._turns[home] -= 1

    def forget(self, group_id: int) -> None:
        self._homes.pop(group_id, None)
