import gymnasium
import pytest

from elision.rollout import envs
from elision.rollout.envs.environment import EnvironmentFault
from elision.rollout.envs.instance import Instance
from elision.rollout.errors import UsageError


class Guess(gymnasium.Env):
    """Takes its settings as RLlib gives them. A wrong guess costs `cost`, and the right one earns 1."""

    observation_space = action_space = gymnasium.spaces.Text(100)

    def __init__(self, config=None):
        self.cost = (config or {}).get("cost", 0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number = str(self.np_random.integers(1000))
        return f"Say {self.number}", {}

    def step(self, action):
        right = action == self.number
        return "Yes" if right else "No", 1 if right else -self.cost, right, False, {"is_success": right}


NAME = "tests.rollout.envs.test_gymnasium:Guess"


def play(name, options, *wrong, task="0"):
    instance = Instance(envs.create(name, options))
    number = instance.reset(task).split()[-1]
    return number, [instance.step(action, False) for action in (*wrong, number)]


def test_a_task_is_a_seed_and_the_splits_share_none():
    about = Instance(envs.create(NAME, {"train_tasks": 3, "test_tasks": 2})).describe()
    assert (about.test, about.train) == (["0", "1"], ["2", "3", "4"])
    assert play(NAME, {})[0] == play(NAME, {})[0] != play(NAME, {}, task="1")[0]
    assert play(NAME, {}, "x")[1] == [envs.Step("No", 0, False, False), envs.Step("Yes", 1, True, True)]


def test_rewards_are_summed_and_scaled_and_never_clipped_unasked():
    _, steps = play(NAME, {"cost": 0.5, "reward_range": [-1, 1]}, "x")
    assert [(step.reward, step.success) for step in steps] == [(0.25, False), (0.75, True)]
    with pytest.raises(EnvironmentFault, match=r"set env\.options\.reward_range"):
        play(NAME, {"cost": 0.5}, "x")


def test_a_registered_id_brings_its_time_limit(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Guess-v0", Guess, max_episode_steps=2)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert envs.create("gym://Guess-v0", {}).max_turns == 2
    assert [step.done for step in play("gym://Guess-v0", {}, "x", "y")[1][:2]] == [False, True]


@pytest.mark.parametrize(
    ("name", "cause"), [("gym://CartPole-v1", "must be text"), ("gym://Nothing-v0", "cannot make")]
)
def test_what_is_not_a_text_environment_is_refused(name, cause):
    with pytest.raises(UsageError, match=cause):
        envs.create(name, {})
