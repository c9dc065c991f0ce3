import asyncio
import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from elision.rollout.envs import Step
from elision.rollout.envs.environment import EnvironmentFault

PYTHON = os.environ.get("ELISION_TEST_OPENENV_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="needs ELISION_TEST_OPENENV_PYTHON, a Python with openenv")


@contextlib.contextmanager
def server(action):
    command = [PYTHON, Path(__file__).with_name("openenv_app.py"), action]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"openenv+http://127.0.0.1:{process.stdout.readline().strip()}"
        finally:
            process.kill()


@pytest.fixture(scope="module")
def url():
    with server("Say") as url:
        yield url


async def test_episodes_queue_for_a_server_with_room_for_one(url, hosted):
    play = (await hosted(url)).play
    played = await asyncio.gather(*(play(str(n), str(n), "wrong", str(n + 1)) for n in range(0, 60, 10)))
    for n, steps in zip(range(0, 60, 10), played, strict=True):
        halfway = Step(f"Say {n + 1}", 0.5, False, False)
        assert steps == [halfway, halfway, Step(f"Say {n + 2}", 1, False, True)]


async def test_the_servers_error_fails_the_episode(url, hosted):
    with pytest.raises(EnvironmentFault, match="no such sign"):
        await (await hosted(url)).play("0", "raise")


async def test_a_structured_action_is_json_and_a_wrong_one_gets_an_observation(hosted):
    with server("Add") as url:
        served = await hosted(url)
        assert '"number"' in served.host.description.instructions
        *wrong, right = await served.play("4", "four", '{"number": "x"}', "[4]", '{"number": 4}')
    assert all(step.observation.startswith("That action is not valid") for step in wrong)
    assert right.reward == 0.5
