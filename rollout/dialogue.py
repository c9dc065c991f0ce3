"""Lays out a client's messages as a model's context, and a sampled turn as a message for that client.

A client sends text. A reply that comes back unchanged stands for the ids that were sampled, so that sampled
text is never tokenised again. Any other is encoded as written.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, NamedTuple

from elision.rollout.chat import Chat, Message
from elision.rollout.context.history import Edit, History, Prompt
from elision.rollout.context.policy import ContextPolicy
from elision.rollout.episode import Tokens
from elision.rollout.tree import common_prefix

_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)
_TOOLS = 'These are the tools. A tool call is JSON, {"name": ..., "arguments": {...}}'


class Call(NamedTuple):
    name: str
    arguments: Any


class Said(NamedTuple):
    """A reply as a client holds it."""

    content: str
    calls: tuple[Call, ...] = ()


class Exchange(NamedTuple):
    reply: Said
    responses: list[tuple[str, str]]
    """The messages after it, each with its role: `tool`, `user` or `system`."""

    def parts(self, after_answer: bool) -> tuple[str, str]:
        """Its observation, and any instructions beside that, which no context policy may remove."""
        has_result = after_answer or any(role == "tool" for role, _ in self.responses)
        observed = ("tool",) if has_result else ("user",)
        return (
            "\n".join(text for role, text in self.responses if role in observed),
            "".join(f"\n{text}" for role, text in self.responses if role not in observed),
        )


@dataclass(frozen=True)
class Request:
    system: str | None
    task: str
    exchanges: list[Exchange]
    tools: list[dict[str, Any]]
    """Each with its `name`, `description` and `parameters`."""

    def names(self, newest: Said | None = None) -> list[tuple[bytes, bytes]]:
        """Two names for each reply: with all that came before it, and by itself."""
        state, keys = sha256(_canonical([self.system, self.task])), []
        for reply, responses in [*self.exchanges, *([Exchange(newest, [])] if newest else [])]:
            state.update(said := _canonical(reply))
            keys.append((state.digest(), sha256(said).digest()))
            state.update(_canonical(responses))
        return keys


class Completion(NamedTuple):
    said: Said
    input_tokens: int
    output_tokens: int
    cut_short: bool
    saved_tokens: int
    """What the context policy had removed from the context."""
    recached_tokens: int


class Layout(NamedTuple):
    prompt: Prompt
    edits: list[Edit]
    """What the context policy removed after each reply."""
    recached_tokens: int = 0
    """Those of the turn before that its edit has moved, so that no cache has them."""


def _canonical(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True).encode()


@dataclass(frozen=True)
class Dialogue:
    chat: Chat
    policy: ContextPolicy | None
    """Without one the model does not take our turns, and the chat template alone lays out the messages."""
    instructions: str
    """For a request without a system prompt."""
    max_context: int

    def lay_out(self, request: Request, sampled: Mapping[bytes, Tokens]) -> Layout:
        chat, policy, replies = self.chat, self.policy, []
        for exchange, keys in zip(request.exchanges, request.names(), strict=True):
            known = [sampled[key] for key in keys if key in sampled]
            replies.append(
                chat.assistant(known[0] if known else chat.resent(self._text(exchange.reply, request)))
            )
        system = self.instructions if request.system is None else request.system
        if request.tools and not self._plain_tool(request):
            where = "" if policy else ", inside <tool_call></tool_call>"
            system = "\n".join([system, f"{_TOOLS}{where}.", *map(json.dumps, request.tools)]).lstrip()
        if not policy:
            messages = [chat.bare_system(system), chat.verbatim(request.task)]
            for reply, exchange in zip(replies, request.exchanges, strict=True):
                messages += [reply, self._responses(exchange)]
            return Layout(Prompt(chat.join(messages), messages, len(replies)), [Edit()] * len(replies))
        opening = chat.system(policy.rules, system.removeprefix(f"{policy.rules}\n"))
        history, edits = History(chat, opening, request.task, self.max_context), []
        unedited = history.prompt()
        for reply, exchange in zip(replies, request.exchanges, strict=True):
            read = policy.read(reply.text)
            observation, instructions = exchange.parts(bool(read and read.is_answer))
            history.append(reply, observation, instructions)
            if history.turns == len(replies):
                unedited = history.prompt()
            edits.append(policy.edit(history, read))
        prompt = history.prompt()
        moved = len(prompt.ids) - common_prefix(prompt.ids, unedited.ids) - len(prompt.messages[-1].ids)
        return Layout(prompt, edits, max(moved, 0))

    def completion(self, request: Request, layout: Layout, sampled: Tokens) -> Completion:
        return Completion(
            self.said(self.chat.decode(sampled), request),
            len(layout.prompt.ids),
            len(sampled),
            int(sampled[-1]) not in self.chat.stop_ids,
            sum(edit.saved_tokens for edit in layout.edits),
            layout.recached_tokens,
        )

    def said(self, text: str, request: Request) -> Said:
        """A client that offers tools gets calls to them. All else that was sampled is the content."""
        if self.policy:
            reply = self.policy.read(text)
            actions = [reply.action] if reply and not reply.is_answer else []
        else:
            actions = _CALL.findall(text)
        calls = [self._call(action, request) for action in actions if request.tools]
        if not calls or not all(calls):
            return Said(text)
        return Said(_CALL.sub("", text).rstrip(), tuple(filter(None, calls)))

    def _plain_tool(self, request: Request) -> str | None:
        """A lone tool with one string parameter takes the action as it is, as an environment does."""
        if self.policy and len(request.tools) == 1:
            match list((request.tools[0]["parameters"].get("properties") or {}).items()):
                case [(name, {"type": "string"})]:
                    return str(name)
        return None

    def _call(self, action: str, request: Request) -> Call | None:
        if parameter := self._plain_tool(request):
            return Call(request.tools[0]["name"], {parameter: action})
        try:
            match json.loads(action):
                case {"name": str(name), "arguments": dict(arguments)}:
                    return Call(name, arguments)
        except (ValueError, RecursionError):
            pass
        return None

    def _text(self, said: Said, request: Request) -> str:
        def action(call: Call) -> str:
            if isinstance(call.arguments, dict) and (parameter := self._plain_tool(request)):
                return str(call.arguments.get(parameter, ""))
            return json.dumps(call._asdict(), ensure_ascii=False)

        calls = "".join(f"<tool_call>{action(call)}</tool_call>" for call in said.calls)
        return said.content + calls.encode(errors="replace").decode()  # JSON may hold half a surrogate pair

    def _responses(self, exchange: Exchange) -> Message:
        chat, message = self.chat, self.chat.ours("")
        for number, (role, text) in enumerate(exchange.responses):
            message += chat.ours("\n" * bool(number))
            if role == "tool":
                message += chat.ours("<tool_response>\n") + chat.user(text) + chat.ours("\n</tool_response>")
            else:
                message += chat.verbatim(text)
        return message
