"""Hands each group that the buffer admits to a rollout worker."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Iterable
from typing import NamedTuple

from elision.rollout.errors import RoleLost, RunError
from elision.services import progress
from elision.services.buffer_keeper import BufferKeeper
from elision.services.config.schema import Config, environments
from elision.services.environments.breaker import Breaker
from elision.services.environments.task_set import Task
from elision.services.rollout_pool import RolloutPool
from elision.services.waits import task_group

_POLL_SECONDS = 0.1
_LONGEST_PAUSE = 60


class _Playing(NamedTuple):
    work: asyncio.Task[None]
    env: str
    number: int
    """As its environment's breaker counts."""


class Dispatcher:
    """While an environment is paused its tasks are skipped, so that the rest of a mix goes on."""

    def __init__(self, config: Config, pool: RolloutPool, buffer: BufferKeeper) -> None:
        self._config, self._pool, self._buffer = config, pool, buffer
        self._playing: dict[int, _Playing] = {}
        buffer.playing = self._playing.keys()
        self._breakers = {label: Breaker() for label in environments(config.env)}

    async def run(self) -> None:
        """Dispatch until cancelled."""
        async with task_group() as self._group:
            while True:
                await self._wait_for_an_environment()
                group_id, index, places = await self._buffer.call("admit", patient=True)
                if group_id in self._playing:  # its release crossed a new buffer's start
                    continue
                task = self._pool.tasks.training_task(index)
                if number := self._breakers[task.env].start():
                    work = self._group.create_task(self._play(group_id, task, places, number))
                    self._playing[group_id] = _Playing(work, task.env, number)
                else:
                    await self._buffer.call("skip", group_id)

    def abandon(self, group_ids: Iterable[int]) -> None:
        """An environment that hangs may get no further than this, so these count as its failures."""
        for group_id in group_ids:
            if playing := self._playing.get(group_id):
                playing.work.cancel()
                self._fail(
                    playing.env, playing.number, "Its groups take longer than buffer.straggler_seconds"
                )

    async def _wait_for_an_environment(self) -> None:
        while all(breaker.paused_at is not None for breaker in self._breakers.values()):
            label, last = max(self._breakers.items(), key=lambda entry: entry[1].paused_at or 0)
            if time.monotonic() - (last.paused_at or 0) >= self._config.env.patience_seconds:
                raise RunError(f"the environment {label} keeps failing. {last.error}")
            await asyncio.sleep(_POLL_SECONDS)

    async def _play(self, group_id: int, task: Task, places: range, number: int) -> None:
        result = None
        try:
            worker = await self._pool.workers.idlest()
            with contextlib.suppress(RoleLost):
                result = await worker.role.call("play_group", group_id, task, places, patient=True)
        finally:
            del self._playing[group_id]
        if not result:
            await self._buffer.call("release", group_id)
            return
        failed, broken = result
        if self._config.algorithm.group_size - len(failed) < 2:
            self._fail(task.env, number, next(iter(failed.values())))
        if self._breakers[task.env].paused_at is None:
            _tell(worker.role.name, task, "failed, and are left out", failed)
            _tell(worker.role.name, task, "broke the environment", broken)

    def _fail(self, label: str, number: int, error: str) -> None:
        if self._breakers[label].fail(number, error, time.monotonic()):
            progress.say(f"The environment {label} keeps failing, and is paused. {error}")
            self._pool.supervisor.log("paused", f"environment {label}", cause=error)
            self._group.create_task(self._retry(label))

    async def _retry(self, label: str) -> None:
        """Single episodes try it outside the buffer, so that no step waits for one that hangs."""
        breaker, pause = self._breakers[label], 1
        for number in itertools.count():
            await asyncio.sleep(pause)
            task, temperature = self._pool.tasks.task_of(label, number), self._config.generator.temperature
            episode = await self._pool.workers.call("play_alone", number, task, temperature, patient=True)
            if episode.status != "failed":
                break
            breaker.error, pause = episode.error, min(2 * pause, _LONGEST_PAUSE)
        breaker.resume()
        progress.say(f"The environment {label} works again.")
        self._pool.supervisor.log("resumed", f"environment {label}")


def _tell(worker: str, task: Task, what: str, errors: dict[str, str]) -> None:
    if errors:
        episode_id, error = next(iter(errors.items()))
        progress.say(
            f"({worker}) {len(errors)} episodes of task {task.task_id} in {task.env} {what}. "
            f"Episode {episode_id}: {error}"
        )
