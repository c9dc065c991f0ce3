"""The calling sides of the buffer service."""

import asyncio
import contextlib
from collections.abc import Iterable
from itertools import groupby

import grpc

from elision.protos import buffer_pb2 as pb
from elision.protos.buffer_pb2_grpc import BufferStub
from elision.rollout.episode import Group
from elision.rollout.errors import RoleLost, RunError
from elision.services.batching import take_ready
from elision.services.buffer import records
from elision.services.rpc import Endpoint
from elision.services.waits import Changes, Lifeline, stall_deadline

_QUEUE = 1024
_LINGER_SECONDS = 0.1
_REFUSALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.RESOURCE_EXHAUSTED)

type _Entry = records.Record | int
"""A record, or the id of a group to close after the records before it."""


class BufferUnreachable(RunError):
    """Its successor can answer the same call."""


class TurnWriter:
    """Streams records to the buffer in batches, since a batch costs far more than a record in it.

    A record lingers briefly for others, unless a group is closing or the queue is full. What a lost buffer
    did not acknowledge is sent to its successor, so episodes go on meanwhile.
    """

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._link: _Link | None = None
        self._queue: asyncio.Queue[_Entry] = asyncio.Queue(_QUEUE)
        self._written = self._acknowledged = 0
        self._changes = Changes()
        self._urgent = asyncio.Event()
        self._failure: RunError | None = None
        self._sender = asyncio.create_task(self._send())

    async def connect(self, endpoint: Endpoint | None) -> None:
        """To the buffer that there is now, if any."""
        old = self._link
        if old and old.endpoint == endpoint and not old.lifeline.cause:
            return
        self._link = _Link(endpoint) if endpoint else None
        self._changes.notify()
        if old:
            old.lifeline.cut("the buffer was replaced")
            await old.channel.close()

    async def write(self, record: _Entry) -> None:
        """Queue a record. This waits only while the buffer is behind."""
        if self._queue.full():
            self._urgent.set()
        try:
            await self._queue.put(record)
        except asyncio.QueueShutDown:
            raise self._failure or RunError("the stream to the buffer is closed") from None
        self._written += 1

    async def close_group(self, group_id: int) -> None:
        """Close a group, once everything written so far is on the buffer's disk."""
        await self.write(group_id)
        written = self._written
        self._urgent.set()
        await self._changes.until(lambda: self._acknowledged >= written or bool(self._failure))
        if self._failure:
            raise self._failure

    async def _send(self) -> None:
        while not self._failure:
            batch = [await self._queue.get()]
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._urgent.wait(), _LINGER_SECONDS)
            batch += take_ready(self._queue, _size, records.BATCH_SIZE)
            if self._queue.empty():
                self._urgent.clear()
            try:
                await self._deliver(_message(batch))
                self._acknowledged += len(batch)
            except Exception as error:
                self._failure = error if isinstance(error, RunError) else RunError(repr(error))
                self._queue.shutdown(immediate=True)
            self._changes.notify()

    async def _deliver(self, message: pb.Records) -> None:
        async with stall_deadline(self._timeout, "the buffer took no turns"):
            while True:
                link = await self._changes.until(
                    lambda: None if not self._link or self._link.lifeline.cause else self._link
                )
                try:
                    async with link.lifeline.hold():
                        return await link.append(message)
                except grpc.aio.AioRpcError as error:
                    if error.code() in _REFUSALS:
                        raise RunError(f"the buffer refused a call: {error.details()}") from None
                except RoleLost, EOFError:
                    pass
                link.lifeline.cut("the buffer hung up")


def _size(entry: _Entry) -> int:
    return 0 if isinstance(entry, int) else records.size(entry)


def _message(batch: list[_Entry]) -> pb.Records:
    closed = [entry for entry in batch if isinstance(entry, int)]
    rest = [entry for entry in batch if not isinstance(entry, int)]
    return pb.Records(arrow=records.to_bytes(records.encode(rest)) if rest else b"", closed_groups=closed)


class _Link:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint, self.channel, self.lifeline = endpoint, endpoint.channel(), Lifeline()
        self._stream = BufferStub(self.channel).Append(metadata=endpoint.metadata)

    async def append(self, message: pb.Records) -> None:
        with contextlib.suppress(asyncio.InvalidStateError):  # the read learns why
            await self._stream.write(message)
        if await self._stream.read() is grpc.aio.EOF:
            raise EOFError


async def take(endpoint: Endpoint, step: int, timeout: float) -> list[bytes]:
    async with endpoint.channel() as channel:
        stream = BufferStub(channel).Take(
            pb.TakeRequest(step=step), metadata=endpoint.metadata, timeout=timeout
        )
        try:
            return [message.arrow async for message in stream]
        except grpc.aio.AioRpcError as error:
            raise BufferUnreachable(f"the buffer gave no batch: {error.details()}") from None


def groups_in(taken: Iterable[bytes]) -> list[Group]:
    episodes = records.episodes(map(records.from_bytes, taken))
    return [list(group) for _, group in groupby(episodes, lambda episode: episode.group_id)]
