"""The gateway in front of a model of ours, whose context policy it applies as training did."""

import asyncio
import random
import zlib
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
from starlette.responses import Response

from elision.rollout.chat import Template
from elision.rollout.dialogue import Completion, Request
from elision.rollout.errors import Refusal
from elision.rollout.generators.engine import Sample, Sampling
from elision.services.config.checks import prices
from elision.services.config.schema import Config
from elision.services.dialogues import dialogue_for
from elision.services.gateway import access, apis, replies, requests
from elision.services.gateway.call import Call
from elision.services.gateway.savings import Saving
from elision.services.gateway.shared_client import SharedClient
from elision.services.peers import Roles

_LENGTHS = ("max_completion_tokens", "max_output_tokens", "max_tokens")


async def answer_with(
    complete: Callable[[Request, dict[str, Any]], Awaitable[Completion]],
    call: Call,
    config: Config,
    shared: SharedClient,
) -> Response:
    if call.request.method == "GET" and call.path == "/models":
        model = {"id": "elision", "object": "model", "created": 0, "owned_by": "elision"}
        return apis.json_response({"object": "list", "data": [model]})
    if not call.completes:
        raise Refusal(404, f"a model is served at POST /v1{', /v1'.join(apis.PATHS)}")
    body = apis.parse(call.data)
    done = await complete(requests.read(call.api, body, config.rollout.max_context), body)
    saving = Saving(done.input_tokens + done.saved_tokens, done.input_tokens, done.recached_tokens)
    shared.count(saving.counts(prices(config.eval.prices)))
    return replies.respond(call.api, body, done, saving.headers())


class Model:
    def __init__(
        self,
        config: Config,
        shared: SharedClient,
        template: Template,
        instructions: str,
    ) -> None:
        self._config, self._shared = config, shared
        self._generators = Roles("generator", config.run.stall_seconds, tries=2)
        shared.follow(self._generators)
        self._dialogue = dialogue_for(config, template, instructions)

    async def answer(self, call: Call) -> Response:
        caller = access.caller(call.request.headers)
        return await answer_with(
            lambda *asked: self._complete(caller, *asked), call, self._config, self._shared
        )

    async def _complete(self, caller: bytes, request: Request, body: dict[str, Any]) -> Completion:
        config, dialogue, chat = self._config, self._dialogue, self._dialogue.chat
        stored = await self._shared.get([caller + key for keys in request.names() for key in keys])
        known = {key.removeprefix(caller): np.frombuffer(ids, np.int32) for key, ids in stored.items()}
        layout = await asyncio.to_thread(dialogue.lay_out, request, known)
        if (room := config.rollout.max_context - len(layout.prompt.ids)) < 1:
            raise requests.too_long(config.rollout.max_context)
        asked = next((name for name in _LENGTHS if body.get(name) is not None), "")
        sampling = Sampling(
            min(int(_number(body, asked, 1, 2**31, config.rollout.max_turn_tokens)), room),
            round(_number(body, "temperature", 0, 10, config.eval.temperature), 4),  # or logits overflow
            chat.stop_ids,
            int(_number(body, "seed", -(2**63), 2**63, random.getrandbits(48))) % 2**48,
        )
        # One generator holds a conversation's prefix.
        home = zlib.crc32(request.task.encode())
        sampled: Sample = await self._generators.call(
            lambda numbers: nullcontext(numbers[home % len(numbers)]), "generate", layout.prompt.ids, sampling
        )
        done = dialogue.completion(request, layout, sampled.ids)
        if (text := _before_stop(whole := chat.decode(sampled.ids), body)) != whole:
            return done._replace(said=dialogue.said(text, request), cut_short=False)
        await asyncio.gather(
            *(self._shared.put(caller + key, sampled.ids.tobytes()) for key in request.names(done.said)[-1])
        )
        return done


def _number(body: dict[str, Any], name: str, low: float, high: float, default: float) -> float:
    value = body.get(name)
    if value is not None and (type(value) not in (int, float) or not low <= value <= high):
        raise Refusal(400, f"{name} must be a number from {low} to {high}")
    return default if value is None else value


def _before_stop(text: str, body: dict[str, Any]) -> str:
    stops = body.get("stop") or body.get("stop_sequences") or []
    for stop in filter(None, stops if isinstance(stops, list) else [stops]):
        text = text.partition(str(stop))[0]
    return text
