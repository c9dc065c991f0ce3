"""Trials: the agent finishes an episode from one of its turns, with or without some omissions."""

import asyncio
import hashlib
import random
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from elision.rollout import grammar
from elision.rollout.agent import Agent, Sampler
from elision.rollout.context.history import Edit, History, Note, Prompt
from elision.rollout.context.policy import ContextPolicy
from elision.rollout.envs.environment import EnvironmentFault, Step
from elision.rollout.episode import Episode
from elision.rollout.generators.engine import Sample
from elision.rollout.ledger import Prices, count
from elision.rollout.script import Retelling, Script, Sequel, written
from elision.trainer.forks import Forks, replay

THOUGHT_ANYWAY = "the model thought although it was told not to"


@dataclass(frozen=True)
class TrialSettings:
    samples: int
    max_turn: int
    tolerance: float
    tokens: str
    """Which of the ledger's counts must fall."""
    prices: Prices


class Candidate(NamedTuple):
    """A turn's thought, or the observation that follows the turn."""

    kind: str
    turn: int

    @property
    def start(self) -> int:
        """The number of scripted turns before the first model call that this omission affects.

        An observation is removed after the next turn has acted on it, as an omit command would remove it.
        """
        return self.turn - 1 if self.kind == "thought" else self.turn + 1


def select_turns(candidates: Collection[Candidate], kind: str) -> list[int]:
    return [candidate.turn for candidate in candidates if candidate.kind == kind]


class Trial(NamedTuple):
    success: bool
    tokens: float
    turn_count: int
    start: int
    """The number of scripted turns before the first model call."""
    matched_turns: int
    """The number of leading turns whose action and observation equal the script's. At least `start`."""


class _Cursor:
    """Tracks how far one trial matches the script. Omissions apply only within the matched turns."""

    def __init__(self, script: Script, start: int, omissions: Collection[Candidate]) -> None:
        self.script, self.matched_turns, self.omissions = script, start, omissions
        self.last_start = max([start, *(candidate.start for candidate in omissions)])

    def find_scripted_reply(self, turn: int, reply: grammar.Reply | None) -> grammar.Reply | None:
        """Return the script's reply at `turn`, if all earlier turns matched and `reply` has its action."""
        if not reply or turn != self.matched_turns + 1 or turn > len(self.script.replies):
            return None
        scripted = grammar.parse(self.script.replies[turn - 1])
        matches = scripted and (scripted.action, scripted.is_answer) == (reply.action, reply.is_answer)
        return scripted if matches else None


@dataclass(frozen=True)
class _Removing(ContextPolicy):
    """Wraps `policy` for one trial, and removes the trial's observations even if `policy` ignores commands.

    The model's own omit commands have no effect, or the trial would also measure those.
    """

    policy: ContextPolicy
    cursor: _Cursor

    @property
    def rules(self) -> str:
        return self.policy.rules

    def read(self, text: str) -> grammar.Reply | None:
        return self.policy.read(text)

    def edit(self, history: History, reply: grammar.Reply | None) -> Edit:
        cursor, turn = self.cursor, history.turns
        same_action = cursor.find_scripted_reply(turn, reply)
        if same_action and history.latest[1] == cursor.script.steps[turn - 1].observation:
            cursor.matched_turns = turn
        follows_script = turn <= min(cursor.matched_turns, cursor.last_start)
        edit = self.policy.edit(history, replace(reply, omit=()) if reply and not follows_script else reply)
        if follows_script and Candidate("observation", turn - 1) in cursor.omissions:
            history.omit({turn - 1})
        return edit

    def note(self, history: History) -> Note | None:
        return self.policy.note(history)


