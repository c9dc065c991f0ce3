"""Holds many episodes of one environment, apart from how it is reached."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from elision.rollout.envs.environment import Busy, EnvironmentFault, Step
from elision.rollout.envs.instance import Demonstration, Description
from elision.rollout.errors import UsageError
from elision.services.activity import FOR_ROOM
from elision.services.config.schema import Env
from elision.services.environments.pool import Pool
from elision.services.environments.replay import Record, Replayable, Witnesses
from elision.services.stopwatch import Stopwatch

_MAX_EPISODES = 100_000
_BUSY_SECONDS = 0.05


class BadCall(EnvironmentFault):
    """The caller broke the protocol."""


@dataclass(slots=True)
class _Episode:
    task_id: str
    play: Replayable
    reply: asyncio.Task[Any] = field(init=False)
    """Of the last call, which is given again if that call is."""
    number: int = 0
    seated: bool = False
    called: float = field(default_factory=time.monotonic)

    @property
    def well(self) -> bool:
        return self.reply.done() and not self.reply.cancelled() and not self.reply.exception()


class Host:
    """Calls return tasks, and never wait for another episode's, except for room under `capacity`."""

    def __init__(self, env: Env, start_seconds: float) -> None:
        self._env = env
        self._pool = Pool(env, start_seconds)
        self._episodes: dict[str, _Episode] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._witnesses: Witnesses = {}
        self._had_room = 0.0
        self._line = asyncio.Lock()
        self.stopwatch = Stopwatch()

    @classmethod
    @contextlib.asynccontextmanager
    async def running(cls, env: Env, start_seconds: float) -> AsyncIterator[Host]:
        host = cls(env, start_seconds)
        try:
            await host.start()
            yield host
        finally:
            await host.stop()

    async def start(self) -> Description:
        try:
            self.description: Description = await self._pool.current.ready
        except EnvironmentFault as fault:
            raise UsageError(f"the environment {self._env.name} cannot start: {fault}") from None
        self._room = asyncio.Semaphore(self.description.capacity or _MAX_EPISODES)
        return self.description

    async def stop(self) -> None:
        for episode in self._episodes.values():
            episode.reply.cancel()
        await self._pool.stop()

    @property
    def episodes(self) -> int:
        return len(self._episodes)

    @property
    def is_awaited(self) -> bool:
        """An episode waits for a reply, or for room."""
        return not all(episode.reply.done() for episode in list(self._episodes.values()))

    def cpu(self) -> float:
        return self._pool.current.cpu()

    def reset(self, episode_id: str, task_id: str, waits: bool = True) -> asyncio.Task[str]:
        """Past `capacity` an episode waits for room, or else is refused as `Busy`."""
        if episode := self._episodes.get(episode_id):
            if episode.number or episode.task_id != task_id:
                raise BadCall(f"there is already an episode {episode_id}")
            return episode.reply
        most = _MAX_EPISODES if waits else self.description.capacity or _MAX_EPISODES
        if len(self._episodes) >= most:
            raise Busy(f"this host holds at most {most:,} episodes")
        episode = _Episode(task_id, self._replayable())
        episode.reply = asyncio.create_task(self._begin(episode))
        self._episodes[episode_id] = episode
        return episode.reply

    def copy(self, episode_id: str, source_id: str) -> asyncio.Task[str]:
        source = self._episodes.get(source_id)
        if episode_id in self._episodes or not (source and source.well):
            raise BadCall(f"the episode {source_id} cannot be copied to {episode_id}")
        episode = _Episode(source.task_id, self._replayable())
        episode.reply = asyncio.create_task(self._copy(episode, source))
        self._episodes[episode_id] = episode
        return episode.reply

    def step(self, episode_id: str, number: int, action: str, is_answer: bool) -> asyncio.Task[Step]:
        """Steps are numbered, so that one that is sent twice is applied once."""
        if not (episode := self._episodes.get(episode_id)):
            raise BadCall(f"there is no episode {episode_id}")
        episode.called = time.monotonic()
        if number == episode.number > 0:
            return episode.reply
        if number != episode.number + 1:
            raise BadCall(f"the next step is {episode.number + 1}")
        if not episode.well or (episode.number and episode.reply.result().done):
            raise BadCall("the episode is over" if episode.reply.done() else "the last call has not returned")
        episode.number = number
        episode.reply = asyncio.create_task(self._call(episode.play, "step", action, is_answer))
        return episode.reply

    def close(self, episode_id: str) -> asyncio.Task[None]:
        self._closing.add(task := asyncio.create_task(self._end(self._episodes.pop(episode_id, None))))
        task.add_done_callback(self._closing.discard)
        return task

    def close_idle(self, seconds: float) -> None:
        for episode_id, episode in list(self._episodes.items()):
            if not episode.reply.done():
                episode.called = time.monotonic()
            elif time.monotonic() - episode.called > seconds:
                self.close(episode_id)

    async def demonstrate(self, task_id: str, max_turns: int) -> Demonstration:
        play = self._replayable()
        async with self._room:
            try:
                shown: Demonstration = await self._first_call(play, "demonstrate", task_id, max_turns)
            finally:
                await play.close()
        steps = zip(shown.moves, shown.steps, strict=True)
        calls: Record = [("step", (move.action, move.is_answer), step) for move, step in steps]
        self._went_well([("reset", (task_id,), shown.task), *calls])
        return shown

    def _went_well(self, record: Record) -> None:
        self._witnesses |= {is_answer: record for _, (_, is_answer), _ in record[1:]}

    def _replayable(self) -> Replayable:
        return Replayable(self._pool, self.description.replays, self._witnesses)

    async def _call(self, play: Replayable, *call: Any) -> Any:
        with self.stopwatch.doing("stepping"):
            return await play.call(*call)

    async def _seat(self, episode: _Episode) -> None:
        with self.stopwatch.doing(FOR_ROOM):
            await self._room.acquire()
        episode.seated = True

    async def _begin(self, episode: _Episode) -> Any:
        await self._seat(episode)
        return await self._first_call(episode.play, "reset", episode.task_id)

    async def _copy(self, episode: _Episode, source: _Episode) -> str:
        await self._seat(episode)
        await episode.play.copy(source.play)
        return ""

    async def _first_call(self, play: Replayable, *call: Any) -> Any:
        """While the environment is busy, episodes wait in line and only the first of them asks again."""
        arrived = time.monotonic()
        if not self._line.locked():
            with contextlib.suppress(Busy):
                return await self._call(play, *call)
        await play.close()
        async with self._line:
            while True:
                try:
                    result = await self._call(play, *call)
                except Busy:
                    await play.close()
                    if any(episode.play.record for episode in self._episodes.values()):
                        self._had_room = time.monotonic()  # one of ours will make room
                    elif time.monotonic() - max(arrived, self._had_room) > self._env.timeout_seconds:
                        raise
                else:
                    self._had_room = time.monotonic()
                    return result
                await asyncio.sleep(_BUSY_SECONDS)

    async def _end(self, episode: _Episode | None) -> None:
        if not episode:
            return
        if episode.well:
            self._went_well(episode.play.record)
        episode.reply.cancel()
        await asyncio.wait([episode.reply])
        await episode.play.close()
        if episode.seated:
            self._room.release()
