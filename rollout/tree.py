"""An episode as a tree of tokens.

A turn extends a branch. An edit to the context starts a new branch at the first token that changed.
Every trajectory is a view of that tree, so nothing is stored or trained twice.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from elision.rollout.episode import Tokens, Turn, tokens


def common_prefix(a: Tokens, b: Tokens) -> int:
    length = min(len(a), len(b))
    if not length:
        return 0
    differs = a[:length] != b[:length]
    first = int(differs.argmax())
    return first if differs[first] else length


class _Stretch(NamedTuple):
    """The tokens of a turn's path that no earlier path has."""

    start: int
    turn: int
    ids: Tokens


class Tree:
    """Finds where each new turn of a running episode attaches, in a radix tree of its tokens."""

    def __init__(self, first: int = 0) -> None:
        """`first` is the index of the first turn that will be added."""
        self._turns = first
        self._last = tokens([])
        self._spine = [_Stretch(-1, -1, self._last)]
        """The stretches along the last path."""
        self._forks: dict[tuple[int, int, int], _Stretch] = {}
        """By the turn whose stretch each leaves, where it does, and its first token."""

    def add(self, context: Tokens, sampled: Tokens) -> tuple[int, int, Tokens]:
        """Add a turn, and return its `parent`, `shared` and `prompt_ids`."""
        ids, spine = np.concatenate([context, sampled]), self._spine
        known, parent = common_prefix(ids, self._last), self._turns - 1
        while spine[-1].start >= known:
            spine.pop()
        while True:  # the last path may have left a stretch that this one follows further
            start, turn, own = spine[-1]
            if more := common_prefix(ids[known:], own[known - start :]):
                known, parent = known + more, turn
            if known == len(ids):
                break
            if (fork := (turn, known, ids.item(known))) not in self._forks:
                spine.append(self._forks.setdefault(fork, _Stretch(known, self._turns, ids[known:].copy())))
                break
            spine.append(self._forks[fork])
        self._last, self._turns, shared = ids, self._turns + 1, min(known, len(context))
        return parent if shared else -1, shared, context[shared:].copy()


def path(turns: Sequence[Turn], index: int) -> Tokens:
    """A turn's context followed by what it sampled."""
    end = turns[index].length
    ids = np.empty(end, dtype=np.int32)
    while end:
        turn = turns[index]
        if end > turn.shared:
            own = np.concatenate([turn.prompt_ids, turn.sampled_ids])
            ids[turn.shared : end] = own[: end - turn.shared]
            end = turn.shared
        index = turn.parent
    return ids


def context(turns: Sequence[Turn], index: int) -> Tokens:
    return path(turns, index)[: turns[index].context_length]


def branches(turns: Sequence[Turn]) -> list[list[int]]:
    """The turns of each branch. Every turn is in exactly one, and lies on the path of its last."""
    by_tip: dict[int, list[int]] = {}
    for index, turn in enumerate(turns):
        extends = turn.parent in by_tip and turn.shared == turns[turn.parent].length
        by_tip[index] = by_tip.pop(turn.parent) if extends else []
        by_tip[index].append(index)
    return list(by_tip.values())


def full_trajectory(turns: Sequence[Turn]) -> Tokens:
    """The final transcript, after every omission."""
    return path(turns, len(turns) - 1)
