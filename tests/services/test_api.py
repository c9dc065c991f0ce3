"""The Python API, as far as it goes without Ray."""

import asyncio
import json
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from elision import api
from elision.services import blocking
from elision.services.config.load import load
from tests import histories
from tests.environments import Echo
from tests.plugins import Tunable
from tests.results import assert_typed


def test_importing_it_loads_nothing_heavy():
    code = "import sys, elision.api; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "elision.api" in loaded.split()
    assert {"torch", "transformers", "ray", "grpc", "pyarrow", "omegaconf"}.isdisjoint(loaded.split())


def test_overrides_arrive_as_they_were_given(tmp_path):
    text = "no: 'a' \"b\" #c\n\N{ROBOT FACE}"
    overrides = {
        "run": {"dir": tmp_path, "steps": 7},
        "learner.learning_rate": 1e-5,
        "context.options": {"share": 0.5, "words": (text, "null", "010")},
        "context.policy": Tunable,
        "eval.prices": {"cached": 0, "uncached": 1, "generated": 2},
    }
    config = api.dry_run("quickstart", overrides)["config"]
    assert (config["run"]["dir"], config["run"]["steps"]) == (str(tmp_path), 7)
    assert (config["learner"]["learning_rate"], config["eval"]["prices"]["generated"]) == (1e-5, 2)
    options = {"share": 0.5, "words": [text, "null", "010"]}
    assert config["context"] == {"policy": "tests.plugins:Tunable", "options": options}


def test_a_mistake_raises_what_the_command_prints(tmp_path):
    class Local(Echo):
        pass

    with pytest.raises(api.UsageError) as printed:
        load("quickstart", ["algorithm.muu=0"])
    for function in (api.train, api.sft, api.analyze, api.synthesize, api.evaluate, api.dry_run):
        with pytest.raises(api.UsageError) as raised:
            function("quickstart", {"algorithm.muu": 0})
        assert str(raised.value) == str(printed.value)
    for overrides, message in (
        ({"env.name": Echo()}, "env.name: it must be plain data, a path or a class"),
        ({"env.name": Local}, "a module of its own"),
        ({"model.path": tmp_path}, "has no config.json"),
        ({"ray.runtime_env.py_modules": ["nowhere"]}, "ray.runtime_env: .*nowhere"),
    ):
        with pytest.raises(api.UsageError, match=message):
            api.train("quickstart", overrides | {"run.dir": tmp_path / "run"})
    assert not (tmp_path / "run").exists()
    with pytest.raises(api.UsageError, match="overrides are a mapping"):
        api.train("quickstart", ["run.steps=1"])
    with pytest.raises(api.UsageError, match="https://<hidden>@host"):
        api.train("quickstart", {"context.policy": "https://me:sesame@host"})


def test_a_run_is_read_exported_and_reported(tmp_path):
    run = shutil.copytree("tests/stored/run-1", tmp_path / "run")
    assert_typed(status := api.status(run), api.results.Status)
    assert_typed(exported := api.export(run, out=tmp_path / "all.jsonl"), api.results.Exported)
    assert (
        exported["episodes"] == len(Path(exported["out"]).read_text().splitlines()) >= status["trained"] > 0
    )
    assert "<html" in Path(api.report(str(run), out=tmp_path / "page.html")["out"]).read_text()
    with pytest.raises(api.UsageError, match="did you mean 'rllib'"):
        api.export(run, out=tmp_path / "all.parquet", format="rlib")


async def test_it_works_inside_a_running_event_loop(tmp_path):
    (log := tmp_path / "log.json").write_text(json.dumps(histories.chat(30)))
    assert_typed(savings := api.diet(log, {"diet.delay": 3}, prices="flat"), api.results.Savings)
    assert savings["input"] < 1
    assert_typed(check := api.check_environment(Echo), api.results.EnvironmentCheck)
    assert check["passed"]


def test_ctrl_c_in_a_notebook_cancels_the_work_and_waits_for_its_cleanup():
    cleaned = []

    async def work():
        try:
            await asyncio.sleep(0.2)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            await asyncio.sleep(30)
        except asyncio.CancelledError:
            await asyncio.sleep(0.1)
            cleaned.append(True)
            raise

    async def cell():
        with pytest.raises(KeyboardInterrupt):
            blocking.run(work())

    usual, loop = signal.signal(signal.SIGINT, signal.default_int_handler), asyncio.new_event_loop()
    try:
        loop.run_until_complete(cell())
    finally:
        signal.signal(signal.SIGINT, usual)
        loop.close()
    assert cleaned