class Trials:
    """Runs the trials of one task. Call `play` or `follow` first, to set the `script` that they start from.

    Trials with the same `index` use the same seed at each turn, so a paired difference has less variance,
    and they share a model call wherever their contexts are equal. Different indices are independent.
    """

    def __init__(
        self,
        env: str,
        agent: Agent,
        forks: Forks,
        sampler: Callable[[random.Random], Sampler],
        settings: TrialSettings,
        seed: str,
    ) -> None:
        self.env, self.agent, self.settings = env, agent, settings
        self.left_out: Counter[str] = Counter()
        """The trials that say nothing about the agent, by reason."""
        self.model_calls = 0
        self._forks, self._sampler, self._seed = forks, sampler, seed
        self._trials: dict[tuple[int, int, frozenset[Candidate]], asyncio.Task[Trial | None]] = {}
        self._samples: dict[tuple[int, int, bool, bytes], asyncio.Future[Sample]] = {}

    async def play(self, task_id: str) -> None:
        episode, forks = Episode(task_id, 0, self.env, task_id), self._forks
        async with forks.trunk() as session:
            sample = self._count_calls(self._sampler(random.Random(self._seed)))
            async for _ in self.agent.play(episode, session, sample):
                pass
        if episode.error:
            raise EnvironmentFault(episode.error)
        self.script = script = Script(task_id, forks.task, [], [], [])
        taken = (step for _, _, step in forks.steps)
        for turn in episode.turns:
            if turn.is_note:
                script.notes[-1] = turn.text
            else:
                before = script.steps[-1] if script.steps else Step("")
                script.replies.append(turn.text)
                script.steps.append(
                    next(taken) if turn.parsed else replace(before, observation=turn.observation)
                )
                script.notes.append("")

    async def follow(self, script: Script) -> None:
        self.script = script
        async with self._forks.trunk() as session:
            await replay(session, script.task_id, script.task, self._actions(len(script.replies)))

    async def run_trial(self, index: int, start: int, omissions: Collection[Candidate] = ()) -> Trial | None:
        """Retell `start` turns and let the model finish. Return None if a fault ended the trial.

        An omission applies if its `start` is at most the trial's `matched_turns`. Results are cached.
        """
        key = index, start, frozenset(omissions)
        if key not in self._trials:
            self._trials[key] = asyncio.create_task(self._play_trial(*key))
        return await self._trials[key]

    async def count_scripted_tokens(self, omissions: Collection[Candidate] = ()) -> float:
        """Return the token count of the whole script with `omissions`. This calls no model."""
        cursor = self._create_cursor(len(self.script.replies), omissions)
        agent = replace(self.agent, policy=_Removing(self.agent.policy, cursor))
        return self._count_tokens(await Retelling(cursor.script, agent).play(self.env))

    async def _play_trial(self, index: int, start: int, omissions: Collection[Candidate]) -> Trial | None:
        cursor = self._create_cursor(start, omissions)
        agent = replace(self.agent, policy=_Removing(self.agent.policy, cursor))
        step_count = len(self._actions(start))
        async with AsyncExitStack() as cleanup:
            sample = self._create_trial_sampler(index, cursor)
            sequel = Sequel(start, sample, lambda: self._forks.fork(step_count, cleanup))
            episode = await Retelling(cursor.script, agent, sequel).play(self.env)
        if episode.status == "failed":
            self.left_out[episode.error] += 1
            return None
        tokens = self._count_tokens(episode)
        return Trial(episode.success, tokens, len(episode.acting_turns), start, cursor.matched_turns)

    def _create_cursor(self, start: int, omissions: Collection[Candidate]) -> _Cursor:
        has_commands = "observation" in self.agent.policy.omittable
        observations = select_turns(omissions, "observation") if has_commands else ()
        return _Cursor(
            self.script.omitting(select_turns(omissions, "thought"), observations), start, omissions
        )

    def _count_tokens(self, episode: Episode) -> float:
        return float(getattr(count(episode.turns, self.settings.prices), self.settings.tokens))

    def _actions(self, turns: int) -> list[tuple[str, bool, Step]]:
        replies = map(self.agent.policy.read, self.script.replies[:turns])
        pairs = zip(replies, self.script.steps, strict=False)
        return [(reply.action, reply.is_answer, step) for reply, step in pairs if reply]

    def _create_trial_sampler(self, index: int, cursor: _Cursor) -> Sampler:
        chat = self.agent.chat

        async def sample_turn(prompt: Prompt, max_tokens: int) -> Sample:
            if prompt.note or prompt.turns != cursor.matched_turns:
                return await self._sample_once(index, prompt, max_tokens)
            turn = prompt.turns + 1
            omits_thought = Candidate("thought", turn) in cursor.omissions
            sample = self._sample_without_thought if omits_thought else self._sample_once
            sampled = await sample(index, prompt, max_tokens)
            # Up to the last omission, a matching turn gets the script's omit commands, as a retold turn has.
            reply = grammar.parse(chat.decode(sampled.ids)) if turn <= cursor.last_start else None
            if (
                reply
                and (scripted := cursor.find_scripted_reply(turn, reply))
                and scripted.omit != reply.omit
            ):
                return written(chat.reply(grammar.write(replace(reply, omit=scripted.omit))))
            return sampled

        return sample_turn

    async def _sample_without_thought(self, index: int, prompt: Prompt, max_tokens: int) -> Sample:
        prefix = self.agent.chat.no_thought
        prefilled = replace(prompt, ids=np.concatenate([prompt.ids, prefix]), thinks=False)
        suffix = await self._sample_once(index, prefilled, max(max_tokens - len(prefix), 1))
        ids = np.concatenate([prefix, suffix.ids])
        if "<think>" in self.agent.chat.decode(ids)[1:]:
            raise EnvironmentFault(THOUGHT_ANYWAY)
        return written(ids)

    async def _sample_once(self, index: int, prompt: Prompt, max_tokens: int) -> Sample:
        key = index, max_tokens, prompt.thinks, hashlib.blake2b(prompt.ids.tobytes()).digest()
        if key not in self._samples:
            seeds = random.Random(f"{self._seed}/{index}/{prompt.turns}/{bool(prompt.note)}")
            sample = self._count_calls(self._sampler(seeds))
            self._samples[key] = asyncio.ensure_future(sample(prompt, max_tokens))
        return await self._samples[key]

    def _count_calls(self, sample: Sampler) -> Sampler:
        async def sample_and_count(prompt: Prompt, max_tokens: int) -> Sample:
            self.model_calls += 1
            return await sample(prompt, max_tokens)

        return sample_and_count
