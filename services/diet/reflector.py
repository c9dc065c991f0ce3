"""The paper's reflector: a cheaper model at an OpenAI-compatible endpoint."""

import json
from collections.abc import Mapping
from typing import NamedTuple, Protocol

import aiohttp

from elision.rollout.diet import reflection
from elision.rollout.diet.steps import CHARACTERS_PER_TOKEN, Step
from elision.rollout.envs.instance import MAX_REPLY_BYTES
from elision.services.config.schema import Reflector

KEY_VARIABLE = "ELISION_REFLECTOR_KEY"


class Attempt(NamedTuple):
    step: Step
    cost: float = 0.0
    """In plain input tokens of the agent's model."""
    failure: str = ""
    """Why the step is as it was. It quotes nothing of the history."""


class Rewriter(Protocol):
    async def rewrite(self, window: Mapping[int, Step], target: int) -> Attempt: ...

    async def close(self) -> None: ...


class RemoteReflector:
    def __init__(self, options: Reflector, key: str) -> None:
        self._options = options
        self._url = f"{str(options.url).rstrip('/')}/chat/completions"
        self._http = aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=aiohttp.ClientTimeout(options.timeout_seconds),
            connector=aiohttp.TCPConnector(limit=options.concurrency),
            read_bufsize=MAX_REPLY_BYTES,
        )

    async def rewrite(self, window: Mapping[int, Step], target: int) -> Attempt:
        step, messages = window[target], reflection.question(window, target)
        body = {"model": self._options.model, "messages": messages, **self._options.body}
        cost = sum(len(m["content"]) for m in messages) / CHARACTERS_PER_TOKEN * self._options.input_price
        try:
            async with self._http.post(self._url, json=body, allow_redirects=False) as response:
                if response.status != 200:
                    return Attempt(step, failure=f"it answered {response.status}")
                data = b""
                while len(data) < MAX_REPLY_BYTES and (more := await response.content.readany()):
                    data += more
        except TimeoutError:
            return Attempt(step, cost, "it was too slow")
        except aiohttp.ClientError:
            return Attempt(step, failure="it cannot be reached")
        try:
            reply = json.loads(data)
            answer = reply["choices"][0]["message"]["content"] or ""
            written = (reply.get("usage") or {}).get("completion_tokens") or len(
                answer
            ) / CHARACTERS_PER_TOKEN
            cost += written * self._options.output_price
        except ValueError, LookupError, TypeError, AttributeError, RecursionError:
            return Attempt(step, cost, "its answer is not a chat completion")
        try:
            return Attempt(reflection.rewrite(step, target, str(answer)), cost)
        except ValueError as refusal:
            return Attempt(step, cost, str(refusal))

    async def close(self) -> None:
        await self._http.close()
