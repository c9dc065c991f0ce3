"""Work that only shows a run, and so must never end it."""

from collections.abc import Iterator
from contextlib import contextmanager

from elision.rollout.redaction import redact
from elision.services import progress


class SideWork:
    """A failure is told once, until the work has gone well again."""

    def __init__(self, what: str) -> None:
        self._what, self._failing = what, False

    @contextmanager
    def attempt(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._failing:
                progress.say(redact(f"Could not {self._what}, which leaves training as it is: {error}"))
            self._failing = True
        else:
            self._failing = False
