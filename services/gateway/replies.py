"""Writes a reply of our model in each API's form, whole or as the events of a stream."""

import json
import time
import uuid
from collections.abc import Iterator
from typing import Any

from starlette.responses import Response

from elision.rollout.dialogue import Completion
from elision.services import chat_messages
from elision.services.gateway import apis

type Json = dict[str, Any]


def respond(api: apis.Api, body: Json, completion: Completion, headers: dict[str, str]) -> Response:
    whole, events = _FORMS[api]
    reply = {"model": str(body.get("model") or "elision")} | whole(completion)
    if not body.get("stream"):
        return apis.json_response(reply, headers=headers)
    stream = b"".join(apis.event(api, event) for event in events(reply, body))
    return Response(stream + b"data: [DONE]\n\n" * (api == "chat"), 200, headers, "text/event-stream")


def _new_id(prefix: str) -> str:
    return f"{prefix}{uuid.uuid4().hex[:24]}"


def _chat(done: Completion) -> Json:
    message: Json = {"role": "assistant", "content": done.said.content}
    if calls := [chat_messages.call(_new_id("call_"), *call) for call in done.said.calls]:
        message["tool_calls"] = calls
    reason = "length" if done.cut_short else "tool_calls" if calls else "stop"
    return {
        "id": _new_id("chatcmpl-"),
        "object": "chat.completion",
        "created": int(time.time()),
        "choices": [{"index": 0, "message": message, "finish_reason": reason, "logprobs": None}],
        "usage": {
            "prompt_tokens": done.input_tokens,
            "completion_tokens": done.output_tokens,
            "total_tokens": done.input_tokens + done.output_tokens,
        },
    }


def _chat_events(reply: Json, body: Json) -> Iterator[Json]:
    [choice], chunk = reply["choices"], reply | {"object": "chat.completion.chunk", "usage": None}
    delta = dict(choice["message"])
    if "tool_calls" in delta:
        delta["tool_calls"] = [{"index": index, **call} for index, call in enumerate(delta["tool_calls"])]
    yield chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    match body.get("stream_options"):
        case {"include_usage": True}:
            yield chunk | {"choices": [], "usage": reply["usage"]}


def _message(done: Completion) -> Json:
    content = [{"type": "text", "text": done.said.content}] * bool(done.said.content or not done.said.calls)
    calls = [
        {"type": "tool_use", "id": _new_id("toolu_"), "name": call.name, "input": call.arguments}
        for call in done.said.calls
    ]
    return {
        "id": _new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "content": [*content, *calls],
        "stop_reason": "max_tokens" if done.cut_short else "tool_use" if calls else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": done.input_tokens, "output_tokens": done.output_tokens},
    }


def _message_events(reply: Json, body: Json) -> Iterator[Json]:
    yield {"type": "message_start", "message": reply | {"content": [], "stop_reason": None}}
    for index, block in enumerate(reply["content"]):
        if block["type"] == "text":
            empty, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": reply["usage"]}
    yield {"type": "message_stop"}


def _response(done: Completion) -> Json:
    output: list[Json] = []
    if done.said.content or not done.said.calls:
        part = {"type": "output_text", "text": done.said.content, "annotations": []}
        output.append({"type": "message", "id": _new_id("msg_"), "role": "assistant", "content": [part]})
    for name, arguments in done.said.calls:
        ids = {"id": _new_id("fc_"), "call_id": _new_id("call_")}
        output.append({"type": "function_call", **ids, "name": name, "arguments": json.dumps(arguments)})
    return {
        "id": _new_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "status": "incomplete" if done.cut_short else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if done.cut_short else None,
        "output": [item | {"status": "completed"} for item in output],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": done.input_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": done.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": done.input_tokens + done.output_tokens,
        },
    }


def _response_events(reply: Json, body: Json) -> Iterator[Json]:
    empty: Json
    begun: Json = reply | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    events: list[tuple[str, Json]] = [("created", {"response": begun}), ("in_progress", {"response": begun})]
    for index, item in enumerate(reply["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            [part], empty, at = item["content"], {"content": []}, at | {"content_index": 0}
            inner = [
                ("content_part.added", {"part": part | {"text": ""}}),
                ("output_text.delta", {"delta": part["text"], "logprobs": []}),
                ("output_text.done", {"text": part["text"], "logprobs": []}),
                ("content_part.done", {"part": part}),
            ]
        else:
            empty = {"arguments": ""}
            inner = [
                ("function_call_arguments.delta", {"delta": item["arguments"]}),
                ("function_call_arguments.done", {"name": item["name"], "arguments": item["arguments"]}),
            ]
        events.append(
            ("output_item.added", {"output_index": index, "item": item | empty | {"status": "in_progress"}})
        )
        events += [(kind, at | fields) for kind, fields in inner]
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append((reply["status"], {"response": reply}))
    for number, (kind, fields) in enumerate(events):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}


_FORMS = {
    "chat": (_chat, _chat_events),
    "messages": (_message, _message_events),
    "responses": (_response, _response_events),
}
