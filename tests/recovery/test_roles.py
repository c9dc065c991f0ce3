"""Roles of a real run die, freeze and keep dying."""

import json
import subprocess
import sys

from tests.recovery.watch import Watch
from tests.system.command import Command, gap_to_stock_transformers


def test_a_short_fault_run():
    command = [sys.executable, "benchmarks/faults.py", "--faults", "6", "--calm-runs", "0", "--json"]
    command += ["cold_start.steps=80", "cold_start.batch_size=5", "eval.episodes=4"]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert (result["faults"], result["books"]["lost_roles"]) == (6, 5)
    assert all(result["checks"].values())


def test_turns_and_groups_in_flight_complete_elsewhere_and_exactly(train, tmp_path):
    (slow := tmp_path / "slow").touch()
    run, keys = (
        Watch(tmp_path / "run"),
        ["run.steps=30", "env.options.delay=1", f"env.options.slow_while={slow}"],
    )
    with Command(*train, *keys, "generator.replicas=2", "run.checkpoint_every=1000") as command:
        command.until(lambda: run.step() and len(run.events("started", "generator")) == 2)
        command.until(lambda: run.books()["in_flight"])
        books = run.books()
        assert (books["running"], books["trained"]) == (True, 0)
        assert books["waiting"] >= 8
        run.process("host").kill()
        command.until(lambda: len(run.events("started", "host")) == 2)
        run.process("buffer").kill()
        command.until(lambda: len(run.events("started", "buffer")) == 2)
        run.process("generator").suspend()  # it holds the turns that are sent to it
        command.until(lambda: len(run.events("started", "generator")) == 3)
        run.more_steps(command, 3)
        assert run.books()["dropped"] == {}  # none of that has cost an episode
        run.process("rollout worker").kill()
        slow.unlink()
        command.finish()
    assert "did not answer within run.silence_seconds" in run.events("lost", "generator")[0]["cause"]
    assert run.books()["dropped"].keys() <= {"interrupted"}
    assert gap_to_stock_transformers(run.path, run.assert_complete(30), 0.6) < 1e-3


def test_a_role_that_keeps_hanging_ends_the_run_with_its_cause(train, tmp_path):
    policy = "run.max_restarts=1", "run.stuck_seconds=4"
    (tmp_path / "sitecustomize.py").write_text(HANGS)
    with Command(*train, *policy, env={"PYTHONPATH": str(tmp_path)}) as command:
        command.finish(1)
    assert command.stderr.rpartition("elision: ")[2].strip() == (
        "a role keeps dying, and has had its run.max_restarts (1). "
        "The last time, rollout worker 1 got no further within run.stuck_seconds (4)"
    )


HANGS = """
import sys, time

if "default_worker" in " ".join(sys.orig_argv):
    from elision.rollout.agent import Agent

    Agent.play = lambda *_: time.sleep(1000)
"""
