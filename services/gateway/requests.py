"""Reads a request in any of the three APIs for a model of ours, which takes text and function tools."""

import json
from typing import Any

from elision.rollout.dialogue import Call, Exchange, Request, Said
from elision.rollout.errors import Refusal
from elision.services.chat_messages import as_chat
from elision.services.gateway import apis

_SAME_ROLE = {"developer": "system", "function": "tool"}
_CHARACTERS_PER_TOKEN = 256
"""Past this many for each token of context, a request is refused without being tokenised."""


def read(api: apis.Api, body: dict[str, Any], max_context: int) -> Request:
    for name in ("previous_response_id", "conversation"):
        if body.get(name):
            raise Refusal(400, f"{name} is not supported: send the whole history")
    if body.get("n") not in (None, 1):
        raise Refusal(400, "n must be 1")
    try:
        request = _request(as_chat(apis.history(api, body), body), body.get("tools") or [])
        length = len(json.dumps([request.system, request.task, request.exchanges, request.tools]))
    except KeyError as error:
        raise Refusal(400, f"a message or a tool has no {error}") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise Refusal(400, f"the messages or tools cannot be read: {error}") from None
    if length > max_context * _CHARACTERS_PER_TOKEN:
        raise too_long(max_context)
    return request


def too_long(max_context: int) -> Refusal:
    message = f"the prompt is too long: the model's maximum context length is {max_context} tokens"
    return Refusal(400, message, "context_length_exceeded")


def _request(messages: list[dict[str, Any]], tools: list[Any]) -> Request:
    system, task, exchanges = list[str](), list[str](), list[Exchange]()
    for message in messages:
        role, text = _SAME_ROLE.get(message["role"], message["role"]), _text(message["content"])
        if role == "assistant":
            calls = tuple(_call(call["function"]) for call in message.get("tool_calls", ()))
            if exchanges and not exchanges[-1].responses:  # one reply, in several items
                before = exchanges.pop().reply
                text, calls = before.content + text, before.calls + calls
            exchanges.append(Exchange(Said(text, calls), []))
        elif exchanges:
            exchanges[-1].responses.append((role, text))
        else:
            (system if role == "system" else task).append(text)
    if not (exchanges[-1].responses if exchanges else task):
        raise ValueError("they must end with a user's message or a tool's result")
    return Request("\n".join(system) if system else None, "\n".join(task), exchanges, list(map(_tool, tools)))


def _text(content: Any) -> str:
    if isinstance(content, list):
        if kinds := {block["type"] for block in content} - {"text", "input_text", "output_text"}:
            raise ValueError(f"this model takes only text, and not {str(min(kinds))[:40]}")
        content = "".join(block["text"] for block in content)
    return str.encode(content or "", errors="replace").decode()  # JSON may hold half of a surrogate pair


def _call(function: dict[str, Any]) -> Call:
    try:
        return Call(function["name"], json.loads(function["arguments"]))
    except ValueError:
        return Call(function["name"], function["arguments"])


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    tool = tool.get("function", tool)
    parameters = dict(tool.get("parameters") or tool.get("input_schema") or {})
    parameters["properties"] = dict(parameters.get("properties") or {})
    return {"name": tool["name"], "description": tool.get("description") or "", "parameters": parameters}
