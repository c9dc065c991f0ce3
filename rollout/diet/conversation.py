"""Finds the steps in the messages of OpenAI's chat completions and Responses, and of Anthropic's API.

The three differ in shape, so one reader takes them all. Whatever it does not know stays as it is.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from elision.rollout.diet import wrappers
from elision.rollout.diet.steps import CHARACTERS_PER_TOKEN, Kind, Piece, Step

type Json = Any
type Path = tuple[str | int, ...]

_TEXT = ("text", "input_text", "output_text")
_MEDIA = ("image", "image_url", "input_image", "input_audio", "document", "file", "input_file")
_MEDIUM = " " * 1000 * CHARACTERS_PER_TOKEN
"""Stands in for an image or a file, whose bytes say little about its tokens."""
_ARGUMENTS = json.JSONEncoder(ensure_ascii=False)


type _Place = tuple[Path, Path | None]
"""The way to a piece and, where that leads to JSON in a string, the way on inside it."""


@dataclass(slots=True)
class _Draft:
    pieces: list[Piece]
    places: list[_Place]
    last_message: int = -1
    signed: bool = False
    sealed: bool = False
    """Its reply came with reasoning that only the provider can read, and must go back as it came."""

    def finished(self) -> tuple[Piece, ...]:
        if self.sealed:
            return tuple(
                piece if piece.kind == "output" else piece._replace(fixed=True) for piece in self.pieces
            )
        return tuple(self.pieces)


def is_reply(message: Json) -> bool:
    if "role" in message:
        return bool(message["role"] == "assistant")
    kind = str(message.get("type"))
    return kind == "reasoning" or kind.endswith("_call")


class Conversation:
    def __init__(self, messages: list[Json], signatures_bind: bool = True) -> None:
        self.messages = messages
        self._drafts = [_Draft([], [])]
        self._calls: dict[str, tuple[str, str]] = {}  # id -> tool and command
        self._source = ("", "")
        replying = False
        for index, message in enumerate(messages):
            was_replying, replying = replying, is_reply(message)
            if replying and not was_replying:
                self._drafts.append(_Draft([], []))
            self._drafts[-1].last_message = index
            self._read(message, (index,), replying)
        self.steps = [Step(draft.finished(), draft.signed and signatures_bind) for draft in self._drafts]

    @property
    def is_signed(self) -> bool:
        return any(draft.signed for draft in self._drafts)

    def end_of(self, step: int) -> int:
        """The index after a step's last message."""
        return self._drafts[step].last_message + 1

    def write(self, steps: Sequence[Step]) -> list[Json]:
        """The messages of the first steps, with these texts. What did not change is shared, not copied."""
        messages = self.messages[: self.end_of(len(steps) - 1)]
        for draft, before, after in zip(self._drafts, self.steps, steps, strict=False):
            for (path, inside), old, new in zip(draft.places, before.pieces, after.pieces, strict=True):
                if old.text != new.text:
                    index = int(path[0])
                    messages[index] = _replaced(messages[index], path[1:], inside, new.text)
        return messages

    def _add(self, kind: Kind, text: str, path: Path = (), inside: Path | None = None) -> None:
        """A piece without a path is fixed."""
        draft, (tool, command) = self._drafts[-1], self._source if kind in ("call", "output") else ("", "")
        draft.pieces.append(Piece(kind, text, kind == "instruction" or not path, tool, command))
        draft.places.append((path, inside))

    def _read(self, message: Json, path: Path, replying: bool) -> None:
        if "role" not in message:
            self._block(message, path, "thought" if replying else "instruction")
            return
        kind: Kind = "thought" if replying else "instruction"
        if message["role"] in ("tool", "function"):
            kind = "output"
            self._answer(message.get("tool_call_id"))
        self._content(message, "content", path, kind, may_be_output=message["role"] == "user")
        if replying:
            self._read_reply(message, path)

    def _read_reply(self, message: Json, path: Path) -> None:
        for name in ("reasoning_content", "reasoning"):
            if isinstance(message.get(name), str):
                self._add("thought", message[name])
        for block in (*(message.get("thinking_blocks") or ()), *(message.get("reasoning_details") or ())):
            self._seal(signed="signature" in block or "anthropic" in str(block.get("format")))
        for index, call in enumerate(message.get("tool_calls") or ()):
            if "extra_content" in call or call.get("provider_specific_fields"):  # Gemini's thought signature
                self._seal(signed=False)
            if "function" in call:
                self._call(call.get("id"), call["function"], (*path, "tool_calls", index, "function"))
            else:
                self._add("call", json.dumps(call))

    def _content(self, holder: Json, name: str, path: Path, kind: Kind, may_be_output: bool = False) -> None:
        content = holder.get(name)
        if isinstance(content, str):
            if may_be_output and len(self._drafts) > 1 and wrappers.is_output(content):
                reply = "\n".join(piece.text for piece in self._drafts[-1].pieces if piece.kind == "thought")
                kind, self._source = "output", wrappers.written_call(reply, content)
            if kind == "output":
                self._output(content, (*path, name))
            else:
                self._add(kind, content, (*path, name))
        elif isinstance(content, list):
            for index, block in enumerate(content):
                self._block(block, (*path, name, index), kind, may_be_output)

    def _block(self, block: Json, path: Path, kind: Kind, may_be_output: bool = False) -> None:
        match block.get("type"):
            case text if text in _TEXT and not (block.get("citations") or block.get("annotations")):
                self._content(block, "text", path, kind, may_be_output)
            case "tool_result":
                self._answer(block.get("tool_use_id"))
                self._content(block, "content", path, "output")
            case "function_call_output" | "custom_tool_call_output":
                self._answer(block.get("call_id"))
                self._content(block, "output", path, "output")
            case "function_call" | "custom_tool_call" | "tool_use":
                self._call(block.get("call_id") or block.get("id"), block, path)
            case "thinking" | "redacted_thinking" | "reasoning" as reasoning:
                self._seal(signed=reasoning != "reasoning")
                self._add("thought", block.get("thinking") or "")
            case medium if medium in _MEDIA:
                self._add(kind, _MEDIUM)
            case _:
                self._add(kind, json.dumps({k: v for k, v in block.items() if k != "cache_control"}))

    def _seal(self, signed: bool) -> None:
        self._drafts[-1].sealed = True
        self._drafts[-1].signed |= signed

    def _call(self, call_id: Json, call: Json, path: Path) -> None:
        pieces, self._source = self._drafts[-1].pieces, (str(call["name"]), "")
        self._add("call", self._source[0])
        first = len(pieces)
        if "input" in call:
            self._strings("call", call["input"], (*path, "input"), None)
        else:
            try:
                arguments = json.loads(call["arguments"])
            except (ValueError, TypeError):
                self._add("call", str(call["arguments"]))
            else:
                self._strings("call", arguments, (*path, "arguments"), ())
        command = "; ".join(p.text[: wrappers.COMMAND_LENGTH].partition("\n")[0] for p in pieces[first:])
        self._calls[str(call_id)] = self._source[0], command

    def _answer(self, call_id: Json) -> None:
        self._source = self._calls.get(str(call_id), ("", ""))

    def _output(self, text: str, path: Path) -> None:
        """A result may be JSON with a program's output in one of its strings."""
        if wrappers.has_instructions(text):
            return self._add("output", text)
        if text.startswith("{") and "\\n" in text:
            with suppress(ValueError):
                return self._strings("output", json.loads(text), path, ())
        return self._add("output", text, path)

    def _strings(self, kind: Kind, value: Json, path: Path, inside: Path | None) -> None:
        if isinstance(value, str):
            self._add(kind, value, path, inside)
        elif isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                self._strings(
                    kind, item, *(((*path, key), None) if inside is None else (path, (*inside, key)))
                )
        else:
            self._add(kind, json.dumps(value))


def _replaced(value: Json, path: Sequence[str | int], inside: Path | None, text: str) -> Json:
    if path:
        value = value.copy()
        value[path[0]] = _replaced(value[path[0]], path[1:], inside, text)
        return value
    if inside is None:
        return text
    written = _ARGUMENTS.encode(_replaced(json.loads(value), inside, None, text))
    return written.encode(errors="backslashreplace").decode()  # half of a surrogate pair stays an escape
