"""Carries an episode across its environment's failures, and finds whose fault they are."""

from collections.abc import Awaitable, Callable
from typing import Any

from elision.rollout.envs.environment import ActionFault, Crash, EnvironmentFault
from elision.services.environments.pool import Pool, Seat
from elision.services.environments.process import Lost

type Record = list[tuple[str, tuple[Any, ...], Any]]
"""An episode's calls so far, each with its arguments and its result."""

type Witnesses = dict[bool, Record]
"""The last sound episode that answered (True), and the last that made a tool call (False)."""

_MAX_LOSSES = 12
"""Enough to halve a few thousand suspects down to one."""


class Replayable:
    """After a crash the episode is replayed on a fresh instance, and goes on if it sees the same.

    If the same step crashes again, while an episode that went well with that kind of step (a tool call, or
    an answer) still replays, the agent broke the environment. Dropping that episode would make breaking
    things better than failing. A process that another episode killed is held against no one.
    """

    def __init__(self, pool: Pool, replays: bool, witnesses: Witnesses) -> None:
        self.record: Record = []
        self._pool, self._replays, self._witnesses = pool, replays, witnesses
        self._seat: Seat | None = None
        self._last_seat: Seat | None = None

    async def call(self, method: str, *arguments: Any) -> Any:
        crashes = losses = 0
        while True:
            try:
                seat = self._seat or await self._restore()
                result = await seat.call(method, *arguments)
            except (Crash, Lost) as fault:
                await self.close()
                crashes += isinstance(fault, Crash)
                losses += isinstance(fault, Lost)
                if crashes == 2 and await self._others_are_healthy(is_answer=arguments[1]):
                    raise ActionFault(str(fault)) from None
                allowed = 1 if self.record else 0  # before its first step the agent has caused nothing
                if crashes > allowed or losses > _MAX_LOSSES or (self.record and not self._replays):
                    raise EnvironmentFault(str(fault)) from None
            else:
                self.record.append((method, arguments, result))
                return result

    async def copy(self, source: Replayable) -> None:
        """Take on the state of `source`. If its process is gone, the next call replays it instead."""
        self.record = list(source.record)
        if (seat := source._seat) and not seat.process.death:
            self._seat = Seat(self._pool, seat.process)
            try:
                await self._seat.call("copy", seat.number)
            except Lost:
                await self.close()

    async def close(self) -> None:
        if seat := self._seat:
            await seat.close()
            self._seat, self._last_seat = None, seat

    async def _restore(self) -> Seat:
        self._seat = self._pool.open(self._last_seat)
        try:
            if not await repeats(self._seat.call, self.record):
                raise EnvironmentFault("the environment failed, and a replay gave other observations")
        except Crash as fault:
            raise EnvironmentFault(f"the environment failed, and so did a replay: {fault}") from None
        return self._seat

    async def _others_are_healthy(self, is_answer: bool) -> bool:
        witness = Replayable(self._pool, self._replays, {})
        try:
            for method, arguments, _ in self._witnesses.get(is_answer, ()):
                await witness.call(method, *arguments)
        except EnvironmentFault:
            return False
        finally:
            await witness.close()
        return bool(witness.record)


async def repeats(call: Callable[..., Awaitable[Any]], record: Record) -> bool:
    """Make each call again, until one gives another result."""
    for method, arguments, result in record:
        if await call(method, *arguments) != result:
            return False
    return True
