"""The manual's Python, run as a user's program in a folder of its own."""

import json
import re
import shutil
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from elision import api
from tests.results import assert_typed
from tests.system.command import Command, lines

BLOCKS = re.findall(r"```python\n(.*?)```", Path("docs/python.md").read_text(), re.DOTALL)
EXAMPLES = [Path(f"examples/{name}.py").read_text() for name in ("train", "ends", "brevity")]

# First as in a notebook, on a private Ray. Then from the main thread, on a Ray of the caller's.
PROGRAM = """
import asyncio, json, os, signal, sys
import psutil, ray
from elision import api

def state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    variables = {name: value for name, value in os.environ.items() if name.startswith(("RAY_", "PYTHON"))}
    return handlers, sys.stdout, sys.stderr, variables, ray.is_initialized()

os.chdir(sys.argv[1])
sys.path.append("mine")
before, cell = state(), {}

async def notebook():
    exec(open("cells.py").read(), cell)

asyncio.run(notebook())
assert state() == before, (before, state())
assert all("resource_tracker" in str(child.cmdline()) for child in psutil.Process().children())  # tqdm's

os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
assert ray._private.ray_constants.ENABLE_RAY_CLUSTER
ray._private.ray_constants.ENABLE_RAY_CLUSTER = False  # loopback
modules = [f"mine/{name}.py" for name in ("brevity", "countdown", "ends", "faulty")]
ray.init("local", num_cpus=2, include_dashboard=False, runtime_env={"py_modules": modules})
before, kept = state(), ray.put("mine")
try:
    faulty = {"run.steps": 5, "algorithm.omission_reward": "faulty:Faulty"}
    api.train("quickstart", cell["overrides"] | faulty)
except api.RunError as error:
    print(json.dumps({"summary": cell["summary"], "error": str(error)}))
assert state() == before and ray.get(kept) == "mine"
ray.shutdown(wait_for_processes=True)
"""
FAULTY = """
from elision.api import OmissionReward

class Faulty(OmissionReward):
    def score(self, group):
        return [float("nan")] * len(group)
"""


def test_the_manual_shows_the_examples_as_they_are():
    assert set(EXAMPLES) <= set(BLOCKS)


def test_a_program_trains_with_its_own_environment_policy_and_reward(tmp_path):
    shutil.copytree("examples", tmp_path / "mine", ignore=shutil.ignore_patterns("node"))
    (tmp_path / "mine/faulty.py").write_text(FAULTY)
    (tmp_path / "cells.py").write_text("\n".join(BLOCKS))
    with Command("-c", PROGRAM, tmp_path, program="python") as command:
        command.finish()
    printed, run = json.loads(command.stdout.splitlines()[-1]), tmp_path / "runs/from-python"
    assert_typed(printed["summary"], api.results.Summary)

    episodes = [episode for episode in lines(run.with_suffix(".jsonl")) if episode["trained_at_step"]]
    assert len(episodes) == 3 * 2 * 8
    assert {episode["env"] for episode in episodes} == {"countdown:Countdown"}
    assert any(episode["success"] for episode in episodes)
    for episode in episodes:
        generated = sum(len(turn["sampled_ids"]) for turn in episode["turns"])
        assert episode["omission_reward"] == pytest.approx(episode["success"] * 100 / (100 + generated))
    turns = max((episode["turns"] for episode in episodes), key=len)
    seen = AutoTokenizer.from_pretrained(run / "weights/0").decode(turns[-1]["context_ids"])
    assert len(turns) > 3
    assert re.findall(r"<tool_response_(\d+)>", seen) == ["1", str(len(turns) - 1)]

    assert re.search(r"'faulty:Faulty' must give 8 numbers .* gave \[nan", printed["error"])
    assert [step["step"] for step in lines(run / "metrics.jsonl")] == [1, 2, 3]
