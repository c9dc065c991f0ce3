"""The buffer as a role: tokens come and go over gRPC, and the controller steers it by actor calls."""

from collections.abc import AsyncIterator
from typing import Any

import grpc

from elision.protos import buffer_pb2 as pb
from elision.protos.buffer_pb2_grpc import add_BufferServicer_to_server
from elision.rollout.errors import RunError
from elision.rollout.rewards import Rewards
from elision.services import rpc
from elision.services.actor import Work
from elision.services.buffer import records
from elision.services.buffer.buffer import Assignment, Buffer, BufferSettings
from elision.services.buffer.staleness import Staleness
from elision.services.config.checks import prices
from elision.services.config.schema import Config
from elision.services.run_folder import RunFolder


class BufferServicer:
    """After a write has failed nothing more is taken, as it would land behind a torn one."""

    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer
        self.failure: OSError | RunError | None = None

    async def Append(
        self, requests: AsyncIterator[pb.Records], context: Any
    ) -> AsyncIterator[pb.Acknowledgement]:
        async for request in requests:
            try:
                if request.arrow and not self.failure:
                    self._buffer.append(records.from_bytes(request.arrow))
                if request.closed_groups and not self.failure:
                    self._buffer.close_groups(*request.closed_groups)
            except (OSError, RunError) as error:
                self.failure = error
            if self.failure:
                await context.abort(grpc.StatusCode.UNAVAILABLE, str(self.failure))
            yield pb.Acknowledgement()

    async def Take(self, request: pb.TakeRequest, context: Any) -> AsyncIterator[pb.Records]:
        for batch in records.encode_episodes(self._buffer.take(request.step)):
            yield pb.Records(arrow=records.to_bytes(batch))


class BufferRole:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._servicer: BufferServicer | None = None

    async def start(
        self, token: str, trained_steps: int, playing: list[int], thought_lengths: list[float]
    ) -> rpc.Endpoint:
        config, algorithm = self._config, self._config.algorithm
        settings = BufferSettings(
            Staleness(algorithm.groups_per_step, algorithm.max_staleness),
            Rewards(
                algorithm.omission_reward, algorithm.mu, prices(algorithm.prices), tuple(thought_lengths)
            ),
            algorithm.group_size,
            config.run.steps,
            config.buffer.capacity_tokens,
            config.buffer.straggler_seconds,
            prices(config.eval.prices),
            by_env=bool(config.env.mix),
            keep_bytes=config.buffer.keep_gb * 1e9,
        )
        self._buffer = Buffer(RunFolder(config.run.dir).shared().buffer, settings, trained_steps, playing)
        self._servicer = BufferServicer(self._buffer)
        self._server, endpoint = await rpc.serve_role(add_BufferServicer_to_server, self._servicer, token)
        return endpoint

    def work(self) -> Work:
        if not self._servicer:
            return Work()
        if self._servicer.failure:
            raise self._servicer.failure
        full = self._buffer.is_full
        return Work(load=full, doing={"holding a whole batch": float(full)})

    async def admit(self) -> Assignment:
        return await self._buffer.admit()

    async def release(self, group_id: int) -> None:
        self._buffer.release(group_id)

    async def retain(self, step: int) -> None:
        self._buffer.retain(step)

    async def skip(self, group_id: int) -> None:
        self._buffer.skip(group_id)

    async def form(self, step: int) -> tuple[dict[str, Any], list[int]]:
        return await self._buffer.form(step)

    async def new_version(self, step: int) -> int:
        return self._buffer.books.new_version(step)

    async def publish(self, version: int | None) -> None:
        self._buffer.publish(version)

    async def received_tokens(self) -> int:
        return self._buffer.received_tokens
