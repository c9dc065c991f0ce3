"""A model's chat template, reduced to the token spans that go around messages.

The template is rendered once, on marker messages, and never on an episode. So it cannot strip a thought
or tokenise sampled text again, and the workers that use it need neither torch nor transformers.
"""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Literal

import numpy as np
from jinja2 import TemplateError
from tokenizers import Tokenizer

from elision.rollout import grammar
from elision.rollout.episode import Tokens, tokens
from elision.rollout.errors import UsageError
from elision.rollout.tree import common_prefix

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_MARK = "@@elision-"
_SYSTEM, _TASK, _REPLY, _OBSERVATION = (f"{_MARK}{number}@@" for number in range(4))
_BEGUN_THOUGHT = re.compile(r"(</?think>\s*)+$")


@dataclass(frozen=True, slots=True, eq=False)
class Message:
    """`ids` are what the model sees. `text` is the same for readers that take no ids."""

    role: Literal["system", "user", "assistant"]
    text: str
    ids: Tokens

    def __add__(self, more: Message) -> Message:
        return Message(self.role, self.text + more.text, np.concatenate([self.ids, more.ids]))


@dataclass(frozen=True)
class Template:
    """A tokenizer and the text that its template puts between messages."""

    tokenizer_json: str
    eos_id: int | None
    before_system: str
    before_task: str
    after_task: str
    after_reply: str
    after_observation: str

    @classmethod
    def of(cls, tokenizer: PreTrainedTokenizerBase) -> Template:
        if not tokenizer.chat_template:
            raise UsageError(f"{tokenizer.name_or_path} has no chat template: use an instruction-tuned model")

        def render(*messages: tuple[str, str]) -> str:
            conversation = [{"role": role, "content": content} for role, content in messages]
            text = tokenizer.apply_chat_template(conversation, tokenize=False, add_generation_prompt=True)
            # Some templates open or close the thought for the model. Here the model writes its whole turn.
            return _BEGUN_THOUGHT.sub("", str(text))

        opening = [("system", _SYSTEM), ("user", _TASK)]
        exchange = ("assistant", _REPLY), ("user", _OBSERVATION)
        try:  # some templates have no system role, and some move that message to the newest turn
            before, _, after = render(*opening, *exchange).partition(_REPLY)
            has_system_role = _SYSTEM in before and _SYSTEM not in after
        except TemplateError:
            has_system_role = False
        if not has_system_role:
            opening = [("user", f"{_SYSTEM}\n\n{_TASK}")]
        first = re.fullmatch(f"(.*){_SYSTEM}(.*){_TASK}(.*)", render(*opening), re.DOTALL)
        later = re.fullmatch(f".*{_REPLY}(.*){_OBSERVATION}(.*)", render(*opening, *exchange), re.DOTALL)
        if not first or not later or _MARK in "".join(first.groups() + later.groups()):
            raise UsageError(
                f"the chat template of {tokenizer.name_or_path} drops, repeats or moves messages"
            )
        backend = tokenizer.backend_tokenizer.to_str()
        return cls(backend, tokenizer.eos_token_id, first[1], first[2], first[3], later[1], later[2])


def _ids(tokenizer: Tokenizer, text: str) -> list[int]:
    """Without the offsets, which take a sixth of the time."""
    ids: list[int] = tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids
    return ids


