"""Whole runs on every kind of environment."""

import contextlib
import json
import shutil
import subprocess
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

from tests.data import write_library, write_shop
from tests.system.command import ECHO, Command, elision, exported, lines

NODE = Path("examples/node")
NO_NODE = not (shutil.which("node") and (NODE / "node_modules").exists())
NODE_REASON = "needs Node.js, and `npm install` in examples/node"
STEPS = 8

PRIVATE = """
import os
from helper import Echo

class Private(Echo):
    instructions = os.environ["SIGN"]
"""


@contextlib.contextmanager
def node_server():
    with subprocess.Popen(["node", NODE / "server.js", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.kill()


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """The manual's class, the Node.js server, a Gymnasium class, and one that only its host can import."""
    folder = tmp_path_factory.mktemp("mixed")
    (folder / "private").mkdir()
    (folder / "private" / "only_here.py").write_text(PRIVATE)
    (folder / "helper.py").write_text("from tests.environments import Echo")
    mix = {
        "countdown": {"name": "examples.countdown:Countdown", "weight": 2},
        "gym": {"name": "tests.rollout.envs.test_gymnasium:Guess", "max_turns": 2},
        "private": {
            "name": "only_here:Private",
            "runtime_env": {
                "env_vars": {"SIGN": "Say the word."},
                "working_dir": str(folder / "private"),
                "py_modules": [str(folder / "helper.py")],
            },
        },
    }
    with contextlib.ExitStack() as stack:
        if not NO_NODE:
            mix["node"] = {"name": stack.enter_context(node_server())}
        recipe = {
            "extends": "quickstart",
            "run": {"dir": str(folder / "run"), "steps": STEPS},
            "env": {"mix": mix},
            "model": {"tiny": {"layers": 2}},
            "rollout": {"max_turn_tokens": 32, "max_context": 1024},
            "cold_start": {"steps": 200, "learning_rate": 4e-3},
            "algorithm": {"group_size": 4, "groups_per_step": 5},
            "eval": {"episodes": 20},
        }
        (folder / "mix.yaml").write_text(json.dumps(recipe))
        printed = json.loads(elision("train", folder / "mix.yaml", "--json").stdout)
    run = folder / "run"
    return SimpleNamespace(
        path=run,
        mix=mix,
        result=printed["stages"]["rl"],
        metrics=lines(run / "metrics.jsonl"),
        episodes=exported(run),
    )


def trained(mixed, label):
    return [episode for episode in mixed.episodes if episode["env"] == label and episode["trained_at_step"]]


def test_the_manuals_example_is_learned(mixed):
    assert any(episode["success"] for episode in trained(mixed, "countdown"))


@pytest.mark.skipif(NO_NODE, reason=NODE_REASON)
def test_the_node_server_passes_the_check_and_trains(mixed):
    with node_server() as url:
        assert json.loads(elision("env", "check", url, "--json").stdout)["passed"]
    assert any(episode["task_reward"] > 0 for episode in trained(mixed, "node"))


def test_a_mix_trains_by_its_weights_with_metrics_for_each(mixed):
    counts = Counter(episode["env"] for episode in mixed.episodes if episode["trained_at_step"])
    weights = {label: entry.get("weight", 1) for label, entry in mixed.mix.items()}
    assert counts == {
        label: STEPS * 20 * weight // sum(weights.values()) for label, weight in weights.items()
    }
    for label in weights:
        reported = [m["by_env"][label] for m in mixed.metrics if label in m["by_env"]]
        successes = sum(episode["success"] for episode in trained(mixed, label))
        assert sum(part["episodes"] * part["pass_at_1"] for part in reported) == pytest.approx(successes)
    assert mixed.result["by_env"].keys() == weights.keys()
    assert max(len(episode["turns"]) for episode in trained(mixed, "gym")) <= 2


def test_resuming_with_other_weights_is_refused(mixed):
    refusal = elision("train", mixed.path.parent / "mix.yaml", "env.mix.gym.weight=9", code=2).stderr
    assert "cannot resume" in refusal


def test_rllibs_offline_reader_loads_an_export(mixed, tmp_path):
    offline = pytest.importorskip("ray.rllib.offline.offline_prelearner", reason="needs ray[rllib]")
    elision("export", mixed.path, "--format", "rllib", "--out", out := tmp_path / "episodes.parquet")
    table = pq.read_table(out)
    reader = offline.OfflinePreLearner.__new__(offline.OfflinePreLearner)  # without the model that it trains
    reader.config = pytest.importorskip("ray.rllib.algorithms.bc").BCConfig()
    loaded = reader._map_to_episodes({name: table[name].to_numpy() for name in table.column_names})[
        "episodes"
    ]
    wanted = [
        (e["episode_id"], turn["context_ids"], turn["sampled_ids"])
        for e in mixed.episodes
        for turn in e["turns"]
    ]
    assert [
        (step.id_, step.get_observations(0).tolist(), step.get_actions(0).tolist()) for step in loaded
    ] == wanted
    assert loaded[0].get_observations(1).tolist() == wanted[1][1]
    assert sum(step.get_return() for step in loaded) == pytest.approx(
        sum(e["reward"] for e in mixed.episodes)
    )
    assert sum(step.is_done for step in loaded) == len(mixed.episodes)


def test_every_built_in_environment_trains_and_evaluates(tmp_path):
    mix = {
        "babyai": {"options": {"train_tasks": 18, "test_tasks": 18}},
        "textcraft": {},
        "webshop": {"options": write_shop(tmp_path)},
        "deepsearch": {"options": write_library(tmp_path)},
    }
    if shutil.which("java"):
        mix["sciworld"] = {
            "options": {"topics": ["lifespan-longest-lived"], "jvms": 1, "simplifications": "easy"}
        }
    small = "model.tiny.layers=1 cold_start.episodes=10 cold_start.steps=60 cold_start.learning_rate=6e-3"
    short = (
        f"run.steps=1 algorithm.group_size=2 algorithm.groups_per_step={len(mix)} eval.episodes={len(mix)}"
    )
    overrides = [f"env.mix={json.dumps(mix)}", "env.max_turns=8", *f"{small} {short}".split()]
    stages = json.loads(elision("train", "babyai", *overrides, f"run.dir={tmp_path}/run", "--json").stdout)[
        "stages"
    ]
    episodes = exported(tmp_path / "run")
    assert Counter(e["env"] for e in episodes if e["trained_at_step"] == 1) == dict.fromkeys(mix, 2)
    assert stages["rl"]["by_env"].keys() == mix.keys()


def test_a_failing_environment_is_paused_and_named_and_the_run_outlasts_it(run, tmp_path):
    down, metrics = tmp_path / "down", tmp_path / "run" / "metrics.jsonl"
    start = [
        f"model.path={run.path}/weights/0",
        "cold_start=null",
        f"run.dir={tmp_path}/run",
        "run.steps=1000",
    ]
    env = [f"env.options.down_while={down}", "env.patience_seconds=8"]
    with Command("train", *ECHO, *env, *start, "run.keep_weights=1") as command:
        command.until(lambda: lines(metrics))
        down.touch()
        command.until(lambda: "is paused" in command.log())
        down.unlink()
        command.until(lambda: "works again" in command.log())
        steps = len(lines(metrics))
        command.until(lambda: len(lines(metrics)) > steps + 1)
        down.touch()
        command.finish(1)
    ending = command.stderr.rpartition("elision: ")[2]
    assert ending.startswith("the environment tests.environments:Echo keeps failing. Traceback")
    assert "ConnectionError: the database is down" in ending
    episodes = exported(tmp_path / "run")
    assert {e["trained_at_step"] for e in episodes if e["status"] == "failed"} == {None}


def test_an_environment_that_hangs_is_paused_and_the_rest_of_a_mix_goes_on(run, tmp_path):
    metrics, released = tmp_path / "run" / "metrics.jsonl", tmp_path / "released"
    stuck = {"name": "tests.environments:Stuck", "options": {"at": "reset", "unless": str(released)}}
    mix = {"echo": {"name": "tests.environments:Echo"}, "stuck": stuck}
    start = (
        f"model.path={run.path}/weights/0",
        "cold_start=null",
        f"run.dir={tmp_path}/run",
        "run.steps=10000",
    )
    keys = f"env.mix={json.dumps(mix)}", "buffer.straggler_seconds=1", "run.keep_weights=1"
    with Command("train", ECHO[0], *ECHO[2:], *start, *keys) as command:
        command.until(lambda: "stuck keeps failing, and is paused" in command.log())
        steps = len(lines(metrics))
        command.until(lambda: len(lines(metrics)) > steps + 10)
        before, after = (line["dropped_groups"] for line in lines(metrics)[steps + 5 : steps + 11 : 5])
        assert after["stale"] == before["stale"] >= 8
        assert "failed" not in after  # no step waited for env.timeout_seconds
        assert after["paused"] > before["paused"]
        released.touch()
        command.until(lambda: any("stuck" in line["by_env"] for line in lines(metrics)))
        command.process.terminate()
        command.finish(130)
    assert command.stderr.endswith("elision: interrupted\n")
