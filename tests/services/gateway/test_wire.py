"""What the gateway writes, against the types that the providers publish."""

import json
from collections.abc import Iterator

import anthropic.types
import openai.types
import pytest
from openai.types import chat, responses
from pydantic import TypeAdapter

from elision.rollout.dialogue import Call, Completion, Said
from elision.rollout.diet.conversation import Conversation
from elision.rollout.diet.reducer import Reducer
from elision.rollout.errors import Refusal
from elision.services.gateway import apis, replies, requests
from elision.services.gateway.markers import Markers
from tests import histories

TYPES = {
    "chat": (chat.ChatCompletionMessageParam, chat.ChatCompletion, chat.ChatCompletionChunk),
    "responses": (responses.ResponseInputItemParam, responses.Response, responses.ResponseStreamEvent),
    "messages": (
        anthropic.types.MessageParam,
        anthropic.types.Message,
        anthropic.types.RawMessageStreamEvent,
    ),
}
MARKER = {"type": "ephemeral"}


def consumed(value):
    """Pydantic checks an iterable only as it is read."""
    if isinstance(value, dict):
        return {name: consumed(item) for name, item in value.items()}
    return list(map(consumed, value)) if isinstance(value, list | Iterator) else value


@pytest.mark.parametrize("api", TYPES)
def test_a_reduced_history(api):
    conversation, adapter = Conversation(histories.FORMS[api](30)), TypeAdapter(TYPES[api][0])
    messages = conversation.write(Reducer().reduce(conversation.steps).steps)
    if api == "messages":
        Markers(b'"cache_control"', {"cache_control": MARKER}, messages).add(messages, [0, 4])
    assert [consumed(adapter.validate_python(message)) for message in messages] == messages


@pytest.mark.parametrize("cut_short", [False, True])
@pytest.mark.parametrize("said", [Said(""), Said("So.", (Call("a", {"b": 1}), Call("c", {})))])
@pytest.mark.parametrize("api", TYPES)
def test_a_reply_whole_and_streamed_and_as_it_comes_back(api, said, cut_short):
    done, (_, whole, event) = Completion(said, 9, 3, cut_short, 0, 0), TYPES[api]
    reply = whole.model_validate_json(replies.respond(api, {}, done, {}).body, strict=True)
    stream = replies.respond(api, {"stream": True, "stream_options": {"include_usage": True}}, done, {}).body
    events = [line[6:] for line in stream.decode().split("\n") if line.startswith("data: {")]
    assert len([TypeAdapter(event).validate_json(data, strict=True) for data in events]) >= 3
    dumped = reply.model_dump()
    back = dumped.get("output") or [dumped["choices"][0]["message"] if api == "chat" else dumped]
    user = {"role": "user", "content": "Go on."}
    assert requests.read(api, {apis.HISTORY[api]: [user, *back, user]}, 99).exchanges[0].reply == said


@pytest.mark.parametrize("status", [400, 401, 403, 404, 410, 413, 502, 503, 504])
def test_errors(status):
    refusal = Refusal(status, "why")
    ours = anthropic.types.ErrorResponse.model_validate
    if status != 413:  # its documented type, `request_too_large`, is missing from the published ones
        assert "why" in ours(apis.error("messages", refusal)).error.message
    assert "why" in openai.types.ErrorObject.model_validate(apis.error("chat", refusal)["error"]).message


@pytest.mark.parametrize(
    ("in_system", "marked", "expected"),
    [(1, [], []), (0, [10], [0, 4, 10]), (2, [10], [4, 10]), (2, [8, 10], [4, 10]), (3, [10], None)],
)
def test_our_markers_take_the_room_that_there_is(in_system, marked, expected):
    messages, hour = histories.anthropic(5), {"cache_control": MARKER | {"ttl": "1h"}}
    for index in marked:
        messages[index]["content"][0] |= hour
    body = {"system": [hour] * in_system, "messages": messages, "note": 'the key "cache_control"'}
    markers = Markers(json.dumps(body).encode(), body, messages)
    markers.add(messages, [4, 0])
    assert markers.forbid_edits == (expected is None)
    assert [at for at, m in enumerate(messages) if "1h" in json.dumps(m)] == (expected or marked)
