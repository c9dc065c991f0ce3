"""What a command hands back."""

from typing import Any, NamedTuple


class Outcome(NamedTuple):
    result: dict[str, Any]
    """What `--json` prints."""
    text: str
    code: int = 0
