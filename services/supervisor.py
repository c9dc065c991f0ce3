"""What all of a command's roles have in common: their background tasks, their log, and when to give up."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Coroutine
from pathlib import Path
from typing import Any

from ray._private.state import state

from elision.rollout.errors import RoleLost, RunError
from elision.rollout.redaction import redact
from elision.services import durable, progress
from elision.services.config.schema import Config
from elision.services.roles import PULSE_SECONDS, Role
from elision.services.waits import Changes, task_group

_LONGEST_PAUSE = 60


class Supervisor:
    def __init__(self, config: Config, group: asyncio.TaskGroup, events: Path | None) -> None:
        self.config = config
        self.changes = Changes()
        self.work_done = 0
        """Counts up whenever the command gets further than it has been."""
        self.losses = 0
        self.cleanup = contextlib.AsyncExitStack()
        """Runs once the tasks have ended."""
        self.tasks: set[asyncio.Task[Any]] = set()
        self._group, self._events = group, events
        self.draining: set[str] = set()
        if config.ray.address:
            self.spawn(self._watch_nodes())

    def spawn(self, work: Coroutine[Any, Any, Any]) -> None:
        """Run it until the command ends. Its failure is the command's."""
        self.tasks.add(task := self._group.create_task(work))
        task.add_done_callback(self.tasks.discard)

    def must_move(self, role: Role) -> bool:
        return bool(role.pulse and role.pulse.node in self.draining)

    def log(self, event: str, role: Role | str, **details: Any) -> None:
        if isinstance(role, Role):
            details |= {"node": role.pulse.node, "pid": role.pulse.pid} if role.pulse else {}
            role = role.name
        if self._events:
            entry = {"time": round(time.time(), 3), "event": event, "role": role, **details}
            durable.append_line(self._events, redact(entry))

    async def _watch_nodes(self) -> None:
        while True:
            if (nodes := set(await asyncio.to_thread(state.get_draining_nodes))) != self.draining:
                self.draining = nodes
                self.changes.notify()
            await asyncio.sleep(PULSE_SECONDS)


class Restarts:
    """Tells a role that keeps dying from one whose nodes keep being taken away: that one gets work done."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._in_a_row = 0
        self._work_at_start: int | None = None

    @property
    def pause_seconds(self) -> float:
        """So that a brief outage does not use up all restarts."""
        return float(min(2**self._in_a_row - 2, _LONGEST_PAUSE)) if self._in_a_row else 0.0

    def started(self) -> None:
        self._work_at_start = self._supervisor.work_done

    def lost(self, role: Role | str, loss: RoleLost) -> None:
        supervisor, cause = self._supervisor, redact(str(loss)).strip()
        worked = self._work_at_start not in (None, supervisor.work_done)
        self._in_a_row, self._work_at_start = 1 if worked else self._in_a_row + 1, None
        supervisor.losses += 1
        supervisor.log("lost", role, cause=cause)
        if self._in_a_row > (limit := supervisor.config.run.max_restarts):
            raise RunError(
                f"a role keeps dying, and has had its run.max_restarts ({limit}). The last time, {cause}"
            )
        first, *rest = cause.splitlines()
        progress.say(f"Replacing a role: {first} {rest[-1][:300] if rest else ''}".strip())


@contextlib.asynccontextmanager
async def supervise(config: Config, events: Path | None = None) -> AsyncIterator[Supervisor]:
    async with contextlib.AsyncExitStack() as afterwards, task_group() as group:
        supervisor = Supervisor(config, group, events)
        await afterwards.enter_async_context(supervisor.cleanup)
        yield supervisor
        for task in supervisor.tasks:
            task.cancel()
