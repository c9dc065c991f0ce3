"""A stand-in for a provider of the three APIs, and for a reflector. It records what it is sent."""

import asyncio
import json
import re
import socket
import threading
from types import SimpleNamespace

from aiohttp import web

from elision.rollout.dialogue import Completion, Said
from elision.services.gateway import apis, replies


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def reply(request, body, said):
    ours = replies.respond(
        apis.PATHS[request.path.removeprefix("/v1")], body, Completion(said, 9, 3, False, 0, 0), {}
    )
    return web.Response(body=ours.body, content_type=ours.media_type, headers={"x-ratelimit-remaining": "7"})


async def greet(request, body):
    return reply(request, body, Said("hello"))


def reflecting(shorten):
    """A reflector that gives each result of the step that it is asked about to `shorten`."""

    async def handle(request, body):
        asked = body["messages"][-1]["content"]
        parts = re.findall(r'<result part="(\d+)">\n(.*?)\n</result>', asked, re.DOTALL)
        inside = "".join(f'<result part="{number}">\n{shorten(text)}\n</result>' for number, text in parts)
        return reply(request, body, Said(f'<step id="{re.findall(r"\d+", asked)[-1]}">{inside}</step>'))

    return handle


class Provider:
    def __init__(self, handle=greet):
        self.handle, self.seen, self.port = handle, [], free_port()
        self.url = f"http://127.0.0.1:{self.port}/v1"
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _start(self):
        app = web.Application(client_max_size=1 << 26)
        app.router.add_route("*", "/{path:.*}", self._receive)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()

    async def _receive(self, request):
        data = await request.read()
        body = json.loads(data) if data else None
        self.seen.append(
            SimpleNamespace(path=request.raw_path, headers=request.headers, data=data, body=body)
        )
        return await self.handle(request, body)
