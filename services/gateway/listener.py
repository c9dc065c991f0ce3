"""A replica's own HTTP server, on a port that the replicas of one machine share.

Ray Serve's proxy makes a remote call for every chunk, and falls behind at a few thousand chunks a second.
"""

import asyncio
from collections.abc import Awaitable, Callable

import uvicorn
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from elision.services import listening
from elision.services.config.schema import Gateway

_KEEP_ALIVE_SECONDS = 90


def http_server(app: ASGIApp, gateway: Gateway) -> uvicorn.Server:
    options = uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,  # a path may hold the token
        server_header=False,
        ssl_certfile=gateway.certificate,
        ssl_keyfile=gateway.key_file,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
    )
    return uvicorn.Server(options)


class Listener:
    def __init__(self, answer: Callable[[Request], Awaitable[Response]], gateway: Gateway) -> None:
        self.open_requests = 0
        self._answer = answer
        self._server = http_server(self._handle, gateway)
        self._serving = asyncio.create_task(
            self._server.serve([listening.listen(gateway.host, gateway.port, shared=True)])
        )

    async def close(self) -> None:
        """Returns once the open requests have finished."""
        self._server.should_exit = True
        await self._serving

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Work on a request ends when its client leaves."""
        body: asyncio.Queue[Message] = asyncio.Queue(1)

        async def respond() -> None:
            response = await self._answer(Request(scope, body.get))
            await response(scope, body.get, send)
            watching.cancel()

        async def watch() -> None:
            while (message := await receive())["type"] != "http.disconnect":
                await body.put(message)
            responding.cancel()

        self.open_requests += 1
        try:
            async with asyncio.TaskGroup() as group:
                responding, watching = group.create_task(respond()), group.create_task(watch())
        finally:
            self.open_requests -= 1
