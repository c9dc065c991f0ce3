"""Marks the candidates of one episode as omittable or not, with adaptive group tests.

A group can only accept candidates, on the assumption that omissions that are harmless together are harmless
alone. Every rejection after a trial comes from a test of that candidate alone.
"""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, compress, product
from typing import NamedTuple

from elision.trainer import stopping_rule
from elision.trainer.stopping_rule import Outcome, count_failures, count_successes, summarize_trials
from elision.trainer.trials import Candidate, Trial, Trials

_SEQUENTIAL_TRIALS = 4
"""A group that survives this many trials seldom fails later, so its remaining trials run concurrently."""


@dataclass(frozen=True)
class Intervention:
    """A candidate's mark, and the trials that decided it. They stop early, so their means are biased."""

    kind: str
    turn: int
    control: Outcome | None
    without: Outcome | None
    omittable: bool
    group_size: int = 1
    """The number of candidates in the group that accepted it, or 1 if it was tested alone."""

    @property
    def candidate(self) -> Candidate:
        return Candidate(self.kind, self.turn)


class GroupTrial(NamedTuple):
    """One trial of a group, and the `members` whose omissions it applied. `trial` is None after a fault."""

    trial_index: int
    members: Sequence[Candidate]
    trial: Trial | None

    def find_divergent_thought(self) -> Candidate | None:
        """Return the member that is the thought of the first turn that differs from the script, if any."""
        thought = self.trial and Candidate("thought", self.trial.matched_turns + 1)
        return thought if thought in self.members else None

    @property
    def ends_group(self) -> bool:
        """A fault, or a failure with a likely cause, ends the group's test without using the tolerance."""
        return not self.trial or (not self.trial.success and bool(self.find_divergent_thought()))


@dataclass(frozen=True)
class GroupResult:
    """`trials` has every member's trials if the group passed, and is empty otherwise."""

    trials: dict[Candidate, list[Trial]]
    failure: GroupTrial | None = None
    """The trial that ended the test of a group that did not pass."""

    @property
    def passed_jointly(self) -> bool:
        """Whether the group passed, with all of its omissions applied in every trial."""
        last_start = max((member.start for member in self.trials), default=0)
        trials = [trial for member_trials in self.trials.values() for trial in member_trials]
        return bool(trials) and all(trial.matched_turns >= last_start for trial in trials)


