from collections import Counter

import pytest

from elision.rollout.envs.instance import Instance
from elision.rollout.errors import UsageError
from elision.services.config.load import load
from elision.services.config.schema import environments
from elision.services.environments.breaker import FAILED_GROUPS_IN_A_ROW, Breaker
from elision.services.environments.task_set import TaskSet
from tests.environments import Echo, Moody

MIX = ["env.mix.a={name: x, weight: 3}", "env.mix.b.name=y"]


def mixed():
    return TaskSet(
        load("quickstart", MIX), {"a": Instance(Echo()).describe(), "b": Instance(Moody()).describe()}
    )


def test_any_stretch_of_the_stream_follows_the_weights():
    tasks = [mixed().training_task(index) for index in range(96)]
    assert {sum(task.env == "b" for task in tasks[start : start + 4]) for start in range(92)} == {1}


def test_each_epoch_of_an_environment_has_its_every_task_once():
    tasks = mixed()
    stream = [task.task_id for task in map(tasks.training_task, range(32)) if task.env == "a"]
    assert sorted(stream[:12]) == sorted(stream[12:]) == sorted(Echo().tasks("train"))
    assert stream[:12] != stream[12:]


def test_fewer_tasks_than_a_batch_go_on_into_the_next_epochs():
    tasks = TaskSet(load("quickstart", ["env.name=a"]), {"a": Instance(Moody()).describe()})
    assert Counter(tasks.training_task(index).task_id for index in range(40)) == dict.fromkeys(
        Moody().tasks("train"), 10
    )


def test_evaluation_follows_the_weights_and_the_cold_start_the_experts():
    assert Counter(task.env for task in mixed().evaluation_tasks(8)) == {"a": 6, "b": 2}
    assert sorted(mixed().distinct_tasks(100, for_expert=True)) == sorted(
        ("a", task) for task in Echo().tasks("train")
    )


def test_an_entry_takes_what_it_leaves_out_from_env_but_nothing_of_the_recipes_environment():
    config = load("quickstart", ["env.hosts=3", "env.mix={textcraft: null, b: {name: babyai, hosts: 1}}"])
    found = {
        label: (e.name, e.hosts, e.options, e.max_turns) for label, e in environments(config.env).items()
    }
    assert found == {"textcraft": ("textcraft", 3, {}, None), "b": ("babyai", 1, {}, None)}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("env.mix.a.wieght=2", "did you mean 'env.mix.a.weight'"),
        ("env.mix.a.weight=0", "env.mix.a.weight must be above 0"),
        ("env.mix.a.hosts=many", "env.mix.a.hosts"),
        ("env.mix.c=2", "env.mix.c is a section"),
        ("env.options.levels=[Open]", "options go under each label"),
        ("env.mix.a.name=agentgym+http://me:secret@127.0.0.1", "env.mix.a.options.token"),
        ("env.mix.a.name=openenv+http://127.0.0.1?token=secret", "env.mix.a.options.token"),
    ],
)
def test_a_mistake_in_a_mix_is_named(override, message):
    with pytest.raises(UsageError, match=message):
        load("quickstart", [*MIX, override])


def test_quick_failures_among_slow_successes_do_not_pause_an_environment():
    breaker = Breaker()
    for number in [breaker.start() for _ in range(100)][::2]:
        breaker.fail(number, "error", 0)
    assert breaker.paused_at is None


def test_failures_in_a_row_pause_an_environment_and_those_from_before_it_resumed_do_not():
    breaker = Breaker()
    numbers = [breaker.start() for _ in range(2 * FAILED_GROUPS_IN_A_ROW)]
    *earlier, last = (breaker.fail(number, "error", 0) for number in numbers[:FAILED_GROUPS_IN_A_ROW])
    assert (any(earlier), last, breaker.start()) == (False, True, None)
    breaker.resume()
    assert not any(breaker.fail(number, "error", 0) for number in numbers[FAILED_GROUPS_IN_A_ROW:])
    assert breaker.start()
