"""Decides which worker process holds each instance of an environment."""

import asyncio
from typing import Any

from elision.rollout.envs.environment import EnvironmentFault
from elision.rollout.errors import UsageError
from elision.services.config.schema import Env
from elision.services.environments.process import Process

_MAX_DRAINING = 3


class Pool:
    """One process takes new episodes. A worn one is replaced, and ends with its last episode.

    When a process dies, the episodes that were in a call are split between two processes of their own.
    If one of those dies too, so are its suspects, until the one that does it is alone.
    """

    def __init__(self, env: Env, start_seconds: float) -> None:
        self.timeout = env.timeout_seconds
        self._env, self._start_seconds = env, start_seconds
        self._alive: set[Process] = set()
        self._heirs: dict[tuple[Process, int], Process] = {}
        self.current = self.spawn()

    def open(self, after: Seat | None = None) -> Seat:
        """A new instance. `after` is the one that it stands in for."""
        if after and after.number in (dead := after.process).suspects:
            half = dead, sorted(dead.suspects).index(after.number) % 2
            if half not in self._heirs or self._heirs[half].death:
                self._heirs = {key: heir for key, heir in self._heirs.items() if not heir.death}
                self._heirs[half] = self.spawn()
            return Seat(self, self._heirs[half])
        if self.current.death or (self.current.worn and len(self._alive) <= _MAX_DRAINING):
            replaced, self.current = self.current, self.spawn()
            self._stop_if_spent(replaced)
        return Seat(self, self.current)

    def spawn(self) -> Process:
        self._alive.add(process := Process(self._env, self._start_seconds))
        process.ended.add_done_callback(lambda _: self._alive.discard(process))
        return process

    def vacate(self, seat: Seat) -> None:
        seat.process.instances.discard(seat.number)
        self._stop_if_spent(seat.process)

    def _stop_if_spent(self, process: Process) -> None:
        if not process.instances and (process.worn or process is not self.current):
            process.stop()

    async def stop(self) -> None:
        for process in self._alive:
            process.stop()
        tasks = (task for process in self._alive for task in (process.ended, process.ready))
        await asyncio.gather(*tasks, return_exceptions=True)


class Seat:
    """One instance of the environment, in one process."""

    def __init__(self, pool: Pool, process: Process) -> None:
        self.process, self.number = process, process.open()
        self._pool = pool

    async def call(self, method: str, *arguments: Any) -> Any:
        try:
            await asyncio.shield(self.process.ready)
            return await self.process.call(self.number, method, arguments, self._pool.timeout)
        except UsageError as error:  # in mid-run, that costs an episode like any other fault
            raise EnvironmentFault(str(error)) from None

    async def close(self) -> EnvironmentFault | None:
        """The episode's result stands whatever happens here, so a fault is returned and not raised."""
        try:
            if self.number in self.process.instances and not self.process.death:
                await self.call("close")
        except EnvironmentFault as fault:
            return fault
        finally:
            self._pool.vacate(self)
        return None
