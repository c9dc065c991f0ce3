import asyncio
from dataclasses import replace

import pytest

from elision.rollout.envs import Step
from elision.rollout.envs.instance import Instance
from elision.services.environments.client import HostClient, HostLost
from elision.services.environments.host import BadCall
from tests.environments import Echo
from tests.services.environments.waiting import gone, until


@pytest.mark.parametrize("name", ["Echo", "AsyncEcho"])
async def test_one_host_keeps_a_thousand_episodes_apart(hosted, name):
    client, everyone = (await hosted(name)).client, asyncio.Barrier(1000)

    async def play(number):
        async with client.session(str(number)) as session:
            step = Step(await session.reset(f"train-{number}"))
            await everyone.wait()
            while not step.done:
                step = await session.step(step.observation.split()[-1], False)
            return step.reward

    assert await asyncio.gather(*map(play, range(1000))) == [1.0] * 1000


async def test_a_step_that_is_sent_twice_is_applied_once(hosted, events):
    host = (await hosted()).host
    await host.reset("e", "t")
    early, again = host.step("e", 1, "slow", False), host.step("e", 1, "slow", False)
    with pytest.raises(BadCall, match="has not returned"):
        host.step("e", 2, "b", False)
    assert (
        await early
        == await again
        == await host.step("e", 1, "slow", False)
        == Step("t step 1", 0.25, False, False)
    )
    await host.step("e", 2, "b", False)
    with pytest.raises(BadCall, match="the next step is 3"):
        host.step("e", 1, "slow", False)
    assert events() == ["reset t", "slow t", "b t"]


async def test_an_answer_ends_the_episode_with_the_reward_earned(hosted):
    async with (await hosted()).client.session("e") as session:
        await session.reset("t")
        await session.step("x", False)
        assert await session.step("x", True) == Step("", 0.25, True, False)


async def test_a_slow_step_holds_up_no_other_episode(hosted):
    play = (await hosted()).play
    slow = [asyncio.create_task(play(f"slow-{number}", "hang")) for number in range(50)]
    assert (await play("quick", *"abcd"))[-1].done
    assert not any(task.done() for task in slow)
    for task in slow:
        task.cancel()


async def test_past_its_capacity_episodes_wait_their_turn(hosted, events):
    play = (await hosted(options={"capacity": 2})).play
    await asyncio.gather(*(play(str(number), "a", "b") for number in range(9)))
    held = most = 0
    for event in events():
        held += event.startswith("reset") - event.startswith("close")
        most = max(most, held)
    assert most == 2


async def test_a_long_wait_in_line_is_no_stall_and_a_silent_host_is(hosted):
    play = (await hosted(options={"capacity": 1}, stall=2.5)).play
    assert all(await asyncio.gather(*(play(str(number), "slow") for number in range(4))))
    with pytest.raises(HostLost, match=r"no reply within run\.stall_seconds \(2\.5\)"):
        await play("t", "hang")


def test_close_may_rely_on_reset_and_follows_one_that_was_late():
    class Holder(Echo):
        def reset(self, task_id):
            instance.close()  # as a missed deadline does
            self.held = held
            return ""

        def close(self):
            self.held.clear()

    held = ["a connection"]
    Instance(Holder()).close()
    instance = Instance(environment := Holder())
    environment.held = []
    instance.reset("t")
    instance.close()
    assert held == []


async def test_abandoned_episodes_are_closed(hosted, events):
    served = await hosted()
    cancelled = asyncio.create_task(served.play("cancelled", "slow"))
    await served.host.reset("idle", "idle")
    await until(lambda: "slow cancelled" in events())
    cancelled.cancel()
    await until(lambda: "close cancelled" in events())

    served.host.close_idle(100)
    await served.host.step("idle", 1, "a", False)
    served.host.close_idle(0)
    await until(lambda: "close idle" in events())

    async with served.client.session("orphan") as session:
        await session.reset("orphan")
        await served.client.close()
        await until(lambda: "close orphan" in events())


async def test_nothing_that_an_environment_started_outlives_its_host(hosted, events):
    served = await hosted()
    await served.host.reset("e", "t")
    pids = [
        (await served.host.step("e", n, action, False)).observation
        for n, action in [(1, "pid"), (2, "child")]
    ]
    assert not any(map(gone, pids))
    await served.host.stop()
    await until(lambda: all(map(gone, pids)))
    assert events()[-1] == "close t"


async def test_a_call_without_the_token_is_refused(hosted):
    stranger = HostClient(replace((await hosted()).endpoint, token="guess"), 10)
    await until(lambda: stranger.failure)  # gRPC loses the cause of a refusal that crosses a write
    with pytest.raises(HostLost, match="token"):
        async with stranger.session("e") as session:
            await session.reset("t")
    await stranger.close()
