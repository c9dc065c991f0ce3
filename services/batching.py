"""Many calls of a role's method in few messages, since a message costs far more than a turn in it.

Each call still ends as soon as it can, and can be cancelled by itself. One that fails fails them all.
"""

import asyncio
import itertools
import math
import uuid
from collections.abc import Callable, Coroutine
from contextvars import Context
from functools import partial
from typing import Any

from cachetools import TTLCache

from elision.services.waits import Changes

_LINGER_SECONDS = 0.002

type Arguments = tuple[Any, ...]


def take_ready[T](queue: asyncio.Queue[T], size: Callable[[T], int], limit: int) -> list[T]:
    """What waits in `queue` now, until its sizes come to `limit`."""
    taken, filled = list[T](), 0
    while not queue.empty() and filled < limit:
        taken.append(queue.get_nowait())
        filled += size(taken[-1])
    return taken


class _Box:
    def __init__(self) -> None:
        self.running: dict[int, asyncio.Task[Any]] = {}
        self.ended: dict[int, asyncio.Task[Any]] = {}
        self.changes = Changes()

    def end(self, number: int, task: asyncio.Task[Any]) -> None:
        self.ended[number] = self.running.pop(number)
        if len(self.ended) == 1:
            self.changes.notify()


class Inbox:
    """The role's side, as its attribute `inbox`. It forgets a caller that is silent for `seconds`."""

    def __init__(self, method: Callable[..., Coroutine[Any, Any, Any]], seconds: float) -> None:
        self._method = method
        self._boxes: TTLCache[str, _Box] = TTLCache(math.inf, seconds)

    async def post(self, caller: str, calls: dict[int, Arguments], cancelled: list[int]) -> None:
        box = self._box(caller)
        for number, arguments in calls.items():
            box.running[number] = task = asyncio.create_task(self._method(*arguments))
            task.add_done_callback(partial(box.end, number))
        for number in box.running.keys() & cancelled:
            box.running[number].cancel()

    async def collect(self, caller: str) -> dict[int, Any]:
        box = self._box(caller)
        await box.changes.until(lambda: box.ended)
        ended, box.ended = box.ended, {}
        return {number: None if task.cancelled() else task.result() for number, task in ended.items()}

    def _box(self, caller: str) -> _Box:
        box = self._boxes[caller] = self._boxes.get(caller) or _Box()
        return box


class Outbox:
    """The caller's side. One message goes each way at a time, so batches grow with the load."""

    def __init__(self, call: Callable[..., Coroutine[Any, Any, Any]]) -> None:
        self._call, self._name, self._numbers = call, uuid.uuid4().hex, itertools.count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._calls: dict[int, Arguments] = {}
        self._cancelled: list[int] = []
        self._tasks: dict[Callable[..., Any], asyncio.Task[None]] = {}

    async def call(self, *arguments: Any) -> Any:
        number = next(self._numbers)
        self._calls[number] = arguments
        result = self._waiting[number] = asyncio.get_running_loop().create_future()
        self._keep_going(self._post)
        self._keep_going(self._collect)
        try:
            return await result
        except asyncio.CancelledError:
            self._cancelled.append(number)
            self._keep_going(self._post)
            raise

    def _keep_going(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        if work not in self._tasks or self._tasks[work].done():
            # In this caller's context, Ray would cancel everyone's messages along with it.
            self._tasks[work] = asyncio.create_task(self._guarded(work), context=Context())

    async def _guarded(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        try:
            await work()
        except Exception as error:
            for result in self._waiting.values():
                if not result.done():
                    result.set_exception(error)
            self._waiting, self._calls, self._cancelled = {}, {}, []

    async def _post(self) -> None:
        while self._calls or self._cancelled:
            await asyncio.sleep(_LINGER_SECONDS)
            calls, cancelled, self._calls, self._cancelled = self._calls, self._cancelled, {}, []
            await self._call("inbox.post", self._name, calls, cancelled)

    async def _collect(self) -> None:
        while self._waiting:
            for number, value in (await self._call("inbox.collect", self._name)).items():
                if (result := self._waiting.pop(number, None)) and not result.done():
                    result.set_result(value)
