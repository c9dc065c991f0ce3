import pytest

from elision.services import diagnosis, durable
from elision.services.stopwatch import Stopwatch

GENERATOR, SHOP = "waiting for a generator", "waiting for the environment shop"


def window(learner, episodes=None, cpu=0.1, host=None, step=0, stage="rl"):
    roles = {
        "learner": {"size": 1, "doing": learner},
        "rollout worker": {"size": 1, "doing": episodes or {}, "cpu": cpu},
        "host of shop": {"size": 1, "doing": {}, "cpu": 0.1} | (host or {}),
    }
    return {"time": 0, "seconds": 2, "step": step, "stage": stage, "roles": roles}


STARVED = {"learning": 0.4, "waiting for a batch": 0.6}


@pytest.mark.parametrize(
    ("seen", "role", "says"),
    [
        (
            window({"learning": 0.95, "waiting for a batch": 0.05}, {GENERATOR: 1}),
            "learner",
            "`learner.ranks`",
        ),
        (
            window(STARVED, {GENERATOR: 0.7, SHOP: 0.3}),
            "generator",
            "60% of the time for generators: raise `gen",
        ),
        (
            window(STARVED, {GENERATOR: 0.3, SHOP: 0.7}),
            "environment",
            "shop: raise `algorithm.max_staleness`",
        ),
        (window(STARVED, {SHOP: 1}, host={"cpu": 1}), "environment", "full, so raise `env.hosts`"),
        (window(STARVED, {SHOP: 1}, host={"doing": {"waiting for room": 0.5}}), "environment", "`capacity`"),
        (window(STARVED, {SHOP: 1}, cpu=0.99), "rollout worker", "`rollout.workers`"),
        (window(STARVED, {"waiting for the buffer": 1}), "buffer", "`run.dir`"),
        (window(STARVED, {"waiting for an external agent": 1}), "external agent", "more of them"),
        (window(STARVED), "rollout worker", "none is being played"),
        (window({"learning": 0.5, "saving a checkpoint": 0.5}), "checkpoints", "`run.checkpoint_every`"),
        (window({"learning": 0.5, "waiting for an evaluation": 0.5}), "evaluation", "`eval.every`"),
    ],
)
def test_the_bottleneck_comes_with_its_key(seen, role, says):
    found = diagnosis.bottleneck([seen], max_staleness=2)
    assert found.role == role
    assert says in found.message


def test_episodes_count_while_the_learner_waits_for_them():
    windows = [window({"learning": 1}, {GENERATOR: 1})] * 3 + [window({"waiting for a batch": 1}, {SHOP: 1})]
    assert diagnosis.bottleneck(windows, 2).role == "environment"
    assert "above 0" in diagnosis.bottleneck([window(STARVED, {GENERATOR: 1})], 0).message
    assert diagnosis.bottleneck([], 2) is None


def test_recent_covers_both_minutes_and_steps_of_rl():
    def covered(windows_per_step):
        windows = [window(STARVED, step=n // windows_per_step) for n in range(2000)]
        return len(diagnosis.recent(reversed([*windows, window({}, stage="evaluation")])))

    assert (covered(1), covered(100), covered(1500), covered(2000)) == (60, 600, 500, 2000)


def test_only_the_present_learner_and_settings_are_judged():
    def role(*windows):
        return diagnosis.bottleneck(diagnosis.recent(reversed(windows)), 2).role

    starved = [window(STARVED, {GENERATOR: 1}, step=step) for step in range(20)]
    assert role(*starved, *[window({}, step=20)] * 200) == "generator"
    resumed = window({}, stage="starting"), *[window({"waiting for a batch": 1}, {GENERATOR: 1}, step=20)] * 5
    assert role(*starved, *resumed, window({"learning": 1}, step=21)) == "learner"


def test_the_environments_of_a_mix_count_together():
    shares = {GENERATOR: 0.4, SHOP: 0.35, "waiting for the environment maze": 0.25}
    assert "environment shop" in diagnosis.bottleneck([window(STARVED, shares)], 2).message


SOUND = {"turns": 4, "unparsed_turns": 1, "truncated": 0.2, "groups_with_spread": 0.1, "pass_at_1": 0.3}


@pytest.mark.parametrize(
    ("changes", "kind", "says"),
    [
        ({"groups_with_spread": 0}, "no_spread", "easier tasks"),
        ({"groups_with_spread": 0, "pass_at_1": 1}, "no_spread", "harder tasks"),
        ({"unparsed_turns": 3}, "unparsed", "75% of the turns"),
        ({"truncated": 0.9}, "truncated", "`env.max_turns`"),
        ({"truncated": 0.9, "broke_environment": 0.8}, "truncated", "broke the environment"),
    ],
)
def test_learning_that_has_gone_wrong_is_named(changes, kind, says):
    faults = diagnosis.learning_faults([SOUND | changes] * 5)
    assert [name for name, text in faults.items() if text] == [kind]
    assert says in faults[kind]


def test_sound_learning_has_no_warning():
    flat = SOUND | {"groups_with_spread": 0}
    for steps in ([], [SOUND], [flat, SOUND, flat]):
        assert not any(diagnosis.learning_faults(steps).values())


def test_a_missing_role_and_many_drops_are_named():
    books, now = {"admitted": 100, "dropped": {"stale": 30, "failed": 2}}, window({}, host={"size": 0})
    assert diagnosis.supply_faults(books, now) == [
        "No host of shop is up",
        "32% of the episodes were dropped, mostly as `stale`",
    ]
    assert diagnosis.supply_faults({"admitted": 0, "dropped": {}}, now | {"stage": "cold start"}) == []


def test_a_stopwatch_divides_each_moment():
    now = [0.0]
    stopwatch = Stopwatch(lambda: now[0])
    with stopwatch.doing("a"), stopwatch.doing("a"):
        now[0] = 2
        with stopwatch.doing("b", instead_of="a"):
            now[0] = 4
            assert stopwatch.lap() == {"a": 0.75, "b": 0.25}
            now[0] = 6
    now[0] = 8
    assert stopwatch.lap() == {"a": 0.25, "b": 0.25}
    assert stopwatch.lap() == {}


@pytest.mark.parametrize("torn", [b"", b'{"n": ', b"\0\0\0 3}\n"])
def test_lines_are_read_from_the_end_and_mended(tmp_path, torn):
    path = tmp_path / "lines"
    assert list(durable.newest_lines(path)) == []
    path.write_bytes(b'{"n": 1}\n{"n": 2}\n' + torn)
    assert list(durable.newest_lines(path)) == [{"n": 2}, {"n": 1}]
    durable.mend_lines(path)
    durable.append_line(path, {"n": 3})
    assert durable.read_lines(path) == [{"n": 1}, {"n": 2}, {"n": 3}]


def test_lines_of_any_length_are_read_from_the_end(tmp_path):
    entries = [{"text": "x" * length} for length in (0, 200_000, *range(1000), 70_000)]
    durable.write_lines(path := tmp_path / "lines", entries)
    assert list(durable.newest_lines(path)) == entries[::-1]
