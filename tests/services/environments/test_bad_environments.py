"""A bad environment costs only its own episodes, and the agent pays only for what it broke."""

import asyncio

import pytest

from elision.rollout.envs.environment import ActionFault, EnvironmentFault
from elision.services.environments import process
from tests.services.environments.waiting import gone, until


def observations(steps):
    return [step.observation for step in steps]


@pytest.mark.parametrize(
    ("action", "fault", "cause"),
    [
        ("nan", EnvironmentFault, "from 0 to 1, not nan"),
        ("tuple", EnvironmentFault, "must return a Step, not tuple"),
        ("none", EnvironmentFault, "must be text, not NoneType"),
        ("flood", ActionFault, "100,000,000 characters, and the limit is 1,000,000"),
        ("raise", ActionFault, r"(?s)in act\n.*ZeroDivisionError"),
        ("hang", ActionFault, r"(?s)no reply in 2 s.*time.sleep\(1000\)"),
        ("spin", ActionFault, "no reply in 2 s"),
        ("freeze", ActionFault, "frozen|no reply"),
        ("segfault", ActionFault, "(?s)Segmentation fault.*in act"),
        ("exit", ActionFault, "exited with code 3"),
        ("gorge", ActionFault, r"the limit \(env.memory_gb\) is 0.35"),
    ],
)
async def test_a_bad_step_ends_its_own_episode_and_no_other(
    hosted, events, monkeypatch, action, fault, cause
):
    monkeypatch.setattr(process, "_ANSWER_SECONDS", 1)
    served = await hosted(timeout_seconds=2, memory_gb=0.35)
    await served.play("sound", "a")
    async with served.client.session("idle") as idle:
        await idle.reset("idle")
        await idle.step("a", False)
        others = [asyncio.create_task(served.play(f"busy-{n}", "a", "slow", "b")) for n in range(3)]
        await until(lambda: sum(event.startswith("slow") for event in events()) == 3)
        with pytest.raises(EnvironmentFault, match=cause) as caught:
            await served.play("bad", "a", action)
        assert caught.type is fault
        assert (await idle.step("b", False)).observation == "idle step 2"
    for number, steps in enumerate(await asyncio.gather(*others)):
        assert observations(steps) == [f"busy-{number} step {step}" for step in (1, 2, 3)]
    assert (await served.play("later", *"abcd"))[-1].reward == 1


@pytest.mark.parametrize("action", ["raise", "segfault", "hang"])
async def test_after_one_crash_the_episode_is_replayed_and_goes_on(hosted, events, action):
    steps = await (await hosted(timeout_seconds=1)).play("t", "a", f"once {action}", "b")
    assert observations(steps) == ["t step 1", "t step 2", "t step 3"]
    assert [event for event in events() if event != "close t"] == [
        "reset t",
        "a t",
        f"once {action} t",
    ] * 2 + ["b t"]


@pytest.mark.parametrize(
    ("options", "first", "cause"),
    [({}, "chance", "other observations"), ({"replays": False}, "a", "ZeroDivision")],
)
async def test_an_episode_that_cannot_be_replayed_is_dropped_and_not_blamed(
    hosted, events, options, first, cause
):
    play = (await hosted(options=options)).play
    await play("sound", "a")
    with pytest.raises(EnvironmentFault, match=cause) as caught:
        await play("t", first, "once raise")
    assert caught.type is EnvironmentFault
    assert events().count("once raise t") == 1


async def test_the_agent_is_not_blamed_for_an_outage(hosted, tmp_path):
    play = (await hosted(options={"broken_while": str(tmp_path / "down")})).play
    await play("sound", "a")
    (tmp_path / "down").touch()
    with pytest.raises(EnvironmentFault, match="the database is down") as caught:
        await play("t", "a")
    assert caught.type is EnvironmentFault


async def test_an_episode_that_only_answered_does_not_vouch_for_tool_calls(hosted, tmp_path):
    served = await hosted(options={"broken_while": str(tmp_path / "down")})
    (tmp_path / "down").touch()
    await served.host.reset("answers", "t")
    await served.host.step("answers", 1, "a guess", True)
    await served.host.close("answers")
    with pytest.raises(EnvironmentFault, match="the database is down") as caught:
        await served.play("t", "a")
    assert caught.type is EnvironmentFault


async def test_each_step_of_an_expert_has_a_deadline_of_its_own(hosted):
    host = (await hosted("Scripted", timeout_seconds=1.8)).host
    assert len((await host.demonstrate("slow", 3)).steps) == 3
    with pytest.raises(EnvironmentFault, match=r"no reply in 1\.8 s"):
        await host.demonstrate("hang", 1000)


async def test_a_server_that_stays_full_fails_all_who_wait_at_one_deadline(hosted):
    play = (await hosted("Full", timeout_seconds=1)).play
    async with asyncio.timeout(15):
        ends = await asyncio.gather(*(play(str(number)) for number in range(30)), return_exceptions=True)
    assert set(map(str, ends)) == {"no room"}


async def test_a_stuck_thread_ends_with_its_process_and_its_episode_is_closed(hosted, events):
    play = (await hosted(options={"replays": False}, timeout_seconds=0.5)).play
    [pid] = observations(await play("first", "pid"))
    with pytest.raises(EnvironmentFault, match="no reply"):
        await play("stuck", "spin")
    await until(lambda: gone(pid))
    assert "close stuck" in events()


async def test_a_leak_is_shed_between_episodes_and_costs_none_of_them(hosted):
    play = (await hosted(options={"replays": False}, memory_gb=0.4)).play
    pids = []
    for number in range(12):
        pids += observations(await play(str(number), "leak", "pid"))[1:]
        await asyncio.sleep(0.3)
    assert 1 < len(set(pids)) < 6
    assert gone(pids[0])


async def test_a_frozen_process_is_given_up_long_before_the_deadline(hosted, events):
    served = await hosted(timeout_seconds=1000)
    async with served.client.session("other") as other:
        await other.reset("other")
        await other.step("a", False)
        await served.host.reset("bad", "bad")
        await asyncio.sleep(1)
        served.host.step("bad", 1, "once freeze", False)
        await until(lambda: "once freeze bad" in events())
        assert (await other.step("b", False)).observation == "other step 2"
