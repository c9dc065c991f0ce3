"""Small servers that answer as AgentGym's do. `benchmarks/environments.py` runs the real TextCraft one."""

import pytest

from elision.rollout import envs
from elision.rollout.envs.environment import Crash
from elision.rollout.envs.instance import Instance
from elision.rollout.errors import UsageError


def schema(*fields):
    return {"components": {"schemas": {"ResetQuery": {"properties": dict.fromkeys(fields, "integer")}}}}


def named(name, reset, step):
    return {
        "/": f"This is environment {name}.",
        "/create": {"id": 7},
        "/reset": reset,
        "/step": step,
        "/close": True,
    }


NUMBERED = [
    ("/create", {}),
    ("/reset", {"id": 7, "data_idx": 3}),
    ("/step", {"id": 7, "action": "act"}),
    ("/close", {"id": 7}),
]
SERVERS = {
    "textcraft": (
        named("TextCraft", {"observation": "task"}, {"observation": "seen", "reward": 1, "done": True}),
        NUMBERED,
        envs.Step("seen", 1, True, True),
    ),
    "babyai": (
        named(
            "BabyAI",
            {"observation": "task"},
            {"observation": "seen", "reward": 0.9, "score": 1.8, "done": True},
        ),
        NUMBERED,
        envs.Step("seen", 0.9, True, True),
    ),
    "sciworld": (
        named(
            "ScienceWorld",
            {"task_description": "task", "observation": ""},
            {"observation": "seen", "reward": 8, "score": 25, "done": False},
        ),
        NUMBERED,
        envs.Step("seen", 0.25, False, False),
    ),
    "webshop": (
        {
            "/": "ok",
            "/openapi.json": schema("env_idx", "session_id"),
            "/create": 7,
            "/reset": ["task", None],
            "/step": {"state": "seen", "reward": 0.5, "done": True, "info": None},
        },
        [
            ("/create", {}),
            ("/reset", {"env_idx": 7, "session_id": 3}),
            ("/step", {"env_idx": 7, "action": "act"}),
        ],
        envs.Step("seen", 0.5, True, False),
    ),
    "searchqa": (
        {
            "/": "ok",
            "/openapi.json": schema("env_idx", "id"),
            "/create": 7,
            "/reset": "Use <search> tags.\n\n Question: task",
            "/step": {"observation": "seen", "reward": 0, "done": False},
            "/close": True,
        },
        [
            ("/create", {"id": 3}),
            ("/reset", {"env_idx": 7, "id": 3}),
            ("/step", {"env_idx": 7, "action": "<search>act</search>"}),
            ("/close", {"env_idx": 7}),
        ],
        envs.Step("seen", 0, False, False),
    ),
}


def connected(http, replies, **options):
    posted = []

    def answer(path, body):
        if body is not None:
            posted.append((path, body))
        return replies[path]

    return envs.create(f"agentgym+{http(answer)}", options), posted


@pytest.mark.parametrize("kind", SERVERS)
def test_each_kind_is_recognised_and_spoken_to_in_its_own_way(http, kind):
    replies, requests, step = SERVERS[kind]
    environment, posted = connected(http, replies)
    instance = Instance(environment)
    assert not instance.describe().replays
    assert instance.reset("3").strip().removeprefix("Question: ") == "task"
    assert instance.step("act", False) == step
    instance.close()
    assert posted == requests


@pytest.mark.parametrize(
    ("reply", "cause"),
    [({"error": "no such id"}, "no such id"), ("x" * 17_000_000, "more than the limit")],
    ids=["error", "huge"],
)
def test_a_bad_reply_with_status_200_is_a_fault_and_the_step_is_not_sent_again(http, reply, cause):
    environment, posted = connected(http, SERVERS["textcraft"][0] | {"/step": reply})
    environment.reset("3")
    with pytest.raises(Crash, match=cause):
        environment.step("act")
    assert [path for path, _ in posted].count("/step") == 1


def test_a_shop_is_used_again_since_the_server_never_frees_one(http):
    created = []

    def answer(path, body):
        created.extend([path] * (path == "/create"))
        return SERVERS["webshop"][0][path]

    url = f"agentgym+{http(answer)}"
    for _ in range(3):
        environment = envs.create(url, {})
        environment.reset("3")
        environment.close()
    assert len(created) == 1


def test_listed_test_ids_are_never_trained_on(http):
    both, _ = connected(http, SERVERS["sciworld"][0], train_ids=[1, 2, 3], test_ids=[3, 4])
    assert (both.tasks("train"), both.tasks("test")) == (["1", "2"], ["3", "4"])
    only_train, _ = connected(http, SERVERS["textcraft"][0], train_ids=list(range(500)))
    assert min(map(int, only_train.tasks("test"))) >= 500


def test_a_server_of_another_kind_is_refused(http):
    with pytest.raises(UsageError, match=r"set env\.options\.kind"):
        connected(http, {"/": "hello", "/openapi.json": {}})
