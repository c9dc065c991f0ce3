"""Cold-start samples as files of chat messages, which other trainers read too."""

import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from elision.rollout import grammar
from elision.rollout.chat import Chat, Message
from elision.rollout.data_file import DataFile
from elision.rollout.episode import Episode, Turn
from elision.rollout.errors import UsageError
from elision.rollout.rewards import thought_lengths
from elision.rollout.script import written
from elision.rollout.tree import Tree
from elision.trainer.cold_start import Epochs

FORMAT = 1
MAX_FILE_BYTES = 4 << 30
_MESSAGE = pa.struct([("role", pa.string()), ("content", pa.string()), ("weight", pa.int8())])
SCHEMA = pa.schema(
    [("format", pa.int8())]
    + [(name, pa.string()) for name in ("sample_id", "kind", "env", "task_id")]
    + [("messages", pa.list_(_MESSAGE))]
)
_OURS = re.compile(
    r"<tool_response_([0-9]{1,9})>(.*?)</tool_response_\1>"
    r"|<omitted_tool_response_([0-9]+)></omitted_tool_response_\3>",
    re.DOTALL,
)


@dataclass(frozen=True)
class Conversation:
    """A row of a file: a system message if any, the task, then replies with a response between each two."""

    where: str
    sample_id: str
    """Rows that share it are the branches of one episode, and are trained in one step."""
    kind: str
    system: str | None
    texts: list[str]
    trained: list[bool]
    """For each reply."""


def rows_of(calls: Iterable[Sequence[Message]], **columns: str) -> list[dict[str, Any]]:
    """One row for each branch. A reply has the weight 1 only after the very context that it was given."""
    branches: list[list[dict[str, Any]]] = []
    for call in calls:
        messages = [{"role": message.role, "content": message.text, "weight": 0} for message in call]
        messages[-1]["weight"] = 1
        last = branches[-1] if branches else []
        if last and [m["content"] for m in last] == [m["content"] for m in messages[: len(last)]]:
            last += messages[len(last) :]
        else:
            branches.append(messages)
    return [{"format": FORMAT, **columns, "messages": messages} for messages in branches]


def read(path: Path) -> list[Conversation]:
    if not path.is_file():
        raise UsageError(f"cold_start.data names {path}, which is not a file")
    with DataFile(path) as file:
        file.check_size(MAX_FILE_BYTES)
        conversations = [_conversation(str(file), row) for row in file.rows()]
    return [conversation for conversation in conversations if any(conversation.trained)]


def _conversation(where: str, row: dict[str, Any]) -> Conversation:
    if not isinstance(row.get("messages"), list):
        raise ValueError("there is no list called 'messages'")
    if type(row.get("format")) is int and row["format"] > FORMAT:
        raise ValueError(f"it has format {row['format']}, and this release reads {FORMAT}: upgrade Elision")
    system, texts, trained = None, list[str](), list[bool]()
    for index, message in enumerate(row["messages"]):
        role, text = _role_and_text(message)
        is_reply = len(texts) % 2 == 1
        if role == "system" and not index:
            system = text
        elif role == "assistant" and is_reply:
            if (weight := message.get("weight")) not in (None, 0, 1):
                raise ValueError(f"a weight must be 0 or 1, not {weight!r}")
            texts.append(text)
            trained.append(weight != 0)
        elif role == "user" and not is_reply:
            texts.append(text)
        elif role == "tool" and texts and not is_reply:
            start, end = grammar.observation_tags(len(trained))
            texts.append(start + grammar.escape(text) + end)
        else:
            wanted = "assistant" if is_reply else "user"
            raise ValueError(f"message {index + 1} has the role '{role}', where '{wanted}' should come")
    if not trained:
        raise ValueError("there is no assistant message")
    sample_id, kind = str(row.get("sample_id") or where), str(row.get("kind") or "multi_turn").lower()
    return Conversation(where, sample_id, kind, system, texts[: 2 * len(trained)], trained)


def _role_and_text(message: Any) -> tuple[str, str]:
    match message:
        case {"tool_calls": [_, *_]}:
            raise ValueError("write a tool call in the message's content, as <tool_call>…</tool_call>")
        case {"role": str(role), "content": str(text)}:
            text.encode()  # a lone surrogate would fail later, in the tokenizer
            return role.lower(), text
    raise ValueError("each message needs a 'role' and a 'content', both text")


class FileLessons:
    """`rules` are the system prompt of a conversation that has none."""

    def __init__(
        self,
        conversations: Sequence[Conversation],
        chat: Chat,
        rules: str,
        max_context: int,
        rng: random.Random,
    ) -> None:
        self._conversations, self._chat, self._rules = conversations, chat, rules
        samples: dict[str, Episode] = {}
        for conversation in conversations:
            episode = samples.setdefault(conversation.sample_id, Episode(conversation.sample_id, 0, "", ""))
            for turn in self._turns(conversation, first=len(episode.turns)):
                if turn.length > max_context:
                    raise UsageError(
                        f"{conversation.where} has {turn.length} tokens, "
                        f"and rollout.max_context is {max_context}"
                    )
                episode.turns.append(turn)
        kinds: dict[str, list[Episode]] = defaultdict(list)
        for sample_id, kind in {row.sample_id: row.kind for row in conversations}.items():
            kinds[kind].append(samples[sample_id])
        # An episode gives many single-turn samples, and those never show a history with omissions in it.
        single, multi = kinds.pop("single_turn", []), [sample for rest in kinds.values() for sample in rest]
        self._epochs = Epochs(single + multi * max(len(single) // max(len(multi), 1), 1), rng)

    async def batch(self, size: int) -> list[Episode]:
        return self._epochs.take(size)

    async def thought_lengths(self) -> tuple[float, ...]:
        return thought_lengths(
            (index, len(self._chat.encode(grammar.thought_of(text))))
            for conversation in self._conversations
            for index, text in enumerate(conversation.texts[1::2])
            if conversation.trained[index]
        )

    def _turns(self, conversation: Conversation, first: int) -> Iterator[Turn]:
        chat, tree = self._chat, Tree(first)
        rules, _, instructions = (conversation.system or self._rules).partition("\n")
        messages = [chat.system(rules, instructions, trusted=True)]
        for response, text, trained in zip(
            conversation.texts[::2], conversation.texts[1::2], conversation.trained, strict=True
        ):
            messages.append(self._user(response))
            reply = written(chat.reply(text))
            if set(reply.ids[:-1].tolist()) & set(chat.stop_ids):
                raise UsageError(f"{conversation.where} has a reply that holds the token that ends a turn")
            if trained:
                yield Turn(
                    *tree.add(chat.join(messages), reply.ids), reply.ids, reply.logprobs, reply.versions
                )
            messages.append(Message("assistant", text, reply.ids))

    def _user(self, text: str) -> Message:
        """The tags around an observation become the tokens that the agent loop gives them."""
        chat, position, message = self._chat, 0, self._chat.user("")
        for found in _OURS.finditer(text):
            ours = chat.observation(int(found[1]), found[2]) if found[1] else chat.ours(found[0])
            message, position = message + chat.user(text[position : found.start()]) + ours, found.end()
        return message + chat.user(text[position:])
