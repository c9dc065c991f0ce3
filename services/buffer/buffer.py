"""The buffer itself, apart from how it is reached."""

import asyncio
import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from elision.rollout.episode import Episode, Group
from elision.rollout.errors import RunError
from elision.rollout.ledger import PRICES, Prices
from elision.rollout.measures import summarize
from elision.rollout.rewards import Rewards
from elision.services.buffer import records, segments
from elision.services.buffer.books import Books
from elision.services.buffer.journal import Journal
from elision.services.buffer.staleness import Staleness
from elision.services.waits import Changes


@dataclass(frozen=True)
class BufferSettings:
    staleness: Staleness
    rewards: Rewards
    group_size: int
    total_steps: int
    capacity_tokens: int
    straggler_seconds: float
    reported_prices: Prices = PRICES["default"]
    by_env: bool = False
    keep_bytes: float = math.inf


class Assignment(NamedTuple):
    group_id: int
    task: int
    """Its place in the stream of tasks."""
    places: range
    """One for each episode that the group lacks. No number comes twice, so they name the episodes."""


class Buffer:
    """A group is admitted, gets turns, is closed and scored, and then joins one step's batch or is dropped.

    Each of those is on disk before the call returns. A buffer opened at a checkpoint's step gives the later
    logged batches again, unchanged. An open group keeps its finished episodes, and is handed out again for
    the rest unless it is among those that workers are still `playing`.
    """

    def __init__(
        self, folder: Path, settings: BufferSettings, trained_steps: int = 0, playing: Collection[int] = ()
    ) -> None:
        folder.mkdir(exist_ok=True)
        self._folder, self._settings = folder, settings
        self._journal = Journal(folder)
        self.books = Books(folder, settings.group_size, self._journal.append)
        self.received_tokens = 0
        """Sampled tokens that have arrived since this buffer opened."""
        self._log = segments.SegmentWriter(folder, int(min(segments.SEGMENT_BYTES, settings.keep_bytes / 8)))
        self._assembler = records.Assembler()
        self._groups: dict[int, Group] = {}
        self._lost: dict[int, Counter[str]] = {}
        """For each open group, the episodes that ended and are not in it."""
        self._oldest: dict[int, int] = {}
        self._tokens: Counter[int] = Counter()
        self._serving_step: int | None = None
        self._newest_closed = -1
        self._changes = Changes()
        self._recover(trained_steps)
        self._unattended = self._lost.keys() - playing

    def _recover(self, trained_steps: int) -> None:
        books = self.books
        self._groups = {group_id: [] for group_id in books.needed_after(trained_steps)}
        self._lost = {group_id: Counter() for group_id in books.unsettled - books.closed}
        self._oldest = {group_id: books.groups[group_id].step for group_id in books.unsettled}
        for batch in segments.read(self._folder, self._first_segment(trained_steps)):
            self._collect(batch)
        for group_id, group in self._groups.items():
            if group_id not in self._lost and len(group) != len(books.groups[group_id].rewards or ()):
                raise RunError(f"the buffer's journal lists episodes that are missing from {self._folder}")
        self._oldest |= {group_id: self._sampled_at(group_id) for group_id in books.closed}
        self._forget_unfinished()

    def publish(self, version: int | None) -> None:
        """Every generator now serves this version. After a rollback, None stops admission until one does."""
        self._serving_step = None if version is None else self.books.version_steps[version]
        self._changes.notify()

    async def admit(self) -> Assignment:
        """Wait for a group that has lost its worker, or for room to open a new one."""
        while True:
            if (step := self._serving_step) is not None:
                # Older weights, as in a replay, would make it stale.
                if due := [group for group in self._unattended if self.books.groups[group].step <= step]:
                    self._unattended.remove(group_id := min(due))
                    self.books.hand_out_again(group_id)
                    break
                if self._has_room(step):
                    group_id = self.books.admit(step, self._log.number)
                    self._groups[group_id], self._lost[group_id], self._oldest[group_id] = [], Counter(), step
                    break
            await self._changes.next()
        entry = self.books.groups[group_id]
        first = entry.rounds * entry.size
        return Assignment(
            group_id, entry.task, range(first, first + entry.size - len(self._groups[group_id]))
        )

    def release(self, group_id: int) -> None:
        """Its worker is lost."""
        if group_id in self._lost:
            self._unattended.add(group_id)
            self._changes.notify()

    @property
    def is_full(self) -> bool:
        """A whole batch is waiting for the learner."""
        return len(self._oldest) - len(self._lost) >= self._settings.staleness.groups_per_step

    def _has_room(self, serving_step: int) -> bool:
        settings, waiting = self._settings, len(self._oldest)
        # Turns are never refused, since open groups must finish. A full buffer pushes back here instead.
        if waiting >= settings.staleness.groups_per_step and self._tokens.total() >= settings.capacity_tokens:
            return False
        return waiting < settings.staleness.room(serving_step, len(self.books.batches), settings.total_steps)

    def append(self, batch: pa.RecordBatch) -> None:
        self._log.append(batch)
        self._journal.check()
        self.received_tokens += self._collect(batch)

    def _collect(self, batch: pa.RecordBatch) -> int:
        """Returns how many sampled tokens it has."""
        sampled, prompt = (batch[name].value_lengths().fill_null(0) for name in ("sampled_ids", "prompt_ids"))
        sizes = (sampled.to_numpy() + prompt.to_numpy()).tolist()
        for group_id, size in zip(batch["group_id"].to_pylist(), sizes, strict=True):
            if group_id in self._oldest:
                self._tokens[group_id] += size
        for episode in self._assembler.add(batch):
            if (group := self._groups.get(episode.group_id)) is None:
                continue
            if (lost := self._lost.get(episode.group_id)) is None:
                if self.books.restore_rewards(episode):
                    group.append(episode)
            elif episode.status == "failed":
                lost["failed"] += 1
            elif len(group) < self.books.groups[episode.group_id].size:
                group.append(episode)
            else:  # a worker that was given up, and its successor, both filled this place
                lost["interrupted"] += 1
        return int(sampled.to_numpy().sum())

    def close_groups(self, *group_ids: int) -> None:
        with self._journal.one_write():
            for group_id in group_ids:
                if group_id in self._lost:
                    self._close(group_id)

    def _close(self, group_id: int) -> None:
        group = self._groups[group_id]
        if len(group) < 2:
            self._drop(group_id, "alone" if group else "failed")
            return
        self._settings.rewards.score(group)
        self.books.close(group_id, group, self._end(group_id))
        self._newest_closed = max(self._newest_closed, group_id)
        self._oldest[group_id] = self._sampled_at(group_id)
        self._changes.notify()

    def _end(self, group_id: int) -> Counter[str]:
        """It takes no more episodes. Returns those that were begun for it in vain."""
        cut_short = sum(episode.group_id == group_id for episode in self._assembler.unfinished.values())
        lost = self._lost.pop(group_id, Counter()) + Counter(interrupted=cut_short)
        self._unattended.discard(group_id)
        if cut_short:
            self._forget_unfinished()
        return lost

    def _forget_unfinished(self) -> None:
        unfinished = self._assembler.unfinished
        self._assembler.unfinished = {name: e for name, e in unfinished.items() if e.group_id in self._lost}

    def skip(self, group_id: int) -> None:
        """Drop a group whose environment is paused."""
        if group_id in self._lost:
            self._drop(group_id, "paused")

    def retain(self, step: int) -> None:
        """No checkpoint is older than `step`."""
        segments.trim(self._folder, self._settings.keep_bytes, self._first_segment(step))
        self.books.forget(step)

    def _first_segment(self, step: int) -> int:
        entries = (self.books.groups.get(group_id) for group_id in self.books.needed_after(step))
        return min((entry.segment if entry else 0 for entry in entries), default=self._log.number)

    async def form(self, step: int) -> tuple[dict[str, Any], list[int]]:
        """Wait for a step's batch. Returns its metrics, and the groups that were dropped as stale."""
        for group_id in self.books.batches[step - 2] if step > 1 else ():
            self._groups.pop(group_id, None)
        stale = await self._form_next() if step > len(self.books.batches) else []
        episodes = self.take(step)
        lag = step - 1 - self._token_steps(episodes)
        return {
            **summarize(episodes, self._settings.reported_prices, self._settings.by_env),
            "reward": fmean(episode.reward for episode in episodes),
            "omission_reward": fmean(episode.omission_reward for episode in episodes),
            "groups_with_spread": fmean(
                len({episode.reward for episode in self._groups[group_id]}) > 1
                for group_id in self.books.batches[step - 1]
            ),
            "mean_staleness": float(lag.mean()),
            "max_staleness": int(lag.max()),
            "multi_version_episodes": sum(
                bool(episode.turns[0].versions[0] != episode.turns[-1].versions[-1]) for episode in episodes
            ),
            "dropped_groups": dict(Counter(self.books.dropped.values())),
        }, stale

    def take(self, step: int) -> list[Episode]:
        return [episode for group_id in self.books.batches[step - 1] for episode in self._groups[group_id]]

    def close(self) -> None:
        self._log.close()
        self._journal.close()

    async def _form_next(self) -> list[int]:
        staleness, step = self._settings.staleness, len(self.books.batches)
        clock, patience = asyncio.get_running_loop().time, self._settings.straggler_seconds
        deadline: float | None = None
        stale: list[int] = []
        missing: list[int] = []
        while True:
            late = staleness.expired(self._oldest, step)
            batch, straggler = staleness.choose(self._oldest, closed := self.books.closed, step)
            if missing != (missing := staleness.missing(self._oldest, closed, self._newest_closed)):
                deadline = None  # a batch that is still filling up is not held up
            awaited = missing if straggler is None else [straggler]
            if awaited and not late:
                deadline = deadline or clock() + patience
                late = awaited if clock() >= deadline else []
                if late and missing:
                    patience *= 2  # or groups that are all slow would be replaced for ever
            if late:
                for group_id in late:
                    self._drop(group_id, "stale")
                stale += late
            elif batch and straggler is None:
                self.books.form_batch(batch)
                for group_id in batch:
                    del self._oldest[group_id], self._tokens[group_id]
                self._changes.notify()
                return stale
            else:
                await self._changes.next(deadline - clock() if deadline and awaited else None)

    def _drop(self, group_id: int, reason: str) -> None:
        self.books.drop(group_id, reason, self._end(group_id).total() + len(self._groups[group_id]))
        del self._groups[group_id], self._oldest[group_id], self._tokens[group_id]
        self._changes.notify()

    def _token_steps(self, episodes: list[Episode]) -> np.ndarray:
        versions = np.concatenate([turn.versions for episode in episodes for turn in episode.turns])
        oldest = versions.min()
        steps: np.ndarray = np.array(self.books.version_steps[oldest:])[versions - oldest]
        return steps

    def _sampled_at(self, group_id: int) -> int:
        return int(self._token_steps(self._groups[group_id]).min())
