"""Bounds staleness by admitting work and by ordering it, so that nothing needs to be thrown away.

A batch that is trained on weights of `step` optimiser steps may hold tokens sampled by weights of at
least `step - max_staleness`. So every group has a last step that can take it.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Staleness:
    groups_per_step: int
    max_staleness: int

    def room(self, serving_step: int, batches: int, total_steps: int) -> int:
        """How many groups may wait or run at once, when generators serve `serving_step`."""
        return (min(serving_step + self.max_staleness + 1, total_steps) - batches) * self.groups_per_step

    def expired(self, oldest: Mapping[int, int], step: int) -> list[int]:
        """`oldest` maps each group to the step of the oldest weights that it was sampled by."""
        return [group for group, sampled_at in oldest.items() if step - sampled_at > self.max_staleness]

    def missing(self, oldest: Collection[int], closed: Collection[int], newest_closed: int) -> list[int]:
        """The open groups that hold up a batch which is not full. Where all are slow, none does.

        They are those that a later group overtook, or all of them if part of the batch is there and no
        spare group could stand in.
        """
        waited_for = [group for group in oldest if group not in closed]
        there = len(oldest) - len(waited_for)
        if there >= self.groups_per_step:
            return []
        if there and len(oldest) == self.groups_per_step:
            return waited_for
        return [group for group in waited_for if group < newest_closed]

    def choose(
        self, oldest: Mapping[int, int], closed: Collection[int], step: int
    ) -> tuple[list[int], int | None]:
        """The oldest closed groups, if they fill a batch, and an open group that it has to wait for.

        It waits if the groups left over could no longer all be trained in time.
        """
        order = sorted(oldest, key=lambda group: (oldest[group], group))
        batch = [group for group in order if group in closed][: self.groups_per_step]
        if len(batch) < self.groups_per_step:
            return [], None
        chosen = set(batch)
        straggler = None
        for place, group in enumerate(group for group in order if group not in chosen):
            if straggler is None and group not in closed:
                straggler = group
            if straggler is not None and place >= (oldest[group] + self.max_staleness - step) * len(batch):
                return batch, straggler
        return batch, None
