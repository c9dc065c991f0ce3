"""The kinds of error that reach a user as a message rather than a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UsageError(Exception):
    """A user's mistake. The message names the cause and, where it can, the fix."""


class RunError(Exception):
    """A run cannot go on. The message names the role that stopped it."""


class RoleLost(RunError):
    """A role died, hangs or failed. A new one can take its place."""


class Interrupted(Exception):
    """A run was asked to stop, and has."""


class Refusal(UsageError):
    """A request that the gateway turns down, with its HTTP status."""

    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(status, message, code)
        self.status, self.message, self.code = status, message, code


def nearest(name: str, known: Iterable[str], cutoff: float = 0.0) -> str | None:
    spelling = {candidate.lower(): candidate for candidate in known}
    matches = get_close_matches(name.lower(), spelling, n=1, cutoff=cutoff)
    return spelling[matches[0]] if matches else None


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that is not among `known`."""
    names = list(known)
    message = f"unknown {kind} '{name}'"
    if names:
        message += f": did you mean '{nearest(name, names)}'?"
    if 1 < len(names) <= 8:
        message += f" (one of {', '.join(names)})"
    return UsageError(message)
