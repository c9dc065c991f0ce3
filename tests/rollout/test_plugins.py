import pytest

from elision.rollout import context, plugins
from elision.rollout.errors import RunError, UsageError
from elision.rollout.rewards import Rewards
from elision.services.config.load import load
from tests.episodes import episode_of
from tests.plugins import Tunable

POLICY, REWARD = "context.policy=tests.plugins:", "algorithm.omission_reward=tests.plugins:"


def group_of(task_id):
    group = [episode_of([([1], [2])]) for _ in range(2)]
    group[0].task_id = task_id
    return group


def test_an_installed_package_can_name_its_policy_and_reward(tmp_path, monkeypatch, request):
    (package := tmp_path / "mine-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (package / "entry_points.txt").write_text(
        "[elision.context_policies]\ntunable = tests.plugins:Tunable\nkeep = tests.plugins:Choosy\n"
        "[elision.omission_rewards]\ntold = tests.plugins:Told\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    plugins.announced.cache_clear()
    request.addfinalizer(plugins.announced.cache_clear)
    assert context.create("tunable", {"share": 1, "start": 0, "words": ["a"]}) == Tunable(1, 0, ["a"])
    assert type(context.create("keep", {})) is context.ContextPolicy
    Rewards("told", mu=0.5).score(group := group_of("1 0.5"))
    assert [episode.reward for episode in group] == [1, 0.75]
    with pytest.raises(UsageError, match="did you mean 'told'"):
        Rewards("tolt")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("context.policy=nowhere:Policy", "cannot load the context policy 'nowhere:Policy': No module"),
        ("context.policy=mine.py:Policy", "'mine:Policy', not 'mine.py:Policy'"),
        ("context.policy=__main__:Policy", "a module of its own"),
        (f"{POLICY}Told", "not a subclass of elision.api.ContextPolicy"),
        (f"{POLICY}Tunable", "missing 1 required positional argument: 'share'"),
        (f"{POLICY}Tunable context.options.share=2", "share must be at most 1"),
        (f"{POLICY}Tunable context.options.share=half", "context.options.share must be a number"),
        (f"{POLICY}Tunable context.options.start=0.5", "context.options.start must be a whole number"),
        (f"{POLICY}Tunable context.options.shar=1", "did you mean 'share'"),
        (f"{POLICY}Undecorated context.options.window=1", "needs @dataclass"),
        (f"{POLICY}Undecorated algorithm.sampling=partial", "trains only turns that omit"),
        ("algorithm.omission_reward=cots", "unknown omission reward 'cots': did you mean 'cost'"),
        (f"{REWARD}Choosy", "not a subclass of elision.api.OmissionReward"),
        (f"{REWARD}Unfinished", "lacks the method score"),
        (f"{REWARD}Demanding", "cannot create the omission reward"),
    ],
)
def test_a_wrong_class_is_refused_with_the_config(words, message):
    with pytest.raises(UsageError, match=message):
        load("quickstart", words.split())


def test_a_policy_that_lets_the_agent_omit_keeps_dual_sampling():
    for name, sampling in (("Choosy", "dual"), ("Undecorated", "tree")):
        assert load("quickstart", [POLICY + name, "algorithm.sampling=dual"]).algorithm.sampling == sampling


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ("0 nan", r"must give 2 numbers from 0 to 1 .* and gave \[0.0, nan\]"),
        ("0 7", "from 0 to 1"),
        ("0", "must give 2 numbers"),
        ("0 zero", r"(?s)failed on the group 0, of the task 0 zero.*plugins.py.*ValueError"),
    ],
)
def test_a_reward_that_fails_scores_no_episode(scores, message):
    group = group_of(scores)
    with pytest.raises(RunError, match=message):
        Rewards("tests.plugins:Told").score(group)
    assert [episode.reward for episode in group] == [1, 1]
