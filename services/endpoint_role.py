"""The role that stands in for the generators when the model is behind an OpenAI-compatible endpoint."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import urllib3
from transformers import AutoTokenizer

from elision.rollout import grammar
from elision.rollout.chat import Chat, Template
from elision.rollout.context.history import Prompt
from elision.rollout.envs.instance import MAX_REPLY_BYTES
from elision.rollout.errors import RunError, UsageError
from elision.rollout.generators.engine import Sample, Sampling
from elision.rollout.redaction import redact
from elision.rollout.script import written
from elision.services.config.schema import Config

_NO_THOUGHT = "\nIn this turn, act at once and leave your thought empty."
_RETRIES = urllib3.Retry(
    total=7,
    connect=2,
    read=2,
    redirect=False,
    allowed_methods=None,
    status_forcelist=(408, 429, 500, 502, 503, 504, 529),
    backoff_factor=0.5,
    backoff_jitter=0.5,
    raise_on_status=False,
)
_REQUEST_REFUSED = (400, 413, 422)
"""As for a context that is too long: that says nothing about other episodes."""


class EndpointRole:
    sturdy = True

    def __init__(self, config: Config, key: str) -> None:
        self._options = options = config.endpoint
        self._url, self._key = f"{str(options.url).rstrip('/')}/chat/completions", key.strip()
        self._threads = ThreadPoolExecutor(options.concurrency)
        self._http = urllib3.PoolManager(
            maxsize=options.concurrency, retries=_RETRIES, timeout=options.timeout_seconds
        )

    async def start(self, tokenizer: str) -> Template:
        template = Template.of(AutoTokenizer.from_pretrained(tokenizer, trust_remote_code=False))
        self._chat = Chat(template)
        return template

    async def complete(self, prompt: Prompt, sampling: Sampling) -> Sample | str:
        """The turn, or else why this one request failed."""
        options, chat = self._options, self._chat
        messages = [{"role": message.role, "content": message.text} for message in prompt.messages]
        body = {
            "model": options.model,
            "messages": messages,
            "temperature": sampling.temperature,
            "max_completion_tokens": sampling.max_tokens,
            **options.body,
        }
        if not prompt.thinks:
            messages[-1]["content"] += _NO_THOUGHT
            body |= options.body_without_thought
        body = {name: value for name, value in body.items() if value is not None}
        message = await asyncio.get_running_loop().run_in_executor(self._threads, self._post, body)
        if isinstance(message, str):
            return message
        ids = chat.reply(_text(message["content"]) if prompt.note else _turn(message))
        if not prompt.thinks and chat.decode(ids).startswith(grammar.NO_THOUGHT):
            ids = ids[len(chat.no_thought) :]
        return written(ids[: sampling.max_tokens])

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _post(self, body: dict[str, Any]) -> dict[str, Any] | str:
        url, headers = redact(self._url), {"Authorization": f"Bearer {self._key}"} if self._key else {}
        try:
            with self._http.request(
                "POST", self._url, json=body, headers=headers, preload_content=False
            ) as reply:
                data = reply.read(MAX_REPLY_BYTES)
        except urllib3.exceptions.HTTPError as error:
            raise RunError(f"cannot reach {url}: {getattr(error, 'reason', error)}") from None
        said = data.decode(errors="replace")
        said = (
            f"{url} answered {reply.status}: {(said.replace(self._key, '***') if self._key else said)[:500]}"
        )
        if reply.status in _REQUEST_REFUSED:
            return said
        if reply.status in (401, 403):
            raise UsageError(f"{said}\nGive its key in the environment variable ELISION_ENDPOINT_KEY")
        if reply.status != 200:
            raise (UsageError if reply.status in (404, 405) else RunError)(said)
        try:
            return {"content": None, **json.loads(data)["choices"][0]["message"]}
        except ValueError, LookupError, TypeError:
            return f"{said}\nThat is not a chat completion"


def _text(value: object) -> str:
    return str(value or "").encode(errors="replace").decode().strip()


def _turn(message: dict[str, Any]) -> str:
    """Servers may move the thought to a field of its own, or have opened it in their template."""
    before, closed, after = _text(message["content"]).partition(grammar.THOUGHT_END)
    thought, action = (before.removeprefix("<think>"), after) if closed else ("", before)
    if not closed and before.startswith("<think>"):
        return before  # cut short in mid-thought
    reasoning = _text(message.get("reasoning_content") or message.get("reasoning"))
    return f"<think>{f'{reasoning} {thought.strip()}'.strip()}{grammar.THOUGHT_END}{action.strip()}"
