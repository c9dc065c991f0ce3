"""Puts the messages of Anthropic's API and of OpenAI's Responses into the form of chat completions."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

type Message = dict[str, Any]

_SENT = ("name", "tool_calls", "tool_call_id", "reasoning_content", "reasoning_details", "thinking_blocks")
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")


def as_chat(entries: Iterable[Any], request: dict[str, Any]) -> list[Message]:
    """`request` may hold a system prompt. Fields that no model is sent are left out."""
    system = request.get("system") or request.get("instructions")
    messages: list[Message] = [{"role": "system", "content": system}] if system else []
    for entry in entries:
        for message in _message(entry) if "role" in entry else [_item(entry)]:
            last = messages[-1] if messages else {}
            if "role" not in entry and message["role"] == last.get("role") == "assistant":
                for name in message.keys() & {"tool_calls", "reasoning_details"}:
                    last[name] = [*last.get(name, ()), *message[name]]
            else:
                messages.append(message)
    return messages


def call(call_id: str, name: str, arguments: Any) -> Message:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}


def result(call_id: str, content: Any) -> Message:
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def _message(entry: Message) -> Iterator[Message]:
    message = {"role": entry["role"].lower(), "content": entry.get("content")}
    message |= {name: entry[name] for name in _SENT if entry.get(name)}
    if message["role"] not in _ROLES:
        raise ValueError(f"a message has the role '{message['role'][:40]}'")
    if isinstance(blocks := message["content"], list):
        content = []
        for block in blocks:
            match block["type"]:
                case "tool_result":
                    yield result(block["tool_use_id"], block.get("content") or "")
                case "tool_use":
                    message.setdefault("tool_calls", []).append(
                        call(block["id"], block["name"], block["input"])
                    )
                case "thinking" | "redacted_thinking":
                    message.setdefault("thinking_blocks", []).append(block)
                case "input_text" | "output_text":
                    content.append({"type": "text", "text": block["text"]})
                case _:
                    content.append(block)
        message["content"] = content or None
    if message["content"] is not None or message["role"] != "user":
        yield message


def _item(item: Message) -> Message:
    match item.get("type"):
        case "function_call" | "custom_tool_call":
            arguments = item["arguments"] if "arguments" in item else {"input": item["input"]}
            return {
                "role": "assistant",
                "content": None,
                "tool_calls": [call(item["call_id"], item["name"], arguments)],
            }
        case "function_call_output" | "custom_tool_call_output":
            return result(item["call_id"], item["output"])
        case str(kind) if kind == "reasoning" or kind.endswith(
            "_call"
        ):  # the latter, of the provider's own tools
            return {"role": "assistant", "content": None, "reasoning_details": [item]}
    raise ValueError(f"an entry has no role, and the type {str(item.get('type'))[:40]}")
