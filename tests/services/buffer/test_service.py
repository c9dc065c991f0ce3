import asyncio
from dataclasses import replace

import grpc
import pytest

from elision.protos.buffer_pb2 import Records
from elision.protos.buffer_pb2_grpc import BufferStub, add_BufferServicer_to_server
from elision.rollout.errors import RunError
from elision.services import rpc
from elision.services.buffer import client
from elision.services.buffer.server import BufferServicer
from tests.episodes import episode_of


@pytest.fixture
async def service(open_buffer):
    buffer = open_buffer()
    server, endpoint = await rpc.serve(
        add_BufferServicer_to_server, BufferServicer(buffer), "127.0.0.1", "token"
    )
    yield buffer, server, endpoint
    await server.stop(None)


async def stream(writer, episode):
    for index in (*range(len(episode.turns)), None):
        await writer.write((episode, index))


async def writer_to(endpoint, timeout=10):
    await (writer := client.TurnWriter(timeout)).connect(endpoint)
    return writer


async def test_turns_stream_in_through_a_small_queue_and_come_out_as_scored_groups(service, monkeypatch):
    monkeypatch.setattr(client, "_QUEUE", 2)
    buffer, _, endpoint = service
    await buffer.admit()
    writer = await writer_to(endpoint)
    episodes = [
        episode_of([([1] * (2 * t + 1), [1]) for t in range(turns)], name=str(turns)) for turns in (5, 9)
    ]
    await asyncio.gather(*(stream(writer, episode) for episode in episodes))
    await writer.close_group(0)
    await buffer.form(1)
    [group] = client.groups_in(await client.take(endpoint, 1, 10))
    assert [len(episode.turns) for episode in group] == [5, 9]
    assert group[0].omission_reward == 1 > group[1].omission_reward > 0


async def test_without_the_token_nothing_is_written(service):
    buffer, _, endpoint = service
    writer = await writer_to(replace(endpoint, token="guess"))
    await stream(writer, episode_of([([1], [2])]))
    with pytest.raises(RunError, match="token"):
        await writer.close_group(0)
    assert buffer.received_tokens == 0
    with pytest.raises(RunError, match="token"):
        await client.take(replace(endpoint, token=""), 1, 10)


async def test_what_a_lost_buffer_wrote_and_did_not_acknowledge_counts_once(
    service, open_buffer, monkeypatch
):
    old, _, endpoint = service
    await old.admit()
    append, written = old.append, asyncio.Event()

    def write_and_fail(batch):
        append(batch)
        written.set()
        raise OSError("the disk is gone")

    monkeypatch.setattr(old, "append", write_and_fail)
    writer = await writer_to(endpoint)
    for name in "ab":
        await stream(writer, episode_of([([1], [2]), ([1, 2, 3], [4])], name=name))
    closing = asyncio.create_task(writer.close_group(0))
    await written.wait()
    new = open_buffer(playing=[0])
    server, endpoint = await rpc.serve(
        add_BufferServicer_to_server, BufferServicer(new), "127.0.0.1", "token"
    )
    await writer.connect(endpoint)
    await closing
    await server.stop(None)
    await new.form(1)
    assert [(episode.episode_id, len(episode.turns)) for episode in new.take(1)] == [("a", 2), ("b", 2)]
    assert new.books.tally(1)["admitted"] == 2


async def test_a_buffer_that_is_gone_is_named(service):
    _, server, endpoint = service
    await server.stop(None)
    writer = await writer_to(endpoint, 0.3)
    await stream(writer, episode_of([([1], [2])]))
    with pytest.raises(RunError, match="the buffer took no turns"):
        await writer.close_group(0)


async def test_a_message_past_the_limit_is_refused(service):
    buffer, _, endpoint = service
    async with grpc.aio.insecure_channel(endpoint.address) as channel:  # with no limit of its own
        stream = BufferStub(channel).Append(
            [Records(arrow=bytes(rpc.MAX_MESSAGE_BYTES))], metadata=endpoint.metadata
        )
        assert await stream.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
    assert buffer.received_tokens == 0
