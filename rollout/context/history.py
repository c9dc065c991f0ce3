"""The messages that make up the next turn's context."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from elision.rollout import grammar
from elision.rollout.chat import Chat, Message
from elision.rollout.episode import Tokens


@dataclass(frozen=True, slots=True)
class Edit:
    """The observations that a turn removed, and the tokens that this saved."""

    omitted: tuple[int, ...] = ()
    saved_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Note:
    """A request that the model write something, which then stands in for the history."""

    request: str
    heading: str
    max_tokens: int


@dataclass(frozen=True, slots=True, eq=False)
class Prompt:
    """What the model is called with, as token ids and as the same messages in text."""

    ids: Tokens
    messages: list[Message]
    turns: int
    """How many turns have acted before it."""
    note: Note | None = None
    thinks: bool = True
    """If not, `ids` end with the start of a reply that has no thought, and the sample is the rest of it."""


class History:
    """An episode's context, which a context policy edits. Turn N is followed by observation N."""

    def __init__(self, chat: Chat, system: Message, task: str, max_context: int) -> None:
        self.turns, self.max_context = 0, max_context
        self.task, self.latest = task, ("", "")
        """`latest` is the text of the last reply and of its observation."""
        self.memory: Any = None
        """The context policy's own."""
        self._chat, self._task = chat, chat.user(task)
        self._messages = [system, self._task]
        self._observations: dict[int, int] = {}  # number -> index in `_messages`, while it is live
        self._thoughts: list[int] = []
        self._instructions: dict[int, Message] = {}  # by index in `_messages`
        self._newest = self._task
        self._carried: tuple[int, ...] = ()  # the observation that shares a message with the note

    @property
    def live(self) -> list[int]:
        """The numbers of the observations that are still in the context, oldest first."""
        return list(self._observations)

    def append(self, reply: Message, observation: str, instructions: str = "") -> None:
        """`instructions` follow the observation, and outlast it."""
        self.turns += 1
        self.latest = (reply.text, observation)
        self._newest = self._chat.observation(self.turns, observation)
        self._thoughts.append(len(self._messages))
        self._observations[self.turns] = len(self._messages) + 1
        self._messages += [reply, self._newest]
        if instructions:
            self._instructions[len(self._messages) - 1] = self._chat.user(instructions)

    def omit(self, numbers: Iterable[int]) -> Edit:
        """Replace those that are live by their placeholders."""
        gone, saved = tuple(sorted(self._observations.keys() & set(numbers))), 0
        for number in gone:
            saved += self._replace(
                self._observations.pop(number), self._chat.ours(grammar.placeholder(number))
            )
        return Edit(gone, saved)

    def shorten(self, number: int, text: str) -> int:
        """Put `text` in the place of a live observation. Returns the tokens that this saves."""
        return self._replace(self._observations[number], self._chat.observation(number, text))

    def _replace(self, index: int, message: Message) -> int:
        before, self._messages[index] = self._messages[index], message
        return max(len(before.ids) - len(message.ids), 0)

    def drop_thoughts(self, keep: int) -> None:
        """Empty the thought of every turn but the last `keep`."""
        while len(self._thoughts) > keep:
            index = self._thoughts.pop(0)
            self._messages[index] = self._chat.without_thought(self._messages[index])

    def restart(self, note: Note, written: Message) -> Edit:
        """Leave the task, the note and the newest observation, which the note's writer has not seen."""
        chat, before = self._chat, len(self.prompt().ids)
        gone = (*self._carried, *(number for number in self.live if number < self.turns))
        self._messages[1:] = [
            self._task
            + chat.ours(f"\n{note.heading}\n")
            + chat.quoted(written)
            + chat.ours("\n")
            + self._newest
        ]
        self._observations, self._thoughts, self._carried = {}, [], (self.turns,)
        return Edit(gone, max(before - len(self.prompt().ids), 0))

    def prompt(self, note: Note | None = None) -> Prompt:
        """A note's request stands in for the newest observation, so the whole cached prefix serves it."""
        messages = [*self._messages[:-1], self._chat.ours(note.request) if note else self._messages[-1]]
        for index, instructions in self._instructions.items():
            messages[index] += instructions
        return Prompt(self._chat.join(messages), messages, self.turns, note)
