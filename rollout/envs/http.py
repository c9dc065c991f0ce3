"""JSON over HTTP, for environments that are backed by a server."""

import json
from typing import Any

import urllib3

from elision.rollout.envs.environment import Crash
from elision.rollout.envs.instance import MAX_REPLY_BYTES
from elision.rollout.errors import UsageError

CONNECT_SECONDS = 10
_POOL = urllib3.PoolManager(maxsize=1024, retries=False, timeout=urllib3.Timeout(CONNECT_SECONDS, read=None))


class Server:
    """No request is ever sent twice. The host's deadline bounds the wait for a reply."""

    def __init__(self, url: str, token: str = "") -> None:
        self.url = url.rstrip("/")
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}

    def call(self, path: str, body: Any = None) -> Any:
        """GET, or POST where there is a body."""
        url, method = self.url + path, "GET" if body is None else "POST"
        try:
            with _POOL.request(method, url, json=body, headers=self.headers, preload_content=False) as reply:
                data = reply.read(MAX_REPLY_BYTES + 1)
            if len(data) > MAX_REPLY_BYTES:
                raise Crash(f"{url} sent more than the limit of {MAX_REPLY_BYTES:,} bytes")
            if reply.status != 200:
                raise Crash(f"{url} answered {reply.status}: {data[:500].decode(errors='replace')}")
            return json.loads(data)
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            raise Crash(f"{url}: {error}") from None

    def introduction(self, path: str, kind: str, body: Any = None) -> Any:
        """A first call, whose failure means that the user named the wrong server."""
        try:
            return self.call(path, body)
        except Crash as error:
            raise UsageError(f"no {kind} server answers at {error}") from None
