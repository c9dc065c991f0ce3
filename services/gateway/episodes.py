"""The gateway of a run: external agents take episodes here, call the model, and report their rewards."""

import asyncio
import contextlib
import random
import re
import time
from typing import Any

from starlette.responses import Response

from elision.rollout.dialogue import Completion, Request
from elision.rollout.envs.environment import Step
from elision.rollout.errors import Refusal, RoleLost
from elision.rollout.external import episode_over
from elision.services.config.schema import Config
from elision.services.gateway import access, apis
from elision.services.gateway.call import Call
from elision.services.gateway.model import answer_with
from elision.services.gateway.shared_client import SharedClient
from elision.services.peers import Roles

WAIT_SECONDS = 5
_ROUND_SECONDS = 0.5
_TICKET = re.compile(r"([0-9]{1,9})-")


class Episodes:
    def __init__(self, config: Config, shared: SharedClient, token: str) -> None:
        self._config, self._shared, self._token = config, shared, token
        self._workers = Roles("rollout worker", config.run.stall_seconds)
        shared.follow(self._workers)

    async def answer(self, call: Call) -> Response:
        posts = call.request.method == "POST"
        if not call.episode:
            if posts and call.path == "/episodes":
                return await self._take(call)
            raise Refusal(404, "this gateway belongs to a run: POST /episodes gives a task and a base URL")
        if not (found := _TICKET.match(call.episode)):
            raise Refusal(404, "there is no episode with this id")
        number = int(found[1])
        if posts and call.path == "/reward":
            await self._ask(number, "desk.reward", call.episode, *_outcome(apis.parse(call.data)))
            return apis.json_response({"id": call.episode})

        async def complete(request: Request, body: dict[str, Any]) -> Completion:
            done: Completion = await self._ask(number, "desk.complete", call.episode, request)
            return done

        return await answer_with(complete, call, self._config, self._shared)

    async def _ask(self, number: int, method: str, *args: Any) -> Any:
        if number not in self._workers.by_number and (listing := await self._shared.listing()):
            self._workers.update(listing)  # another replica may have heard of it first
        if worker := self._workers.by_number.get(number):
            with contextlib.suppress(RoleLost):
                return await worker.call(method, *args)
        raise episode_over()

    async def _take(self, call: Call) -> Response:
        root = f"{call.request.url.scheme}://{call.request.url.netloc}{access.prefix(self._token)}"
        seconds, deadline = 0.0, time.monotonic() + WAIT_SECONDS
        while time.monotonic() < deadline:
            if not (workers := [worker for worker in self._workers.by_number.values() if not worker.is_lost]):
                await asyncio.sleep(_ROUND_SECONDS)
                continue
            for worker in random.sample(workers, len(workers)):
                with contextlib.suppress(RoleLost):
                    if episode := await worker.call("desk.take", seconds):
                        url = f"{root}/episodes/{episode['id']}"
                        return apis.json_response(
                            episode | {"base_url": f"{url}/v1", "reward_url": f"{url}/reward"}
                        )
            seconds = _ROUND_SECONDS / len(workers)
        return Response(status_code=204)


def _outcome(body: dict[str, Any]) -> tuple[float, bool]:
    reward, success = body.get("reward"), body.get("success")
    if not isinstance(reward, int | float) or not 0 <= reward <= 1:
        raise Refusal(400, "reward must be a number from 0 to 1")
    if not isinstance(success, bool | None):
        raise Refusal(400, "success must be true or false")
    return float(reward), Step("", reward, success=success).succeeded