class Chat:
    """Turns the parts of a conversation into token spans.

    Structure is not text: only `markup` yields special tokens, and foreign text never goes through it.
    """

    def __init__(self, template: Template) -> None:
        self._template = template
        spec = json.loads(template.tokenizer_json) | {"truncation": None, "padding": None}
        self._full = Tokenizer.from_str(json.dumps(spec))
        self._plain = Tokenizer.from_str(json.dumps(spec | {"added_tokens": []}))
        self._special = {token["id"] for token in spec["added_tokens"] if token["special"]}
        self.markup = lru_cache(maxsize=4096)(self.encode)
        self._after_reply = self.markup(template.after_reply)
        self._after_observation = self.markup(template.after_observation)
        self._end_of_turn = next((i for i in self._after_reply.tolist() if i in self._special), None)
        self.stop_ids = tuple(sorted({i for i in (self._end_of_turn, template.eos_id) if i is not None}))
        if not self.stop_ids:
            raise UsageError("the model's tokenizer has no token that ends a turn")

    @cached_property
    def no_thought(self) -> Tokens:
        """How every turn without a thought begins. Its last token may also hold the start of what follows."""
        call, answer = (self.reply(grammar.write(grammar.Reply("", "", (), kind))) for kind in (False, True))
        return call[: common_prefix(call, answer)]

    def encode(self, markup: str) -> Tokens:
        return tokens(_ids(self._full, markup))

    def text(self, text: str) -> Tokens:
        """Encode text from an environment or a user."""
        text = grammar.escape(text)
        if self._special.isdisjoint(ids := _ids(self._plain, text)):
            return tokens(ids)
        # A unigram vocabulary holds its special tokens as ordinary pieces too: spell those out.
        spelt: list[int] = []
        for token, (start, end) in zip(
            ids, self._plain.encode(text, add_special_tokens=False).offsets, strict=True
        ):
            if token in self._special:
                for character in text[start:end]:
                    spelt += _ids(self._plain, character)
            else:
                spelt.append(token)
        return tokens(spelt)

    def decode(self, sampled: Tokens) -> str:
        ids = sampled.tolist()
        if ids and ids[-1] in self.stop_ids:
            ids.pop()
        return str(self._full.decode(ids, skip_special_tokens=False))

    def system(self, rules: str, instructions: str, trusted: bool = False) -> Message:
        """Our `rules`, then an environment's `instructions`, or the `trusted` ones of a file to train on."""
        more = self.ours(instructions) if trusted else self.user(instructions)
        return Message("system", f"{rules}\n", self.markup(f"{self._template.before_system}{rules}\n")) + more

    def bare_system(self, text: str) -> Message:
        return Message("system", "", self.markup(self._template.before_system)) + self.verbatim(text)

    def verbatim(self, text: str) -> Message:
        """A client's own prompt. It may use tags, and still cannot yield a special token."""
        return Message("user", text, self.verbatim_ids(text))

    def verbatim_ids(self, text: str) -> Tokens:
        ids = self.encode(text)
        return ids if self._special.isdisjoint(ids.tolist()) else self.text(text)

    def resent(self, text: str) -> Tokens:
        """A turn that a client says the model wrote."""
        return np.concatenate([self.verbatim_ids(text), self.reply("")])

    def user(self, text: str) -> Message:
        return Message("user", grammar.escape(text), self.text(text))

    def ours(self, markup: str) -> Message:
        """What the loop itself says in the user's role."""
        return Message("user", markup, self.markup(markup))

    def observation(self, number: int, text: str) -> Message:
        start, end = grammar.observation_tags(number)
        body = self.user(text)
        ids = np.concatenate([self.markup(start), body.ids, self.markup(end)])
        return Message("user", f"{start}{body.text}{end}", ids)

    def assistant(self, sampled: Tokens) -> Message:
        return Message("assistant", self.decode(sampled), sampled)

    def quoted(self, reply: Message) -> Message:
        """The model's words in the user's role, less any token that could end that message."""
        ids = tokens([token for token in reply.ids.tolist() if token not in self._special])
        return Message("user", self.decode(ids), ids)

    def without_thought(self, reply: Message) -> Message:
        """The tokens after the thought stay as they were sampled."""
        ids, end = reply.ids, grammar.THOUGHT_END
        if not grammar.thought_of(reply.text):
            return reply
        cut = bisect_left(range(len(ids)), True, key=lambda length: end in self.decode(ids[:length]))
        shared = self.decode(ids[:cut]).partition(end)[2]  # a token may hold the tag's end and what follows
        return self.assistant(np.concatenate([self.encode(grammar.NO_THOUGHT + shared), ids[cut:]]))

    def join(self, messages: Sequence[Message]) -> Tokens:
        """The context of the reply to a system message, a task, and then pairs of a turn and its response."""
        system, task, *rest = messages
        template = self._template
        spans = [system.ids, self.markup(template.before_task), task.ids, self.markup(template.after_task)]
        for reply, response in zip(rest[::2], rest[1::2], strict=True):
            spans += [reply.ids, self._following(reply.ids), response.ids, self._after_observation]
        return np.concatenate(spans)

    def reply(self, text: str) -> Tokens:
        """A written turn, as the model would sample it."""
        end = self.stop_ids[0] if self._end_of_turn is None else self._end_of_turn
        return np.concatenate([self.encode(text), tokens([end])])

    def _following(self, sampled: Tokens) -> Tokens:
        """What follows a turn, less the end-of-turn token if the model sampled that itself."""
        return self._after_end if sampled.item(-1) == self._end_of_turn else self._after_reply

    @cached_property
    def _after_end(self) -> Tokens:
        return self._after_reply[self._after_reply.tolist().index(self._end_of_turn) + 1 :]
