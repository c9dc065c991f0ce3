"""`elision status` on real runs in which one role is slowed on purpose."""

import json
import time

import pytest

from tests.recovery.watch import Watch
from tests.system.command import Command, elision

SECONDS = 12


@pytest.mark.parametrize(
    ("slowed", "role", "key"),
    [
        ("generator", "generator", "generator.replicas"),
        ("host", "environment", "env.hosts"),
        ("learner", "learner", "learner.ranks"),
    ],
)
def test_status_names_the_slow_role(train, tmp_path, slowed, role, key):
    run = Watch(tmp_path / "run")
    with Command(*train, "run.steps=10000", "run.keep_weights=1", "run.checkpoint_every=10000") as command:
        run.more_steps(command, 1)
        process, deadline = run.process(slowed), time.monotonic() + SECONDS
        if slowed == "host":
            (process,) = process.children()  # where the environment's own code runs
        while time.monotonic() < deadline:
            process.suspend()
            time.sleep(0.2)
            process.resume()
            time.sleep(0.01)
        process.suspend()
        status = json.loads(elision("status", run.path, "--json").stdout)
    assert status["bottleneck"]["role"] == role, status["bottleneck"]
    assert key in status["bottleneck"]["message"]
    assert (status["running"], status["stage"], status["lost_roles"]) == (True, "rl", 0)
