"""The agent loop: one episode, from its task to its status."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from elision.rollout import grammar
from elision.rollout.chat import Chat, Message
from elision.rollout.context.history import Edit, History, Prompt
from elision.rollout.context.policy import ContextPolicy
from elision.rollout.envs.environment import ActionFault, EnvironmentFault, Step
from elision.rollout.episode import Episode, Tokens, Turn
from elision.rollout.generators.engine import Sample
from elision.rollout.tree import Tree

type Sampler = Callable[[Prompt, int], Awaitable[Sample]]
"""Samples a turn, given its prompt and the most tokens it may have."""

BROKEN = "That action broke the environment."


class Session(Protocol):
    """One episode's side of an environment. Both calls raise `EnvironmentFault` when it fails."""

    async def reset(self, task_id: str) -> str: ...

    async def step(self, action: str, is_answer: bool) -> Step: ...


@dataclass(frozen=True)
class Limits:
    turns: int
    turn_tokens: int
    episode_tokens: int
    """Sampled tokens, over all turns."""
    context_tokens: int
    """A turn's context together with what it samples."""

    def budget(self, prompt: Prompt, generated: int) -> int:
        """How many tokens the next call may sample. A note is no turn, and has a limit of its own."""
        if prompt.turns >= self.turns:
            return 0
        room = min(self.episode_tokens - generated, self.context_tokens - len(prompt.ids))
        return max(min(prompt.note.max_tokens if prompt.note else self.turn_tokens, room), 0)


@dataclass(frozen=True)
class Agent:
    chat: Chat
    policy: ContextPolicy
    instructions: str
    limits: Limits

    @cached_property
    def _system(self) -> Message:
        return self.chat.system(self.policy.rules, self.instructions)

    async def play(self, episode: Episode, session: Session, sample: Sampler) -> AsyncIterator[Turn]:
        """Fill in `episode`, yielding each turn as it ends."""
        try:
            async for turn in self._turns(episode, session, sample):
                episode.turns.append(turn)
                yield turn
        except EnvironmentFault as fault:
            episode.status, episode.error = "failed", str(fault)

    async def _turns(self, episode: Episode, session: Session, sample: Sampler) -> AsyncIterator[Turn]:
        chat, policy, limits = self.chat, self.policy, self.limits
        history = History(chat, self._system, await session.reset(episode.task_id), limits.context_tokens)
        tree, prompt, generated = Tree(), history.prompt(), 0
        if not (budget := limits.budget(prompt, generated)):
            raise EnvironmentFault(
                f"the prompt of task {episode.task_id} has {len(prompt.ids)} tokens, "
                f"and rollout.max_context is {limits.context_tokens}"
            )
        while budget:
            sampled = await sample(prompt, budget)
            generated += len(sampled.ids)
            message = chat.assistant(sampled.ids)
            if prompt.note:
                reply, step = None, Step("")
                edit = history.restart(prompt.note, message)
                next_prompt = history.prompt()
            else:
                reply = policy.read(message.text)
                step = await _act(episode, session, reply) if reply else Step(grammar.UNPARSED)
                history.append(message, step.observation)
                edit = policy.edit(history, reply)
                next_prompt = history.prompt(policy.note(history))
            budget = 0 if step.done else limits.budget(next_prompt, generated)
            if not budget:
                episode.status = "done" if step.done and not episode.error else "truncated"
                edit = Edit()  # no turn is generated without what this one removed
            yield add_turn(tree, chat, prompt, sampled, message.text, reply, step.observation, edit)
            prompt = next_prompt


def add_turn(
    tree: Tree,
    chat: Chat,
    prompt: Prompt,
    sampled: Sample,
    text: str,
    reply: grammar.Reply | None,
    observation: str,
    edit: Edit,
) -> Turn:
    """Attach what was sampled after `prompt` to the episode's tree. Its ids are kept as they came."""
    return Turn(
        *tree.add(prompt.ids, sampled.ids),
        sampled_ids=sampled.ids,
        logprobs=sampled.logprobs,
        versions=sampled.versions,
        text=text,
        observation=observation,
        parsed=bool(reply or prompt.note),
        thought_tokens=_thought_tokens(chat, sampled.ids, text) if reply and reply.thought else 0,
        empty_thought=reply is not None and not reply.thought,
        omitted=edit.omitted,
        omitted_tokens=edit.saved_tokens,
        is_note=bool(prompt.note),
    )


def _thought_tokens(chat: Chat, sampled: Tokens, text: str) -> int:
    """What an empty thought would have saved. Counted from the rest of the turn, which is far shorter."""
    rest = chat.encode(grammar.NO_THOUGHT + text.partition(grammar.THOUGHT_END)[2])
    return max(len(sampled) - (int(sampled[-1]) in chat.stop_ids) - len(rest), 1)


async def _act(episode: Episode, session: Session, reply: grammar.Reply) -> Step:
    try:
        step = await session.step(reply.action, reply.is_answer)
    except ActionFault as fault:
        step, episode.error = Step(BROKEN, episode.task_reward, True, episode.success), str(fault)
    episode.task_reward, episode.success = step.reward, step.succeeded
    return step