def sort_candidates(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Sort in the order in which the omissions take effect."""
    return sorted(candidates, key=lambda candidate: (candidate.start, candidate.kind == "thought"))


class Marker:
    """Tests omissions from the script of `trials`."""

    def __init__(self, trials: Trials) -> None:
        self.joint_omissions: list[Candidate] = []
        """The largest group that passed with all of its omissions in every trial."""
        self._trials, self._settings = trials, trials.settings
        self._allowed_failures = stopping_rule.count_allowed_failures(trials.settings)
        self._required_successes = stopping_rule.count_required_trials(0, trials.settings)
        self._accepted_trials: list[list[Trial]] = []

    async def mark_candidates(self, candidates: Sequence[Candidate]) -> list[Intervention]:
        """Return a mark for each candidate, except those whose trials or controls all ended in a fault."""
        ordered, original_tokens = sort_candidates(candidates), await self._trials.count_scripted_tokens()
        marks = {
            candidate: Intervention(*candidate, None, None, False)
            for candidate in ordered
            if await self._trials.count_scripted_tokens([candidate]) >= original_tokens
        }
        marks |= await self._accept_groups([candidate for candidate in ordered if candidate not in marks])
        remaining = [candidate for candidate in ordered if candidate not in marks]
        individual_marks = await asyncio.gather(*map(self.mark_candidate, remaining))
        marks |= {mark.candidate: mark for mark in individual_marks if mark}
        return [marks[candidate] for candidate in ordered if candidate in marks]

    async def mark_candidate(
        self, candidate: Candidate, earlier_omissions: Sequence[Candidate] = ()
    ) -> Intervention | None:
        """Test `candidate` against its control, with `earlier_omissions` in the scripted turns."""
        settings, start = self._settings, candidate.start
        control_is_reliable = self._has_reliable_control(start)
        treatment: list[Trial | None] = []
        control: list[Trial | None] = []
        while (passed := stopping_rule.decide_accuracy(treatment, control, settings)) is None:
            if control_is_reliable and count_failures(treatment) > self._allowed_failures:
                break
            if len(control) == settings.samples and not count_successes([*treatment, *control]):
                break  # the model never succeeds from this turn, so no trial shows what it needs
            if stopping_rule.needs_control_trial(treatment, control, settings):
                control.append(await self._trials.run_trial(len(control), start))
            else:
                omissions = [*earlier_omissions, candidate]
                treatment.append(await self._trials.run_trial(len(treatment), start, omissions))
        if not (without := summarize_trials(treatment)):
            return None
        if passed:
            passed = await self._compare_tokens(without, start, control)
        if len(control) == settings.samples and not any(control):
            return None
        return Intervention(*candidate, summarize_trials(control), without, bool(passed))

    async def run_group(self, group: Sequence[Candidate]) -> GroupResult:
        """Run the trials of a sorted `group` until every member has passed, or one cannot."""
        by_member: dict[Candidate, list[Trial]] = {member: [] for member in group}
        failures, longer_trials, done_count = Counter[Candidate](), Counter[Candidate](), 0
        required_count = self._required_successes
        while done_count < required_count:
            indices = range(done_count, done_count + 1 if done_count < _SEQUENTIAL_TRIALS else required_count)
            batch = await asyncio.gather(*(self._cover_group(group, index) for index in indices))
            for entry in chain.from_iterable(batch):
                if not entry.trial or entry.ends_group:
                    return GroupResult({}, entry)
                if await self._is_worse_than_control(entry.trial_index, entry.trial):
                    failures.update(entry.members)
                    if (failure_count := max(failures.values())) > self._allowed_failures:
                        return GroupResult({}, entry)
                    required_count = stopping_rule.count_required_trials(failure_count, self._settings)
                # The group's total saving would hide the cost of a member that usually causes extra turns.
                longer_trials.update(entry.members if self._is_longer(entry.trial) else ())
                if 2 * max(longer_trials.values(), default=0) > required_count:
                    return GroupResult({}, entry)
                for member in entry.members:
                    by_member[member].append(entry.trial)
            done_count = indices.stop
        return GroupResult(by_member if all(map(count_successes, by_member.values())) else {})

    async def mark_members(self, result: GroupResult) -> dict[Candidate, Intervention]:
        """Accept the members of a group that passed, if their trials have fewer tokens than a control."""
        marks = {}
        for member, trials in result.trials.items():
            without, control = summarize_trials(trials), list[Trial | None]()
            if without and await self._compare_tokens(without, min(t.start for t in trials), control):
                size = len(result.trials)
                marks[member] = Intervention(*member, summarize_trials(control), without, True, size)
        return marks

    async def _accept_groups(self, group: list[Candidate]) -> dict[Candidate, Intervention]:
        """Remove suspects from `group`, or bisect it, until it passes. Each new group starts at trial 0."""
        if len(group) < 2:
            return {}
        result = await self.run_group(group)
        if result.trials:
            self._accepted_trials += result.trials.values()
            marks = await self.mark_members(result)
            if result.passed_jointly and len(marks) == len(group) > len(self.joint_omissions):
                self.joint_omissions = group
            return marks
        if result.failure and (suspects := await self._find_suspects(result.failure)):
            return await self._accept_groups([member for member in group if member not in suspects])
        middle = len(group) // 2
        first, second = await asyncio.gather(*map(self._accept_groups, (group[:middle], group[middle:])))
        return first | second

    async def _cover_group(self, group: Sequence[Candidate], index: int) -> list[GroupTrial]:
        """Apply each member in one trial, unless an earlier trial ends the group's test.

        A trial that diverges from the script cannot apply the later members, so another starts at those.
        """
        entries: list[GroupTrial] = []
        while group and not (entries and entries[-1].ends_group):
            trial = await self._trials.run_trial(index, group[0].start, group)
            applied_count = sum(not trial or member.start <= trial.matched_turns for member in group)
            entries.append(GroupTrial(index, group[:applied_count], trial))
            group = group[applied_count:]
        return entries

    async def _find_suspects(self, failure: GroupTrial) -> Sequence[Candidate]:
        """Return the members that probably caused `failure`. A wrong guess costs trials, but no accuracy.

        The turn at which the trial diverged is sampled again, with one member omitted at a time.
        """
        if len(failure.members) == 1:
            return failure.members
        if not failure.trial:
            return []
        start = min(failure.trial.matched_turns, len(self._trials.script.replies) - 1)
        thought = failure.find_divergent_thought()
        thoughts = [thought] if thought else []
        observations = [member for member in failure.members if member.kind == "observation"]
        indices = failure.trial_index, (failure.trial_index + 1) % self._settings.samples
        for members, index in product((thoughts, observations), indices):
            trials = await asyncio.gather(*(self._trials.run_trial(index, start, [m]) for m in members))
            failed = [not trial or not trial.success or self._is_longer(trial) for trial in trials]
            if suspects := list(compress(members, failed)):
                return suspects
        return thoughts

    async def _is_worse_than_control(self, index: int, trial: Trial) -> bool:
        if trial.success:
            return False
        control = await self._trials.run_trial(index, trial.start)
        return not control or control.success

    def _is_longer(self, trial: Trial) -> bool:
        return trial.turn_count > len(self._trials.script.replies)

    def _has_reliable_control(self, start: int) -> bool:
        """Return whether an accepted group's trials already show that the model succeeds from `start`."""
        return any(
            sum(t.success and t.start <= start <= t.matched_turns for t in trials) >= self._required_successes
            for trials in self._accepted_trials
        )

    async def _compare_tokens(self, without: Outcome, start: int, control: list[Trial | None]) -> bool:
        """Extend `control` until its mean token count exceeds that of `without`. Return whether it does."""
        while not ((outcome := summarize_trials(control)) and without.tokens < outcome.tokens):
            if len(control) == self._settings.samples:
                return False
            control.append(await self._trials.run_trial(len(control), start))
        return True
