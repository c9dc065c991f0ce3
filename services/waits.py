"""Ways to wait: for a condition, for several things at once, and on a peer that may be lost."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from elision.rollout.errors import RoleLost, RunError


class Changes:
    """Whoever changes the state calls `notify`."""

    def __init__(self) -> None:
        self.count = 0
        self._event = asyncio.Event()

    def notify(self) -> None:
        self.count += 1
        self._event.set()
        self._event = asyncio.Event()

    async def next(self, seconds: float | None = None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._event.wait()

    async def until[T](self, condition: Callable[[], T | None]) -> T:
        while not (value := condition()):
            await self._event.wait()
        return value


@contextlib.asynccontextmanager
async def stall_deadline(seconds: float, stalled: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise RunError(f"{stalled} within run.stall_seconds ({seconds:g})") from None


class Lifeline:
    """Ends every wait on a peer at once, when the peer is given up. One that is cut off would never reply."""

    def __init__(self) -> None:
        self.cause = ""
        self._waits: set[asyncio.Timeout] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return Lifeline, ()  # waits belong to one process

    def cut(self, cause: str) -> RoleLost:
        if not self.cause:
            self.cause = cause
            for wait in self._waits:
                if not wait.expired():
                    wait.reschedule(0)
        return RoleLost(self.cause)

    @contextlib.asynccontextmanager
    async def hold(self, seconds: float | None = None) -> AsyncIterator[None]:
        if self.cause:
            raise RoleLost(self.cause)
        try:
            async with asyncio.timeout(seconds) as wait:
                self._waits.add(wait)
                try:
                    yield
                finally:
                    self._waits.discard(wait)
        except TimeoutError:
            if self.cause:
                raise RoleLost(self.cause) from None
            raise


@contextlib.asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """The first failure cancels the rest, and is raised as itself."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def together(*work: Coroutine[Any, Any, Any]) -> list[Any]:
    async with task_group() as group:
        tasks = [group.create_task(item) for item in work]
    return [task.result() for task in tasks]


async def first(*work: Coroutine[Any, Any, Any]) -> Any:
    """The result of whichever ends first. The rest are cancelled."""
    async with task_group() as group:
        tasks = [group.create_task(item) for item in work]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
    return next(task for task in tasks if task in done).result()
