"""One replica of the gateway: it lets a request in, and hands it to what the gateway stands in front of."""

import asyncio
import contextlib
import gc
import pkgutil
import re
from typing import Any
from urllib.parse import unquote

from ray.serve._private import replica as serve_replica
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from elision.rollout.errors import Refusal, RunError
from elision.services.config.schema import Config
from elision.services.gateway import access, apis
from elision.services.gateway.call import Call
from elision.services.gateway.listener import Listener
from elision.services.gateway.shared_client import SharedClient

_ROUTE = re.compile(r"(?:/episodes/([^/]+))?(?:/v1(?=/))*(.*)", re.DOTALL)
_STORE_SECONDS = 5
_DRAIN_SECONDS = 2
_OBJECTS_PER_COLLECTION = 50_000
"""A long history is thousands of objects, which go with their request."""
BURST = 4
"""A replica takes this many times its share of requests, while more replicas start."""


def _keep_serve_on_loopback() -> None:
    """Serve is about to open a port of its own here, on every interface, and has no setting for it."""
    bind = serve_replica.add_port_to_grpc_server
    serve_replica.add_port_to_grpc_server = lambda server, _: bind(server, "127.0.0.1:0")


class Replica:
    async def __init__(self, config: Config, token: str, shared: Any, backend: str, *args: Any) -> None:  # type: ignore[misc]
        """`backend` is named, so that a replica imports only what it needs."""
        self._token, self._most = token, int(config.gateway.max_request_mb * 1e6)
        self._shared = SharedClient(shared, _STORE_SECONDS + config.diet.reflector.timeout_seconds)
        self._backend = pkgutil.resolve_name(f"elision.services.gateway.{backend}")(
            config, self._shared, *args
        )
        self._room = config.gateway.requests_per_replica * BURST
        self._listener = None if config.ray.address else Listener(self, config.gateway)
        if self._listener:
            _keep_serve_on_loopback()
        gc.freeze()  # or each full collection walks all of Ray
        gc.set_threshold(_OBJECTS_PER_COLLECTION)

    async def __del__(self) -> None:
        """Serve awaits this when it retires the replica."""
        if listener := getattr(self, "_listener", None):
            await listener.close()

    async def record_autoscaling_stats(self) -> dict[str, int]:
        return {"open": self._listener.open_requests if self._listener else 0}

    async def __call__(self, request: Request) -> Response:
        given, path = access.split(request.scope["raw_path"].decode("latin-1"))
        episode, path = _ROUTE.fullmatch(path).groups("")  # type: ignore[union-attr]
        api = apis.at(path) or ("messages" if "anthropic-version" in request.headers else "chat")
        try:
            access.check(self._token, given, request.headers)
            if self._listener and self._listener.open_requests > self._room:
                raise Refusal(503, "the gateway has too many open requests: try again")
            if ".." in unquote(path).split("/"):
                raise Refusal(400, "a path may not lead out of the base URL")
            if path == "/savings" and request.method == "GET":
                self._shared.flush()
                return apis.json_response(await self._shared.totals())
            response: Response = await self._backend.answer(
                Call(request, api, path, await self._read(request), episode)
            )
        except Refusal as refusal:
            await _drain(request)
            return apis.json_response(apis.error(api, refusal), refusal.status)
        except (RunError, TimeoutError) as error:
            cause = str(error).partition("\n")[0] or "the gateway's store did not answer"
            return apis.json_response(apis.error(api, Refusal(503, cause)), 503)
        return response

    async def _read(self, request: Request) -> bytes:
        chunks, size = [], 0
        if int(request.headers.get("content-length", 0)) <= self._most:
            async for chunk in request.stream():
                chunks.append(chunk)
                if (size := size + len(chunk)) > self._most:
                    break
            else:
                return b"".join(chunks)
        raise Refusal(
            413,
            f"the request is larger than gateway.max_request_mb, {self._most:,} bytes",
            "request_too_large",
        )


async def _drain(request: Request) -> None:
    """A client that is still sending would get a broken connection, and never see why it was refused."""
    with contextlib.suppress(RuntimeError, TimeoutError, ClientDisconnect):  # the first: it has all been read
        async with asyncio.timeout(_DRAIN_SECONDS):
            async for _ in request.stream():
                pass
