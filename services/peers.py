"""The roles that a rollout worker or the gateway calls, as they come and go."""

import contextlib
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NamedTuple

from elision.rollout.envs.environment import ActionFault, EnvironmentFault, Step
from elision.rollout.errors import RoleLost
from elision.services.environments.client import HostClient, HostLost, RemoteSession
from elision.services.environments.replay import Record, repeats
from elision.services.roles import Role
from elision.services.rpc import Endpoint
from elision.services.waits import Changes, stall_deadline

RESEND_SECONDS = 2.0
"""A peer that was given up here is tried again when the next listing still has it."""
_MAX_MOVES = 16

type Choice = Callable[[list[int]], contextlib.AbstractContextManager[int]]


class Listing(NamedTuple):
    contacts: dict[int, Any]
    open: list[int]
    """The members that take new work. The others finish what they hold."""


class Roster(NamedTuple):
    generators: Listing
    hosts: dict[str, Listing]
    buffer: Endpoint | None


class Roles:
    def __init__(self, title: str, seconds: float, tries: int | None = None) -> None:
        """`tries` limits how many a call may lose, where the call could be what kills them."""
        self.by_number: dict[int, Role] = {}
        self._title, self._seconds, self._tries = title, seconds, tries
        self._open: list[int] = []
        self._changes = Changes()

    @property
    def open(self) -> list[int]:
        return [number for number in self._open if not self.by_number[number].is_lost]

    def update(self, listing: Listing) -> None:
        known, self.by_number, self._open = self.by_number, dict(listing.contacts), listing.open
        for number, role in known.items():
            if number not in self.by_number:
                role.give_up("was lost")
            elif not role.is_lost:
                self.by_number[number] = role
        self._changes.notify()

    async def call(self, choose: Choice, method: str, *args: Any) -> Any:
        return await self.use(choose, lambda role: role.call(method, *args))

    async def use[T](self, choose: Choice, call: Callable[[Role], Awaitable[T]]) -> T:
        """Call the one that `choose` picks among the open ones, and another if that is lost."""
        lost = set[int]()
        while True:
            if not (numbers := self.open):
                async with stall_deadline(self._seconds, f"no {self._title} was ready"):
                    numbers = await self._changes.until(lambda: self.open)
            try:
                with choose(numbers) as number:
                    return await call(self.by_number[number])
            except RoleLost:
                lost.add(number)
                if len(lost) == self._tries:
                    raise


class Hosts:
    """Those of one environment."""

    def __init__(self, label: str, replays: bool, seconds: float) -> None:
        self._label, self._replays, self._seconds = label, replays, seconds
        self._clients: dict[int, HostClient] = {}
        self._open: list[int] = []
        self._turn = 0
        self._changes = Changes()

    async def update(self, listing: Listing) -> None:
        known = self._clients
        sound = {number: client for number, client in known.items() if not client.failure}
        self._clients = {
            number: sound.get(number) or HostClient(endpoint, self._seconds)
            for number, endpoint in listing.contacts.items()
        }
        self._open = listing.open
        self._changes.notify()
        for number, client in known.items():
            if self._clients.get(number) is not client:
                await client.close()

    async def close(self) -> None:
        await self.update(Listing({}, []))

    async def next(self) -> HostClient:
        async with stall_deadline(self._seconds, f"no host of {self._label} was ready"):
            clients = await self._changes.until(
                lambda: [self._clients[number] for number in self._open if not self._clients[number].failure]
            )
        self._turn += 1
        return clients[self._turn % len(clients)]

    @contextlib.asynccontextmanager
    async def session(self) -> AsyncIterator[MovingSession]:
        session = MovingSession(self, self._replays)
        try:
            yield session
        finally:
            session.close()


class MovingSession:
    """When its host is lost the episode is replayed on another, and goes on if it sees the same there."""

    def __init__(self, hosts: Hosts, replays: bool) -> None:
        self._hosts, self._replays = hosts, replays
        self._record: Record = []
        self._client: HostClient | None = None
        self._episode_id = ""

    async def reset(self, task_id: str) -> str:
        return str(await self._call("reset", task_id))

    async def step(self, action: str, is_answer: bool) -> Step:
        step: Step = await self._call("step", action, is_answer)
        return step

    def close(self) -> None:
        if self._client:
            self._client.end(self._episode_id)

    async def _call(self, method: str, *arguments: Any) -> Any:
        moves = 0
        while True:
            try:
                if not self._client:
                    await self._move()
                result = await self._ask(method, *arguments)
            except HostLost:
                self._client, moves = None, moves + 1
                if moves == _MAX_MOVES or (self._record and not self._replays):
                    raise
            else:
                self._record.append((method, arguments, result))
                return result

    async def _move(self) -> None:
        self._client, self._episode_id = await self._hosts.next(), uuid.uuid4().hex
        self._session = RemoteSession(self._client, self._episode_id)
        with contextlib.suppress(ActionFault):  # it did not break the first time
            if await repeats(self._ask, self._record):
                return
        raise EnvironmentFault("its host was lost, and a replay gave other observations")

    async def _ask(self, method: str, *arguments: Any) -> Any:
        return await getattr(self._session, method)(*arguments)
