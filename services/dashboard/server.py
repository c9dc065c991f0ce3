"""Serves the page, and what keeps it up to date."""

import threading
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from elision.rollout.errors import Refusal, RunError, UsageError
from elision.services.dashboard import page, viewer
from elision.services.dashboard.overview import Run, overview
from elision.services.gateway import access

_REST = 4
"""The folders are left alone for this many times as long as reading them took, however many pages ask."""
_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": "frame-ancestors 'none'",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}


class Dashboard:
    def __init__(self, runs: Sequence[Run], token: str) -> None:
        self._runs, self._token = runs, token
        self._lock, self._due = threading.Lock(), 0.0
        self._overview()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await run_in_threadpool(self._answer, Request(scope))
        except Refusal as refusal:
            response = PlainTextResponse(refusal.message, refusal.status)
        except (RunError, UsageError, OSError) as error:  # a folder may be replaced, and the page asks again
            response = PlainTextResponse(str(error), 503)
        response.headers.update(_HEADERS)
        await response(scope, receive, send)

    def _answer(self, request: Request) -> Response:
        given, path = access.split(request.scope["raw_path"].decode("latin-1"))
        access.check(self._token, unquote(given), request.headers, "dashboard")
        if request.method not in ("GET", "HEAD"):
            raise Refusal(405, "the dashboard only reads")
        match path:
            case "" | "/":
                return HTMLResponse(page.render(self._overview(), live=True))
            case "/overview":
                data = self._overview()
            case "/episodes":
                data = self._episodes(request.query_params)
            case _:
                raise Refusal(404, "there is no such page")
        return Response(page.dump(data), media_type="application/json")

    def _overview(self) -> dict[str, Any]:
        with self._lock:
            if (began := time.monotonic()) >= self._due:
                self._seen = overview(self._runs)
                self._due = began + (1 + _REST) * (time.monotonic() - began)
            return self._seen

    def _episodes(self, query: QueryParams) -> dict[str, Any]:
        """An `index` past the last group gives that one, so that a reader can go from step to step."""
        number, index, source = _number(query, "run"), _number(query, "index"), query.get("source", "")
        if number >= len(self._runs):
            raise Refusal(404, f"there is no run {number}")
        archive = self._runs[number].archive
        if source in self._seen["runs"][number]["stored"]["stages"] and (pages := archive.pages(source)):
            return viewer.evaluated(archive, source, min(index, len(pages) - 1), pages)
        if source != "training":
            raise Refusal(404, "the run has no such evaluation")
        if batch := archive.steps.get(step := _number(query, "step")):
            index = min(index, len(batch) - 1)
            if group := archive.groups([batch[index]]).get(batch[index]):
                return viewer.trained(archive, step, index, group)
        raise Refusal(404, f"the episodes of step {step} are not stored")


def _number(query: QueryParams, name: str) -> int:
    if not ((text := query.get(name, "")).isdecimal() and len(text) < 20):
        raise Refusal(400, f"{name} must be a whole number")
    return int(text)
