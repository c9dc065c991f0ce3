"""Packs rows into trees, so that a prefix is computed once however many rows share it."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from elision.rollout.episode import tokens
from elision.rollout.tree import common_prefix
from elision.trainer.rows import Row

type Indices = NDArray[np.int64]

_NOTHING = Row(tokens([0]), np.empty(0, np.int64), np.empty(0, np.float32), np.empty(0, np.float32))


@dataclass(frozen=True, eq=False)
class Pack:
    """A forest of tokens in depth-first order, so each token's descendants directly follow it.

    Token q attends to token k exactly when `k <= q < ends[k]`.
    """

    ids: Indices  # [tokens]
    positions: Indices  # [tokens]
    ends: Indices  # [tokens]
    sources: Indices  # [targets] the token whose output predicts each target
    targets: Indices  # [targets]
    logprobs: NDArray[np.float32]  # [targets]
    advantages: NDArray[np.float32]  # [targets]


def pack(rows: Sequence[Row]) -> Pack:
    """Merge each row with the one before it. Rows in sorted order share all that they can."""
    rows = rows or [_NOTHING]
    ends = np.empty(sum(len(row.ids) for row in rows), dtype=np.int64)
    path = np.empty(0, dtype=np.int64)
    ids, positions, sources, size = [], [], [], 0
    for row, shared in zip(rows, _shared(rows), strict=True):
        ends[path[shared:]] = size
        ids.append(row.ids[shared:])
        positions.append(np.arange(shared, len(row.ids)))
        path = np.concatenate([path[:shared], np.arange(size, size + len(ids[-1]))])
        size += len(ids[-1])
        sources.append(path[row.sampled - 1])
    ends[path] = size
    return Pack(
        np.concatenate(ids, dtype=np.int64),
        np.concatenate(positions),
        ends[:size],
        np.concatenate(sources),
        np.concatenate([row.ids[row.sampled] for row in rows], dtype=np.int64),
        np.concatenate([row.logprobs for row in rows]),
        np.concatenate([row.advantages for row in rows]),
    )


def plan(rows: Sequence[Row], max_tokens: int, ranks: int = 1, horizon: float = math.inf) -> list[list[Row]]:
    """Split rows into packs, for the shortest step. Rank r takes `packs[r::ranks]`.

    Every rank gets as many packs, some of them empty if need be, because each pass is a collective.
    Only a row that is longer than `max_tokens` by itself gives a larger pack.
    A token's attention to `horizon` keys costs as much as all the rest of its work.
    """
    ordered = sorted(rows, key=lambda row: row.ids.tobytes())
    if not ordered:
        return [[] for _ in range(ranks)]
    run = _Run(ordered, horizon)

    def by_cost(starts: list[int]) -> list[tuple[int, int]]:
        return sorted(pairwise([*starts, len(ordered)]), key=lambda span: -run.cost(*span))

    # A round of passes lasts as long as its costliest pack.
    candidates = by_cost(run.least_repeated(max_tokens)), by_cost(run.even(max_tokens, ranks))
    spans = min(candidates, key=lambda spans: sum(run.cost(*span) for span in spans[::ranks]))
    return [ordered[start:end] for start, end in spans] + [[] for _ in range(-len(spans) % ranks)]


class _Sums:
    """What spans of sorted rows come to, given what a path of some length does."""

    def __init__(self, rows: Sequence[Row], shared: list[int], of_path: Callable[[int], int]) -> None:
        self.repeated = [*map(of_path, shared)]
        fresh = (of_path(len(row.ids)) - repeated for row, repeated in zip(rows, self.repeated, strict=True))
        self._before = list(accumulate(fresh, initial=0))

    def of(self, start: int, end: int) -> int:
        return self.repeated[start] + self._before[end] - self._before[start]

    def reach(self, start: int, limit: int) -> int:
        return max(
            start + 1, bisect_right(self._before, limit + self._before[start] - self.repeated[start]) - 1
        )


class _Run:
    """Sorted rows, and ways to choose where their packs start. A cut repeats the prefix shared across it."""

    def __init__(self, rows: Sequence[Row], horizon: float) -> None:
        shared, self._count = _shared(rows), len(rows)
        self._tokens = _Sums(rows, shared, int)
        self._costs = _Sums(rows, shared, lambda length: round(length + length**2 / (2 * horizon)))
        self.cost = self._costs.of

    def least_repeated(self, limit: int) -> list[int]:
        cost, following = np.zeros(self._count + 1, dtype=np.int64), [self._count] * self._count
        for start in reversed(range(self._count)):
            following[start] = (
                start + 1 + int(cost[start + 1 : self._tokens.reach(start, limit) + 1].argmin())
            )
            cost[start] = cost[following[start]] + self._costs.repeated[start] + 1
        return self._walk(following.__getitem__)

    def even(self, limit: int, ranks: int) -> list[int]:
        def filled(cost: int) -> list[int]:
            return self._walk(
                lambda start: min(self._tokens.reach(start, limit), self._costs.reach(start, cost))
            )

        whole = self.cost(0, self._count)
        count = -(-len(filled(whole)) // ranks) * ranks
        return filled(bisect_left(range(whole), True, key=lambda cost: len(filled(cost)) <= count))

    def _walk(self, following: Callable[[int], int]) -> list[int]:
        starts = [0]
        while (start := following(starts[-1])) < self._count:
            starts.append(start)
        return starts


def _shared(rows: Sequence[Row]) -> list[int]:
    return [0, *(common_prefix(before.ids, row.ids) for before, row in pairwise(rows))]
