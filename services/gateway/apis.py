"""The three APIs: where each has its history, and what its errors look like."""

import json
from typing import Any, Literal

from starlette.responses import Response

from elision.rollout.errors import Refusal

type Api = Literal["chat", "responses", "messages"]

PATHS: dict[str, Api] = {"/chat/completions": "chat", "/responses": "responses", "/messages": "messages"}
HISTORY: dict[Api, str] = {"chat": "messages", "responses": "input", "messages": "messages"}

_ANTHROPIC_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    504: "timeout_error",
}


def at(path: str) -> Api | None:
    """Azure puts more before the first two, and OpenAI has other paths that end like the third."""
    return next(
        (api for end, api in PATHS.items() if path == end or (api != "messages" and path.endswith(end))), None
    )


def parse(data: bytes) -> dict[str, Any]:
    try:
        body = json.loads(data)
    except RecursionError:
        raise Refusal(400, "the request's JSON is nested too deeply") from None
    except ValueError as error:
        raise Refusal(
            400, f"the request is not JSON: {getattr(error, 'msg', 'it cannot be decoded')}"
        ) from None
    if not isinstance(body, dict):
        raise Refusal(400, "the request must be a JSON object")
    return body


def history(api: Api, body: dict[str, Any]) -> list[Any]:
    entries = body.get(HISTORY[api])
    if api == "responses" and not isinstance(entries, list):  # it may come from a stored prompt
        entries = [{"role": "user", "content": entries}] if isinstance(entries, str) else entries or []
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise Refusal(400, f"{HISTORY[api]} must be a list of objects")
    return entries


def error(api: Api, refusal: Refusal) -> dict[str, Any]:
    message, ours = f"elision: {refusal.message}", refusal.status >= 500
    if api == "messages":
        kind = _ANTHROPIC_ERRORS.get(refusal.status, "api_error" if ours else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}, "request_id": None}
    kind = "server_error" if ours else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": refusal.code}}


def event(api: Api, data: dict[str, Any]) -> bytes:
    """One server-sent event. Those of chat completions have no names."""
    return f"{'' if api == 'chat' else f'event: {data["type"]}\n'}data: {json.dumps(data)}\n\n".encode()


def json_response(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps(value), status, headers, "application/json")
