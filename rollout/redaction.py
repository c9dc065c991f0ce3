"""Keeps secrets out of what is stored or shown."""

import re
from typing import Any

HIDDEN = "<hidden>"
_WORDS = "api_?key|key|token|secret|password|passwd|signature|sig|auth|authorization|cookies?|credentials?"
_NAME = re.compile(rf"(^|[_-]|(?<=[a-z])(?=[A-Z]))(?i:{_WORDS})$")
_IN_URL = re.compile(rf"(?<=://)[^/\s]+(?=@)|(?P<name>[?&][\w-]{{0,64}}(?i:{_WORDS})=)[^&\s'\"]+")
_IN_CONNECTION = re.compile(r"(?i)(?P<name>\b(?:password|pwd)=)(?:'[^']*'|[^;&\s'\"]+)")


def redact(value: Any) -> Any:
    """Hides what is named like a secret, environment variables, headers, and credentials in an address."""
    match value:
        case str():
            return _IN_CONNECTION.sub(_hide, _IN_URL.sub(_hide, value))
        case list():
            return list(map(redact, value))
        case dict():
            return {name: _entry(str(name), item) for name, item in value.items()}
    return value


def _hide(found: re.Match[str]) -> str:
    return (found["name"] or "") + HIDDEN


def _entry(name: str, value: Any) -> Any:
    if name in ("env_vars", "headers") and isinstance(value, dict):
        return dict.fromkeys(value, HIDDEN)
    return HIDDEN if _NAME.search(name) else redact(value)
