"""The buffer as the controller sees it: one that is lost is opened again, and the call goes to that."""

import asyncio
import contextlib
from collections.abc import Collection
from typing import Any

from elision.services.buffer.client import BufferUnreachable
from elision.services.cluster import needs
from elision.services.crew import Crew, Member
from elision.services.learner_group import LearnerGroup
from elision.services.roles import Role
from elision.services.rpc import Endpoint
from elision.services.supervisor import Supervisor
from elision.services.waits import first, stall_deadline

_RETRY_SECONDS = 0.2


class BufferKeeper:
    def __init__(self, supervisor: Supervisor, token: str) -> None:
        self.playing: Collection[int] = ()
        """The groups that workers have, which a new buffer must not hand out again."""
        self._supervisor, self._token = supervisor, token
        self._config = config = supervisor.config
        self._thought_lengths: list[float] | None = None
        self._trained = 0
        self._serving: int | None = None
        self._opened: Member | None = None
        options = needs(config, config.buffer)
        self.crew = Crew(
            supervisor,
            "buffer {}",
            1,
            lambda name: Role(name, "buffer.server:BufferRole", config, **options),
            self._start,
        )

    async def open(self, trained_steps: int, thought_lengths: list[float]) -> None:
        """For a learner at this step. Nothing is admitted until the next `publish`."""
        self.roll_back(trained_steps)
        self._trained, self._thought_lengths = trained_steps, thought_lengths
        self._supervisor.changes.notify()
        await self.publish(None)

    def roll_back(self, trained_steps: int) -> None:
        """The batches before the last have left its memory, so a new buffer reads them from the log."""
        if trained_steps < self._trained:
            self._trained, self._serving = trained_steps, None
            if self._opened:
                self.crew.replace(self._opened)

    async def call(self, method: str, *args: Any, patient: bool = False) -> Any:
        return await self.crew.call(method, *args, patient=patient)

    async def publish(self, version: int | None) -> None:
        self._serving = version
        await self.call("publish", version)

    async def form(self, step: int) -> tuple[dict[str, Any], list[int]]:
        """Returns the batch's metrics, and the groups that were dropped as stale."""
        self._trained = step - 1
        stalled = "the rollout workers, generators and environments gave the learner no batch"
        async with stall_deadline(self._config.run.stall_seconds, stalled):
            formed: tuple[dict[str, Any], list[int]] = await self.call("form", step, patient=True)
        return formed

    async def deliver(self, learner: LearnerGroup, step: int) -> None:
        async def take(member: Member) -> bool:
            with contextlib.suppress(BufferUnreachable):
                lost = self._supervisor.changes.until(lambda: member.role.is_lost)
                await first(learner.ranks[0].call("take", member.contact, step), lost)
                return not member.role.is_lost
            return False

        async with stall_deadline(self._config.run.stall_seconds, "the learner could not reach the buffer"):
            while not await take(await self.crew.idlest()):
                await asyncio.sleep(_RETRY_SECONDS)

    async def _start(self, member: Member) -> Endpoint:
        role = member.role
        await role.build(self._config)
        await self._supervisor.changes.until(lambda: self._thought_lengths is not None)
        old, self._opened = self._opened, member
        if old:  # on a node that is going away, it has served until now
            self.crew.replace(old)
        endpoint: Endpoint = await role.call(
            "start", self._token, self._trained, list(self.playing), self._thought_lengths
        )
        await role.call("publish", self._serving)
        return endpoint
