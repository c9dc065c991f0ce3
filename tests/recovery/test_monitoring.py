"""The usual tools on real runs: Prometheus with the files in infra/, the trackers, and `ray job submit`."""

import json
import re
import secrets
import shutil
import sys
from pathlib import Path

import pytest
import urllib3
import yaml

from tests.infra.files import INFRA
from tests.provider import free_port
from tests.recovery.cluster import Cluster
from tests.recovery.watch import Watch
from tests.system.command import Command, elision, lines

RULES, DASHBOARD = INFRA / "monitoring" / "alerts.yaml", INFRA / "monitoring" / "grafana.json"
SELECTOR = re.compile(r"ray_elision_\w+(?:\{[^}]*\})?")


@pytest.mark.skipif(not shutil.which("prometheus"), reason="needs Prometheus")
def test_prometheus_has_all_that_the_dashboard_and_the_alerts_ask_for(train, tmp_path):
    """Turns of two tokens cannot parse, so learning goes wrong in every way."""
    exporter, port = free_port(), free_port()
    scrape = {"job_name": "ray", "static_configs": [{"targets": [f"127.0.0.1:{exporter}"]}]}
    scrape["authorization"] = {"credentials": (token := secrets.token_hex(16))}
    every = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    (file := tmp_path / "prometheus.yaml").write_text(
        yaml.safe_dump({"global": every, "rule_files": [str(RULES)], "scrape_configs": [scrape]})
    )
    server = (
        f"--config.file={file}",
        f"--storage.tsdb.path={tmp_path}/db",
        f"--web.listen-address=127.0.0.1:{port}",
    )

    def query(expression):
        reply = urllib3.request("GET", f"http://127.0.0.1:{port}/api/v1/query", fields={"query": expression})
        return reply.json()["data"]["result"]

    keys = (
        f"ray.metrics_port={exporter}",
        "run.steps=10000",
        "run.keep_weights=1",
        "rollout.max_turn_tokens=2",
    )
    run = Watch(tmp_path / "run")
    with (
        Command(*server, program=shutil.which("prometheus")),
        Command(*train, *keys, env={"RAY_AUTH_TOKEN": token}) as command,
    ):
        run.more_steps(command, 5)
        command.until(lambda: len(query('ALERTS{alertname="ElisionLearningFault"}')) == 3, 90, every=1)
        panels = json.loads(DASHBOARD.read_text())["panels"]
        asked = [target["expr"].replace("$run", ".*") for panel in panels for target in panel["targets"]]
        asked += SELECTOR.findall(RULES.read_text())
        assert [expression for expression in asked if not query(expression)] == []
        (step,) = query("ray_elision_step")
        assert step["metric"]["run"] == str(run.path)
        assert 5 <= int(step["value"][1]) <= run.step()
        printed = elision("status", run.path).stdout
    for warning in ("no group had a spread", "100% of the turns did not parse", "episodes were truncated"):
        assert warning in printed
        assert command.stderr.count(warning) == 1


def test_a_submitted_job_trains_on_its_cluster_and_feeds_the_trackers(train, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    pytest.importorskip("wandb")
    from tensorboard.util.tensor_util import make_ndarray

    (work := tmp_path / "work").mkdir()
    (work / "mine.py").write_text(
        "from tests.environments import Echo\n\n\n"
        "class Mine(Echo):\n"
        "    def step(self, action):\n"
        "        print('a step of mine')\n"
        "        return super().step(action)\n"
    )
    keys = [
        "env.name=mine:Mine",
        "env.options.api_key=hush-hush",
        "env.options.nan_task=train-1",
        "run.steps=6",
    ]
    keys += ["run.tensorboard=true", "run.wandb_project=test"]
    port, run = free_port(), Watch(tmp_path / "run")
    with Cluster(
        WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", WANDB_CACHE_DIR=str(tmp_path)
    ) as cluster:
        cluster.start_head(
            f"--dashboard-port={port}", f"--dashboard-agent-listen-port={free_port()}", dashboard=True
        )

        def submit(*overrides, code):
            job = "job", "submit", f"--address=http://127.0.0.1:{port}", f"--working-dir={work}", "--"
            entrypoint = Path(sys.executable).with_name("elision"), *train, *overrides
            with Command(*job, *entrypoint, program="ray", env=cluster.env) as command:
                command.finish(code)
            return command.stdout + command.stderr

        assert "which Ray deletes after the job" in submit("run.dir=here", code=1)
        log = submit(*keys, code=0)
        node = cluster.python("print(ray.nodes()[0]['NodeID'])").strip()
    assert {event["node"] for event in run.events("started")} == {node}
    assert re.search(r"\(host 0 of mine:Mine pid=\d+\)\S* a step of mine", log)
    assert re.search(r"\(rollout worker 0\) .* task train-1 .* Episode \d+-\d-\d: ", log)

    board = events.EventAccumulator(str(run.path / "tensorboard"), {events.TENSORS: 0}).Reload()
    shown = [
        (event.step, make_ndarray(event.tensor_proto).item()) for event in board.Tensors("tokens/transcript")
    ]
    metrics = lines(run.path / "metrics.jsonl")
    assert shown == [(step["step"], pytest.approx(step["tokens"]["transcript"])) for step in metrics]
    assert [event.step for event in board.Tensors("eval/pass_at_1")] == [0, 6]
    (record,) = run.path.glob("wandb/offline-*/*.wandb")
    assert json.dumps(metrics[-1]["grad_norm"]).encode() in record.read_bytes()
    assert not [
        file for file in record.parent.rglob("*") if file.is_file() and b"hush-hush" in file.read_bytes()
    ]
