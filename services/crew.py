"""Roles of one kind, kept at a size: one that is lost is replaced, and one that must go is drained first."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from elision.rollout.errors import RoleLost, RunError, UsageError
from elision.services import progress
from elision.services.peers import RESEND_SECONDS, Listing
from elision.services.roles import PULSE_SECONDS, Role
from elision.services.supervisor import Restarts, Supervisor
from elision.services.waits import first, stall_deadline, together

_CLOSE_SECONDS = 10
_IDLE_PULSES = 3
"""Those who send it work need a moment to hear that it is leaving."""


@dataclass(eq=False)
class Member:
    number: int
    """No number is used twice."""
    role: Role
    contact: Any = None
    """How other roles reach it."""
    leaving: bool = False


class Crew:
    """`start` makes a new member fit for work, and returns its contact. `tend` then runs for all its life."""

    def __init__(
        self,
        supervisor: Supervisor,
        name: str,
        size: int,
        make: Callable[[str], Role],
        start: Callable[[Member], Awaitable[Any]],
        tend: Callable[[Member], Coroutine[Any, Any, None]] | None = None,
        closes: bool = False,
    ) -> None:
        """`name` has a `{}` for the member's number. Roles that have processes of their own need `closes`."""
        self.members: list[Member] = []
        self.title = name.replace(" {}", "", 1)
        self._supervisor, self._changes, self._name = supervisor, supervisor.changes, name
        self._make, self._start, self._tend, self._closes = make, start, tend, closes
        self._numbers, self._least, self._has_worked = itertools.count(), size, False
        supervisor.cleanup.push_async_callback(lambda: together(*map(self._dismiss, self.members)))
        self.resize(size)

    @property
    def staying(self) -> list[Member]:
        return [member for member in self.members if not member.leaving]

    @property
    def working(self) -> list[Member]:
        return [member for member in self.members if member.role.started and not member.role.is_lost]

    @property
    def open(self) -> list[Member]:
        """Those that take new work. One that is leaving does only while no other can."""
        return [member for member in self.working if not member.leaving] or self.working

    def listing(self) -> Listing:
        return Listing({m.number: m.contact for m in self.working}, [m.number for m in self.open])

    async def changed(self, listing: Listing) -> None:
        """Returns when that is out of date, or is due to be sent again."""
        await first(asyncio.sleep(RESEND_SECONDS), self._changes.until(lambda: self.listing() != listing))

    def resize(self, size: int) -> None:
        for member in sorted(self.staying, key=lambda m: (not m.role.started, m.number))[size:]:
            member.leaving = True
        while len(self.staying) < size:
            self._add(Restarts(self._supervisor))
        self._changes.notify()

    def withdraw_requests(self) -> None:
        """Give up the members above the first size that have no room yet."""
        for member in self.staying[self._least :]:
            if not member.role.pulse:
                member.leaving = True
                member.role.stop()

    def replace(self, member: Member) -> None:
        """At once, and through no fault of its own."""
        if not member.leaving:
            self._add(Restarts(self._supervisor))
        member.leaving = True
        member.role.stop()

    async def idlest(self) -> Member:
        async with stall_deadline(self._supervisor.config.run.stall_seconds, f"no {self.title} was ready"):
            return min(await self._changes.until(lambda: self.open), key=lambda m: m.role.open_calls)

    async def call(self, method: str, *args: Any, patient: bool = False) -> Any:
        """Call any member, and another if that is lost."""
        while True:
            member = await self.idlest()
            with contextlib.suppress(RoleLost):
                return await member.role.call(method, *args, patient=patient)

    async def tell(self, method: str, *args: Any) -> None:
        """Call every working member. A new one must learn the same from `start`."""

        async def tell(member: Member) -> None:
            with contextlib.suppress(RoleLost):
                await member.role.call(method, *args)

        await together(*map(tell, self.working))

    def _add(self, restarts: Restarts) -> None:
        number = next(self._numbers)
        self.members.append(member := Member(number, self._make(self._name.replace("{}", str(number), 1))))
        self._supervisor.spawn(self._keep(member, restarts))

    async def _keep(self, member: Member, restarts: Restarts) -> None:
        try:
            await first(member.role.watch(), self._live(member, restarts), self._drain(member))
        except RoleLost as loss:
            if not member.leaving:
                member.leaving = True
                restarts.lost(member.role, loss)
                self._add(restarts)
        self._changes.notify()
        await self._dismiss(member)
        self.members.remove(member)
        self._supervisor.log("ended", member.role)
        self._changes.notify()

    async def _live(self, member: Member, restarts: Restarts) -> None:
        await asyncio.sleep(restarts.pause_seconds)
        try:
            member.contact = await self._start(member)
        except UsageError as error:
            if not self._has_worked:
                raise
            raise member.role.stop(f"could not start: {error}") from None  # the same settings have worked
        member.role.started = self._has_worked = True
        restarts.started()
        self._supervisor.log("started", member.role)
        self._changes.notify()
        await (self._tend(member) if self._tend else asyncio.Future())

    async def _drain(self, member: Member) -> None:
        """Returns once the member is to leave, and has finished what it holds."""
        role, supervisor = member.role, self._supervisor
        await self._changes.until(lambda: member.leaving or supervisor.must_move(role))
        if not member.leaving:
            progress.say(f"The node of {role.name} is going away, so it hands over")
            supervisor.log("moving", role)
            member.leaving = True
            self._add(Restarts(supervisor))
            self._changes.notify()
        idle, deadline = 0, time.monotonic() + supervisor.config.run.stall_seconds
        while role.started and idle < _IDLE_PULSES and time.monotonic() < deadline:
            await asyncio.sleep(PULSE_SECONDS)
            busy = member in self.open or role.open_calls or (role.pulse and role.pulse.work.open)
            idle = 0 if busy else idle + 1

    async def _dismiss(self, member: Member) -> None:
        if self._closes and member.role.started:
            with contextlib.suppress(RunError, TimeoutError):
                await asyncio.wait_for(member.role.call("close"), _CLOSE_SECONDS)
        member.role.stop()
