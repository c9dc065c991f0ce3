"""The form in which a failure reaches a user, of the command line or of the Python API."""

from collections.abc import Iterator
from contextlib import contextmanager

from elision.rollout.errors import RunError, UsageError
from elision.rollout.redaction import redact
from elision.services.durable import naming_a_full_disk


@contextmanager
def reported() -> Iterator[None]:
    try:
        with naming_a_full_disk():
            yield
    except (UsageError, RunError) as error:
        error.args = tuple(map(redact, error.args))
        raise
