"""The Ray actor that a role lives in. It imports little, so that it answers as soon as its process is up."""

import asyncio
import gc
import os
import pkgutil
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from operator import attrgetter
from typing import Any, NamedTuple

import ray

from elision.rollout.errors import RoleLost, RunError, UsageError
from elision.services import durable

PULSE = "pulse"
_TICK_SECONDS = 0.5
_OBJECTS_PER_COLLECTION = 20_000


class Work(NamedTuple):
    """What a role's optional `work` method says of it. That is called from another thread than the rest."""

    open: int = 0
    """Turns or episodes that would be lost with it."""
    load: float = 0.0
    """From idle, 0, to saturated, 1."""
    stuck_seconds: float = 0.0
    doing: Mapping[str, float] = {}
    """Shares of the time since it was last asked."""
    cpu: float | None = None
    """In cores, where one core is the limit."""


class Pulse(NamedTuple):
    node: str
    pid: int
    work: Work


class Actor:
    """An unexpected error leaves a role in an unknown state, so it is lost unless it is `sturdy`."""

    def __init__(self, name: str, default_environment: Mapping[str, str]) -> None:
        self._name = name
        for variable, value in default_environment.items():  # before torch is imported, which reads them
            os.environ.setdefault(variable, value)
        # Threads that spin while they wait make torch many times slower once anything else wants a core.
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
        os.environ.setdefault("RAY_IGNORE_UNHANDLED_ERRORS", "1")  # of calls on a peer that was given up
        self._node = ray.get_runtime_context().get_node_id()
        self._role: Any = None
        self._failure = ""
        self._ticked = time.monotonic()

    def __repr__(self) -> str:
        """Ray puts this before each line of its log."""
        return self._name

    async def build(self, role: str, *args: Any) -> None:
        """By its name, so that the controller imports none of what the role does, such as torch."""
        self._role = pkgutil.resolve_name(role)(*args)
        # Each turn makes many objects and next to no cycles, and what was imported lives for ever.
        gc.freeze()
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        self._tick()

    async def call(self, method: str, *args: Any) -> Any:
        with self._guard(method):
            return await attrgetter(method)(self._role)(*args)

    @ray.method(concurrency_group=PULSE)  # type: ignore[untyped-decorator]
    async def pulse(self) -> Pulse:
        """Answered by a thread of its own, whatever the role is busy with."""
        if self._failure:
            raise RoleLost(self._failure)
        with self._guard("its work"):
            work: Work = getattr(self._role, "work", Work)()
        blocked = time.monotonic() - self._ticked
        return Pulse(self._node, os.getpid(), work._replace(stuck_seconds=max(work.stuck_seconds, blocked)))

    @contextmanager
    def _guard(self, what: str) -> Iterator[None]:
        try:
            with durable.naming_a_full_disk():
                yield
        except UsageError, RunError:
            raise
        except Exception:
            if getattr(self._role, "sturdy", False):
                raise
            self._failure = self._failure or f"failed in {what}:\n{traceback.format_exc()}"
            raise RoleLost(self._failure) from None

    def _tick(self) -> None:
        self._ticked = time.monotonic()
        asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
