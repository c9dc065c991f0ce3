"""Relays a request to the provider, and its answer back as it arrives."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import aiohttp
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send
from yarl import URL

from elision.rollout.errors import Refusal
from elision.services.gateway import apis
from elision.services.gateway.access import TOKEN_HEADER
from elision.services.gateway.apis import Api

_ONE_HOP = {
    "connection",
    "keep-alive",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
}
_NOT_SENT = _ONE_HOP | {"host", "content-length", "expect", TOKEN_HEADER}
_NOT_RETURNED = _ONE_HOP | {"date", "server"}
_CONNECT_SECONDS = 10


class Attempt(NamedTuple):
    body: bytes
    headers: Mapping[str, str]
    """To add to the answer."""


class Upstream:
    def __init__(self, url: str, timeout_seconds: float) -> None:
        self._base = URL(url)
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),  # or one caller's cookies would go out for another
            auto_decompress=False,
            skip_auto_headers=("accept", "accept-encoding", "content-type", "user-agent"),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=timeout_seconds),
        )

    def relay(self, request: Request, api: Api, path: str, attempts: Sequence[Attempt]) -> Response:
        """An attempt that the provider calls a bad request gives way to the next, if there is one."""
        root = self._base.raw_path.rstrip("/")
        versioned = path in apis.PATHS or request.scope["raw_path"].endswith(f"/v1{path}".encode("latin-1"))
        if versioned and (api == "messages" or not root):  # only OpenAI's base URL has the version
            root = f"{root.removesuffix('/v1')}/v1"
        query = "&".join(
            filter(None, (self._base.raw_query_string, request.scope["query_string"].decode("latin-1")))
        )
        url = URL.build(
            scheme=self._base.scheme,
            authority=self._base.raw_authority,
            path=root + path,
            query_string=query,
            encoded=True,
        )
        return _Relay(self._http, request, api, url, attempts)


class _Relay(Response):
    """The provider's call lasts only as long as this is being sent, so a client that leaves ends it."""

    def __init__(
        self, http: aiohttp.ClientSession, request: Request, api: Api, url: URL, attempts: Sequence[Attempt]
    ) -> None:
        super().__init__()
        self._http, self._request, self._api, self._url, self._attempts = http, request, api, url, attempts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = [
            (n.decode(), v.decode(errors="replace"))
            for n, v in self._request.headers.raw
            if n.decode() not in _NOT_SENT
        ]
        try:
            for attempt in self._attempts:
                async with self._http.request(
                    self._request.method,
                    self._url,
                    data=attempt.body or None,
                    headers=headers,
                    allow_redirects=False,
                ) as answer:
                    if answer.status != 400 or attempt is self._attempts[-1]:
                        return await self._pass_on(answer, attempt.headers, send)
        except (aiohttp.ClientError, TimeoutError) as error:
            refusal = _refusal(error)
            await apis.json_response(apis.error(self._api, refusal), refusal.status)(scope, receive, send)

    async def _pass_on(self, answer: aiohttp.ClientResponse, more: Mapping[str, str], send: Send) -> None:
        headers = [
            (n.lower(), v) for n, v in answer.raw_headers if n.decode("latin-1").lower() not in _NOT_RETURNED
        ]
        headers += [(name.encode(), value.encode()) for name, value in more.items()]
        await send({"type": "http.response.start", "status": answer.status, "headers": headers})
        ending = b""
        try:
            async for chunk in answer.content.iter_any():
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        except (aiohttp.ClientError, TimeoutError) as error:
            if answer.content_type != "text/event-stream" or "content-encoding" in answer.headers:
                raise ConnectionAbortedError("the upstream's answer broke off") from None
            ending = b"\n\n" + apis.event(
                self._api, {"type": "error", **apis.error(self._api, _refusal(error))}
            )
        await send({"type": "http.response.body", "body": ending})


def _refusal(error: Exception) -> Refusal:
    """It names only the kind of error, whose text may hold the URL."""
    if isinstance(error, TimeoutError):
        return Refusal(504, "the upstream was silent for too long")
    return Refusal(502, f"the connection to the upstream failed ({type(error).__name__})")
