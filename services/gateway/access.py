"""Who may use the gateway or the dashboard, and how callers are told apart."""

import hmac
import re
from hashlib import sha256

from starlette.datastructures import Headers

from elision.rollout.errors import Refusal

TOKEN_HEADER = "x-elision-token"

_IN_PATH = re.compile(r"/t/([^/]*)(.*)", re.DOTALL)
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_CREDENTIALS = ("authorization", "x-api-key", "api-key", "openai-organization", "openai-project")


def split(path: str) -> tuple[str, str]:
    """The token that a path begins with, if any, and the rest."""
    found = _IN_PATH.fullmatch(path)
    return (found[1], found[2]) if found else ("", path)


def prefix(token: str) -> str:
    return f"/t/{token}" if token else ""


def check(token: str, given: str, headers: Headers, server: str = "gateway") -> None:
    if token:
        if not hmac.compare_digest(token.encode(), (headers.get(TOKEN_HEADER) or given).encode()):
            raise Refusal(
                401, f"give the {server}'s token in the header {TOKEN_HEADER}, or as /t/TOKEN in the base URL"
            )
    elif "origin" in headers or not _LOOPBACK.fullmatch(headers.get("host", "localhost")):
        # Any web page can make its reader's browser call a loopback port.
        raise Refusal(403, f"without a token, the {server} serves only what calls it directly on loopback")


def caller(headers: Headers) -> bytes:
    """A digest of the provider's key, which is all that is kept of it."""
    return sha256(repr([headers.getlist(name) for name in _CREDENTIALS]).encode()).digest()
