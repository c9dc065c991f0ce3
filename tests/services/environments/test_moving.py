"""An episode whose host is lost."""

import asyncio

import pytest

from elision.rollout.envs.environment import EnvironmentFault
from elision.rollout.errors import RunError
from elision.services.peers import Hosts, Listing


async def test_it_goes_on_where_it_was_once_there_is_another_host(hosted, events):
    hosts = Hosts("moody", replays=True, seconds=30)
    await hosts.update(Listing({0: (await hosted()).endpoint}, [0]))
    async with hosts.session() as session:
        await session.reset("t")
        await session.step("a", False)
        await hosts.update(Listing({}, []))
        step = asyncio.create_task(session.step("b", False))
        await hosts.update(Listing({1: (await hosted()).endpoint}, [1]))
        assert (await step).observation == "t step 2"
    await hosts.update(Listing({}, []))
    assert [event for event in events() if event in ("a t", "b t")] == ["a t", "a t", "b t"]


@pytest.mark.parametrize(("replays", "cause"), [(False, "host was lost"), (True, "other observations")])
async def test_it_fails_where_a_replay_is_forbidden_or_differs(hosted, replays, cause):
    hosts = Hosts("moody", replays, seconds=30)
    await hosts.update(Listing({0: (await hosted()).endpoint}, [0]))
    async with hosts.session() as session:
        await session.reset("t")
        await hosts.update(Listing({1: (await hosted("Echo")).endpoint}, [1]))
        with pytest.raises(EnvironmentFault, match=cause):
            await session.step("a", False)
    await hosts.update(Listing({}, []))


async def test_the_wait_for_a_host_has_a_deadline():
    with pytest.raises(RunError, match="no host of moody was ready"):
        await Hosts("moody", replays=True, seconds=0.05).next()
