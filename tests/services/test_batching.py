import asyncio
from operator import attrgetter

import pytest

from elision.rollout.errors import RoleLost
from elision.services.batching import Inbox, Outbox


class Sleeper:
    """A role, with the calls that reach it."""

    def __init__(self):
        self.inbox, self.messages, self.cancelled = Inbox(self.sleep, 60), 0, []

    async def sleep(self, seconds, value):
        try:
            await asyncio.sleep(seconds)
        except asyncio.CancelledError:
            self.cancelled.append(value)
            raise
        if isinstance(value, Exception):
            raise value
        return value

    async def call(self, method, *arguments):
        self.messages += 1
        await asyncio.sleep(0.001)
        return await attrgetter(method)(self)(*arguments)


async def test_each_caller_gets_its_own_results_in_few_messages():
    role = Sleeper()
    outboxes = Outbox(role.call), Outbox(role.call)
    assert await asyncio.gather(*(outboxes[n % 2].call(0, n) for n in range(1000))) == list(range(1000))
    assert role.messages < 20


async def test_a_call_made_as_the_last_one_ends_is_answered():
    outbox = Outbox(Sleeper().call)
    assert [await asyncio.wait_for(outbox.call(0, n), 5) for n in range(20)] == list(range(20))


async def test_a_quick_call_does_not_wait_for_a_slow_one_which_can_be_cancelled():
    role = Sleeper()
    outbox, before = Outbox(role.call), asyncio.all_tasks()
    slow = asyncio.create_task(outbox.call(600, "slow"))
    assert await outbox.call(0, "quick") == "quick"
    slow.cancel()
    async with asyncio.timeout(5):
        while asyncio.all_tasks() != before:  # nothing is left waiting, on either side
            await asyncio.sleep(0.01)
    assert role.cancelled == ["slow"]


async def test_a_failure_reaches_every_open_call():
    outbox = Outbox(Sleeper().call)
    waiting = asyncio.create_task(outbox.call(600, "slow"))
    for call in (outbox.call(0, RoleLost("it broke")), waiting):
        with pytest.raises(RoleLost, match="it broke"):
            await call
