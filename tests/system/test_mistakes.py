import re

import pytest
import ray
from ray.cluster_utils import Cluster

from tests import histories
from tests.provider import Provider
from tests.system.command import ECHO, elision
from tests.system.gateway import call, serving


def refused(tmp_path, *arguments):
    command = elision(*arguments, f"run.dir={tmp_path}/run", code=2)
    assert command.stdout == ""
    assert "Traceback" not in command.stderr
    assert not (tmp_path / "run").exists()
    return command.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train quikstart", "unknown recipe 'quikstart': did you mean 'quickstart'?"),
        ("train quickstart algorithm.muu=0", "did you mean 'algorithm.mu'?"),
        ("train quickstart algorithm.mu=2", "algorithm.mu must be at least 0 and at most 1, not 2"),
        ("train quickstart env.name=babyia", "unknown environment 'babyia': did you mean 'babyai'?"),
        ("train quickstart env.name=nowhere:Env", "No module named 'nowhere'"),
        ("train quickstart env.options.level=x", "did you mean 'levels'?"),
        ("train quickstart env.options.levels=[UnlockPikup]", "did you mean 'UnlockPickup'?"),
        ("train quickstart env.name=tests.environments:NoExpert", "needs an expert"),
        ("train quickstart env.runtime_env.py_modules=[nowhere]", "nowhere is not a valid path"),
        ("train quickstart model.path=./tests/sistem", "did you mean 'tests/system'?"),
        ("train quickstart model.path=tests", "has no config.json"),
        ("train qwen3-8b learner.ranks=996", "needs 1000 GPUs, and this machine has"),
        ("train quickstart ray.address=ray://127.0.0.1:1", "HOST:PORT"),
        ("eval quickstart", "has no weights to evaluate"),
        ("eval quickstart --case a run.seed=1", "put run.seed=1 before the first --case"),
        ("sft quickstart cold_start.data=nowhere.jsonl", "nowhere.jsonl, which is not a file"),
        ("synthesize smol --out samples.csv", "must end in .jsonl or .parquet"),
    ],
)
def test_a_mistake_exits_2_with_one_line_before_anything_starts(tmp_path, arguments, message):
    [line] = refused(tmp_path, *arguments.split()).splitlines()
    assert message in line


def test_a_context_longer_than_the_models_is_refused(tmp_path, model_path):
    long = f"model.path={model_path}", "rollout.max_context=1000000"
    assert "rollout.max_context is 1000000, and the model" in refused(tmp_path, "train", "quickstart", *long)


def test_a_role_that_stalls_is_named(tmp_path):
    stuck = (
        "env.name=tests.environments:Stuck",
        "env.options.at=tasks",
        "run.stall_seconds=3",
        "run.max_restarts=0",
    )
    log = elision("train", "quickstart", *stuck, f"run.dir={tmp_path}", code=1).stderr
    assert re.search(
        r"elision: .*(host|rank|generator) .*(finish start|was ready) within run.stall_seconds",
        log,
    )


def test_on_a_running_cluster_missing_gpus_are_refused_and_a_run_and_a_gateway_work(
    run, tmp_path, monkeypatch
):
    monkeypatch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False)
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # loopback
    cluster = Cluster(
        initialize_head=True, head_node_args={"num_cpus": 2, "num_gpus": 0, "include_dashboard": False}
    )
    try:
        arguments = ["train", *ECHO, f"ray.address={cluster.address}"]
        assert "needs 1 GPU, and the cluster can have 0" in refused(tmp_path, *arguments, "learner.gpus=1")
        start = [f"model.path={run.path}/weights/0", "cold_start=null", "context.policy=keep"]
        assert "pass_at_1" in elision(*arguments, *start, "run.steps=2", f"run.dir={tmp_path}/run").stdout
        with Provider() as provider, serving(f"gateway.upstream={provider.url}", arguments[-1]) as gateway:
            answer = call(
                f"{gateway.url}/v1/chat/completions", {"messages": histories.chat(30), "stream": True}
            )
        assert (b"hello" in answer[2], b"omitted" in provider.seen[0].data) == (True, True)
    finally:
        cluster.shutdown()
