"""The file of events behind the books, which only the newest buffer may write."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from elision.rollout.errors import RoleLost
from elision.services import durable

_NAME = "journal.jsonl"


def read(folder: Path) -> list[dict[str, Any]]:
    return durable.read_lines(folder / _NAME)


class Journal:
    """A buffer that was given up may still be running, on a node that has lost only its link to the rest.

    Its successor becomes the owner before it reads anything, and a buffer checks that it is the owner after
    each write. So whatever was acknowledged is read. The successor also moves the journal to a new file,
    which the old buffer's late writes do not reach.
    """

    def __init__(self, folder: Path) -> None:
        self._owner, self._name = folder / ".owner", secrets.token_hex(8)
        self._deferring = False
        self._owner.write_text(self._name)
        for draft in folder.glob(".journal-*"):
            draft.unlink(missing_ok=True)
        self._file = (draft := folder / f".journal-{self._name}").open("x", encoding="utf-8")
        self.check()
        self.append(*read(folder))
        draft.replace(folder / _NAME)
        durable.sync(folder)

    def append(self, *events: dict[str, Any]) -> None:
        self._file.writelines(json.dumps(event) + "\n" for event in events)
        if not self._deferring:
            self._file.flush()
            os.fsync(self._file.fileno())
            self.check()

    @contextmanager
    def one_write(self) -> Iterator[None]:
        """The block's events are on disk when it ends. It must not wait, or others would act on them."""
        self._deferring = True
        try:
            yield
        finally:
            self._deferring = False
        self.append()

    def check(self) -> None:
        if self._owner.read_text() != self._name:
            raise RoleLost("another buffer has taken over its folder")

    def close(self) -> None:
        self._file.close()
