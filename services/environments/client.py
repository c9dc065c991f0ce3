"""A rollout worker's side of an environment host."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import AsyncIterator
from typing import Any

import grpc

from elision.protos import environment_pb2 as pb
from elision.protos import host_pb2
from elision.protos.host_pb2_grpc import HostStub
from elision.rollout.envs.environment import ActionFault, EnvironmentFault, Step
from elision.services.environments import messages
from elision.services.rpc import Endpoint


class HostLost(EnvironmentFault):
    """The host is gone, and the episode's state with it."""


class HostClient:
    """All episodes share one stream. The host keeps each call's deadline.

    `timeout` is for a host that has gone silent. A call may wait longer, as one in line for room does.
    """

    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self._channel, self._timeout = endpoint.channel(), timeout
        self._stream = HostStub(self._channel).Exchange(metadata=endpoint.metadata)
        self._numbers = itertools.count()
        self._outbox: asyncio.Queue[host_pb2.Call] = asyncio.Queue()  # at most two for each open episode
        self._waiting: dict[int, asyncio.Future[host_pb2.Reply]] = {}
        self.failure, self._heard = "", 0.0
        self._tasks = [asyncio.create_task(work()) for work in (self._send, self._receive, self._watch)]

    @contextlib.asynccontextmanager
    async def session(self, episode_id: str) -> AsyncIterator[RemoteSession]:
        try:
            yield RemoteSession(self, episode_id)
        finally:
            self.end(episode_id)

    def end(self, episode_id: str) -> None:
        self._post(close=pb.CloseRequest(episode_id=episode_id))  # the episode's result need not wait

    async def call(self, **request: Any) -> host_pb2.Reply:
        if self.failure:
            raise HostLost(self.failure)
        if not self._waiting:
            self._heard = time.monotonic()
        number = self._post(**request)
        future = self._waiting[number] = asyncio.get_running_loop().create_future()
        try:
            reply: host_pb2.Reply = await future
        finally:
            del self._waiting[number]
        match reply.WhichOneof("result"):
            case "fault":
                raise EnvironmentFault(reply.fault)
            case "action_fault":
                raise ActionFault(reply.action_fault)
        return reply

    async def close(self) -> None:
        self._fail("an environment host was lost")
        for task in self._tasks:
            task.cancel()
        await self._channel.close()

    def _post(self, **request: Any) -> int:
        self._outbox.put_nowait(host_pb2.Call(id=(number := next(self._numbers)), **request))
        return number

    async def _send(self) -> None:
        with contextlib.suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):  # `_receive` learns why
            while True:
                await self._stream.write(host_pb2.Calls(calls=await messages.batch(self._outbox)))

    async def _receive(self) -> None:
        cause = "it hung up"
        try:
            async for message in self._stream:
                self._heard = time.monotonic()
                for reply in message.replies:
                    if (future := self._waiting.get(reply.id)) and not future.done():
                        future.set_result(reply)
        except grpc.aio.AioRpcError as error:
            cause = error.details()
        self._fail(f"an environment host failed: {cause}")

    async def _watch(self) -> None:
        while not self._waiting or time.monotonic() - self._heard < self._timeout:
            await asyncio.sleep(self._timeout / 16)
        self._fail(f"an environment host gave no reply within run.stall_seconds ({self._timeout:g})")

    def _fail(self, failure: str) -> None:
        self.failure = self.failure or failure
        for future in self._waiting.values():
            if not future.done():
                future.set_exception(HostLost(self.failure))


class RemoteSession:
    def __init__(self, client: HostClient, episode_id: str) -> None:
        self._client, self._episode_id = client, episode_id
        self._steps = 0

    async def reset(self, task_id: str) -> str:
        return (
            await self._client.call(reset=pb.ResetRequest(episode_id=self._episode_id, task_id=task_id))
        ).task

    async def copy(self, source: RemoteSession) -> None:
        """In place of `reset`."""
        await self._client.call(
            copy=host_pb2.CopyRequest(episode_id=self._episode_id, source_id=source._episode_id)
        )

    async def step(self, action: str, is_answer: bool) -> Step:
        self._steps += 1
        request = pb.StepRequest(
            episode_id=self._episode_id, number=self._steps, action=action, is_answer=is_answer
        )
        return messages.step_of((await self._client.call(step=request)).step)
