import shutil

import pytest

from elision.rollout import envs
from elision.rollout.envs.sciworld import simulator
from elision.rollout.errors import UsageError
from tests.data import expert_share

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
OPTIONS = {"topics": ["find-non-living-thing", "use-thermometer"]}


@pytest.fixture(scope="module", autouse=True)
def no_jvm_is_left():
    yield
    while not simulator._idle.empty():
        simulator._idle.get().kill()


def test_without_java_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UsageError, match=r"needs Java.*openjdk"):
        envs.create("sciworld", {})


@needs_java
def test_the_expert_solves_one_task_after_another_on_one_jvm():
    assert expert_share("sciworld", OPTIONS, most=6) == 1
    assert simulator._idle.qsize() == 1


@needs_java
def test_progress_earns_reward_and_a_wrong_focus_ends_the_episode_at_zero():
    environment = envs.create("sciworld", {})
    assert "non-living thing" in environment.reset("find-non-living-thing/0")
    earned = 0
    while not earned:
        earned = environment.step(environment.expert().action).reward
    assert environment.step("reset task").reward == earned < 1
    environment.close()
    environment = envs.create("sciworld", {})
    environment.reset("boil/0")
    step = environment.step("focus on agent")
    assert (step.reward, step.done) == (0, True)
    environment.close()


@needs_java
def test_a_jvm_that_died_is_not_lent_again():
    environment = envs.create("sciworld", {})
    environment.reset("boil/0")
    environment._simulator._process.kill()
    with pytest.raises(Exception, match=r"(?i)java|calling"):
        environment.step("look around")
    environment.close()
    assert expert_share("sciworld", OPTIONS, most=1) == 1
