import contextlib
import json
from types import SimpleNamespace

import psutil
import pytest

from tests.once import once
from tests.system.command import ECHO, Command, exported, lines

STEPS = 12


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    return once(tmp_path_factory, "run", _run)


def _run(path):
    """One whole run with two of every role that can have two, and a training task that always breaks."""
    overrides = [
        f"run.dir={path}",
        f"run.steps={STEPS}",
        "learner.ranks=2",
        "generator.replicas=2",
        "rollout.workers=2",
        "env.hosts=2",
        "env.options={delay: 0.3, nan_task: train-5}",
        "algorithm.max_staleness=2",
        "eval.every=6",
    ]
    with Command("train", *ECHO, *overrides, "--json") as command:
        command.until(lambda: lines(path / "metrics.jsonl"))
        listening = set()
        for process in command.processes():
            with contextlib.suppress(psutil.Error):
                listening |= {c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN}
        command.finish()
    return SimpleNamespace(
        path=path,
        arguments=[*ECHO, *overrides],
        printed=json.loads(command.stdout),
        log=command.stderr,
        listening=listening,
        metrics=lines(path / "metrics.jsonl"),
        episodes=exported(path),
    )
