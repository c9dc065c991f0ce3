"""The gateway in front of a provider: it shortens each history, and passes on everything else."""

import json
import logging
from typing import Any

from starlette.responses import Response

from elision.rollout.diet.conversation import Conversation
from elision.rollout.diet.reducer import Reduction
from elision.rollout.diet.steps import digests, size
from elision.services.config.schema import Config
from elision.services.diet.dieter import Dieter, rewriter_for
from elision.services.gateway import access, apis
from elision.services.gateway.call import Call
from elision.services.gateway.markers import Markers
from elision.services.gateway.savings import Saving
from elision.services.gateway.shared_client import SharedClient
from elision.services.gateway.upstream import Attempt, Upstream

_log = logging.getLogger("ray.serve")


class Proxy:
    def __init__(self, config: Config, shared: SharedClient, reflector_key: str) -> None:
        self._config, self._shared = config, shared
        self._dieter = Dieter(config.diet, shared, rewriter_for(config.diet, reflector_key))  # type: ignore[arg-type]
        self._upstream = Upstream(str(config.gateway.upstream), config.gateway.timeout_seconds)

    async def answer(self, call: Call) -> Response:
        attempts = [Attempt(call.data, {})]
        if call.completes and "content-encoding" not in call.request.headers:
            body = apis.parse(call.data)
            entries = apis.history(call.api, body)
            try:
                attempts = await self._reduced(call, body, entries)
            except Exception as error:  # its text may quote the history
                _log.error(
                    "A request went through unchanged, as its reduction raised %s", type(error).__name__
                )
                self._shared.count({"requests": 1, "failed_reductions": 1})
        return self._upstream.relay(call.request, call.api, call.path, attempts)

    async def _reduced(self, call: Call, body: dict[str, Any], entries: list[Any]) -> list[Attempt]:
        conversation = Conversation(entries, self._config.diet.signatures_bind)
        steps, dieter = conversation.steps, self._dieter
        markers = Markers(call.data if self._config.gateway.cache_markers else b"", body, entries)
        if markers.forbid_edits:
            reduction = Reduction(tuple(steps))
        else:
            reduction = await dieter.reduce(steps, digests(steps, access.caller(call.request.headers)))
        whole = size(steps)
        saving = Saving(whole, size(reduction.steps), reduction.recached)
        attempts = [Attempt(call.data, Saving(whole, whole).headers())]
        if saving.sent_tokens < whole:
            messages = conversation.write(reduction.steps)
            markers.add(
                messages, [conversation.end_of(settled - 1) - 1 for settled in reversed(reduction.settled)]
            )
            data = json.dumps(
                body | {apis.HISTORY[call.api]: messages}, allow_nan=False, separators=(",", ":")
            )
            # Signatures that were made before the gateway was in use cover the history as the client has it.
            attempts = [Attempt(data.encode(), saving.headers()), *attempts * conversation.is_signed]
        self._shared.count(saving.counts(dieter.reducer.prices) | dieter.take_counts())
        return attempts
