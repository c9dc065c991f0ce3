"""What became of every group, as a journal of events that rebuilds the same state after a crash."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from elision.rollout.episode import Episode
from elision.services.buffer import journal


@dataclass(slots=True)
class Entry:
    task: int
    """Its place in the run's stream of tasks."""
    size: int
    step: int
    """The optimiser steps of the weights that were served when it was admitted."""
    segment: int
    """None of its turns is in an earlier one."""
    rounds: int = 0
    """How often it was handed out again."""
    rewards: dict[str, tuple[float, float]] | None = None
    """By episode, once it is closed."""
    lost: Counter[str] = field(default_factory=Counter)
    """The episodes that are not among those, by reason."""


class Books:
    """`size` is for the groups of journals that do not state theirs. Without `write` nothing is recorded."""

    def __init__(
        self, folder: Path, size: int, write: Callable[[dict[str, Any]], None] | None = None
    ) -> None:
        self.groups: dict[int, Entry] = {}
        self.unsettled: set[int] = set()
        """Groups that are neither in a batch nor dropped."""
        self.dropped: dict[int, str] = {}
        self.batches: list[list[int]] = []
        """The groups of step 1, step 2 and so on."""
        self.version_steps = [0]
        """By version, how many optimiser steps its weights have had."""
        self._size, self._write = size, write
        self._admitted = self._cursor = 0
        self._interrupted: list[int] = []
        for event in journal.read(folder):
            self._apply(event)

    @property
    def closed(self) -> set[int]:
        """The unsettled groups that have their rewards."""
        return {group_id for group_id in self.unsettled if self.groups[group_id].rewards}

    def admit(self, step: int, segment: int) -> int:
        task = self._interrupted[0] if self._interrupted else self._cursor
        self._record(event="admit", task=task, size=self._size, step=step, segment=segment)
        return self._admitted - 1

    def hand_out_again(self, group_id: int) -> None:
        self._record(event="again", group=group_id)

    def close(self, group_id: int, episodes: list[Episode], lost: Mapping[str, int]) -> None:
        rewards = {episode.episode_id: (episode.omission_reward, episode.reward) for episode in episodes}
        self._record(event="close", group=group_id, rewards=rewards, lost=lost)

    def drop(self, group_id: int, reason: str, begun: int = 0) -> None:
        self._record(event="drop", group=group_id, reason=reason, begun=begun)

    def form_batch(self, groups: list[int]) -> None:
        self._record(event="batch", groups=groups)

    def new_version(self, step: int) -> int:
        """A version number is never used twice, even for a step that is trained again."""
        self._record(event="version", step=step)
        return len(self.version_steps) - 1

    def restore_rewards(self, episode: Episode) -> bool:
        """Set the rewards that an episode got when its group closed, and say whether it got any."""
        entry = self.groups.get(episode.group_id)
        if rewards := entry and entry.rewards and entry.rewards.get(episode.episode_id):
            episode.omission_reward, episode.reward = rewards
        return bool(rewards)

    def needed_after(self, step: int) -> set[int]:
        """The groups that a learner at `step` may still train."""
        return self.unsettled.union(*self.batches[step:])

    def forget(self, step: int) -> None:
        """Free the memory of the groups that no rollback to `step` needs. The journal keeps them."""
        self.groups = {
            group_id: self.groups[group_id] for group_id in self.needed_after(step) & self.groups.keys()
        }

    def tally(self, trained_steps: int) -> dict[str, Any]:
        """In episodes. A group is admitted with `size` of them, and one more for each that is replaced."""
        trained = {group_id for batch in self.batches[:trained_steps] for group_id in batch}
        counts, dropped = Counter(admitted=0, trained=0, waiting=0, in_flight=0), Counter[str]()
        for group_id, entry in self.groups.items():
            kept = len(entry.rewards or ())
            counts["admitted"] += max(entry.size, kept + entry.lost.total())
            dropped += entry.lost
            if group_id in self.dropped:
                dropped[self.dropped[group_id]] += kept
            elif kept:
                counts["trained" if group_id in trained else "waiting"] += kept
            else:
                counts["in_flight"] += entry.size
        return {**counts, "dropped": dict(+dropped)}

    def _record(self, **event: Any) -> None:
        assert self._write
        self._write(event)
        self._apply(event)

    def _apply(self, event: dict[str, Any]) -> None:
        match event:
            case {"event": "admit", "task": task}:
                self.groups[self._admitted] = Entry(
                    task,
                    event.get("size", self._size),
                    event.get("step", len(self.batches)),
                    event.get("segment", 1),
                )
                self.unsettled.add(self._admitted)
                self._admitted += 1
                if task == self._cursor:
                    self._cursor += 1
                else:
                    self._interrupted.remove(task)
            case {"event": "again", "group": group_id}:
                self.groups[group_id].rounds += 1
            case {"event": "close", "group": group_id, "rewards": rewards}:
                entry = self.groups[group_id]
                entry.rewards, entry.lost = rewards, Counter(event.get("lost", {}))
                entry.lost["failed"] += max(entry.size - len(rewards) - entry.lost.total(), 0)
            case {"event": "drop", "group": group_id, "reason": reason}:
                entry = self.groups[group_id]
                self.unsettled.remove(group_id)
                self.dropped[group_id] = reason
                if not entry.rewards:
                    entry.lost[reason] = max(entry.size, event.get("begun", 0))
                if reason == "interrupted":  # in stored journals, its task is then admitted again
                    self._interrupted.append(entry.task)
            case {"event": "batch", "groups": groups}:
                self.unsettled.difference_update(groups)
                self.batches.append(groups)
            case {"event": "version", "step": step}:
                self.version_steps.append(step)
