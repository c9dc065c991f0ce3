"""Runs the `elision` command as a user does, and watches what it starts."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psutil

ECHO = [
    "quickstart",
    "env.name=tests.environments:Echo",
    "model.tiny.layers=2",
    "rollout.max_turn_tokens=16",
    "rollout.max_context=1024",
    "cold_start.steps=100",
    "cold_start.learning_rate=4e-3",
    "env.max_turns=6",
    "algorithm.group_size=4",
    "algorithm.groups_per_step=2",
    "learner.learning_rate=1e-3",
    "generator.temperature=0.6",
    "run.keep_weights=all",
    "eval.episodes=4",
]
_MARK = "ELISION_TEST_COMMAND"


class Command:
    def __init__(self, *arguments, env=None, inside=(), program="elision"):
        """`inside` is a command that runs it, such as in another network namespace."""
        self._mark = uuid.uuid4().hex  # inherited by every process that the command starts
        self._folder = tempfile.TemporaryDirectory()
        self._out, self._err = (Path(self._folder.name, name) for name in ("out", "err"))
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [*inside, Path(sys.executable).parent / program, *map(str, arguments)],
                stdout=out,
                stderr=err,
                env=os.environ | (env or {}) | {_MARK: self._mark},
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        self._seen = set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.stdout, self.stderr = self._out.read_text(), self._err.read_text()
        self._folder.cleanup()

    def log(self):
        return self._err.read_text()

    def printed(self):
        return self._out.read_text()

    def processes(self):
        with contextlib.suppress(psutil.Error):
            self._seen.update(psutil.Process(self.process.pid).children(recursive=True))
        marked = (
            p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get(_MARK) == self._mark
        )
        self._seen.update(marked)
        alive = []
        for process in self._seen:
            with contextlib.suppress(psutil.Error):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
        return alive

    def kill(self):
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                process.kill()
        self.process.wait()

    def until(self, condition, seconds=400, every=0.05):
        deadline = time.monotonic() + seconds
        while not condition():
            assert self.process.poll() is None or condition(), self._err.read_text()
            assert time.monotonic() < deadline, self._err.read_text()
            time.sleep(every)

    def finish(self, code=0):
        assert not self.wait(code)

    def wait(self, code):
        """For this exit code. Returns the processes that the command started and that outlive it."""
        while self.process.poll() is None:
            self.processes()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(2)
        assert self.process.returncode == code, self._err.read_text()
        deadline = time.monotonic() + 15
        while (left := self.processes()) and time.monotonic() < deadline:
            time.sleep(0.2)
        return [process.cmdline() for process in left]


def elision(*arguments, code=0):
    with Command(*arguments) as command:
        command.finish(code)
    return command


def lines(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def exported(run, *options):
    with tempfile.TemporaryDirectory() as folder:
        elision("export", run, "--out", out := Path(folder, "episodes.jsonl"), *options)
        return lines(out)


def gap_to_stock_transformers(run, episodes, temperature):
    from tests.models import largest_gap  # torch, which the benchmarks do without

    fields = ("context_ids", "sampled_ids", "logprobs", "versions")
    return max(
        largest_gap(lambda version: run / "weights" / str(version), *map(turn.get, fields), temperature)
        for episode in episodes
        for turn in episode["turns"]
    )
