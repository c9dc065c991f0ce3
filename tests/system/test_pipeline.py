"""The stages one after the other, with a teacher behind a real HTTP server and a tiny student."""

import csv
import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

from elision.rollout.envs import vault
from tests import reader
from tests.system.command import ECHO, Command, elision, exported, gap_to_stock_transformers, lines

KEY = "not-a-real-key"
TASKS = 4


class Teacher(BaseHTTPRequestHandler):
    """Gives its thought in a field of its own, as servers with a reasoning parser do."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        self.server.held.wait()
        status = 401 if self.headers["Authorization"] != f"Bearer {KEY}" else 200
        texts, thinks = [message["content"] for message in body["messages"]], body.get("effort") != "none"
        thought, action = reader.reply(texts, thinks, random).removeprefix("<think>").split("</think>")
        data = json.dumps({"choices": [{"message": {"content": action, "reasoning_content": thought}}]})
        self.send_response(429 if len(self.server.requests) == 3 else status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data.encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def analysed(tmp_path_factory, model_path):
    """An analysis that is killed once it has a finding, and then finished."""
    path = tmp_path_factory.mktemp("pipeline")
    with ThreadingHTTPServer(("127.0.0.1", 0), Teacher) as server, pytest.MonkeyPatch.context() as patch:
        server.requests, server.held = [], threading.Event()
        server.held.set()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        patch.setenv("ELISION_ENDPOINT_KEY", KEY)
        arguments = [
            "vault",
            f"run.dir={path}",
            f"endpoint.url=http://127.0.0.1:{server.server_port}/v1",
            "endpoint.model=reader",
            f"endpoint.tokenizer={model_path}",
            "endpoint.body_without_thought.effort=none",
            "endpoint.concurrency=4",
            "env.options.rooms=4",
            f"analysis.tasks={TASKS}",
            "analysis.samples=12",
            "rollout.max_turn_tokens=100",
            "eval.episodes=2",
            "model.tiny.layers=1",
            "cold_start={data: synthesized, single_turn: false, steps: 40}",
        ]
        findings = path / "analysis/findings.jsonl"
        with Command("analyze", *arguments) as command:
            command.until(lambda: lines(findings))
            server.held.clear()
        server.held.set()
        before = lines(findings)
        findings.open("a").write('{"torn": ')
        started = elision("sft", *arguments)  # it finishes the analysis, and synthesizes
        made = json.loads(elision("synthesize", *arguments, "--out", path / "s.parquet", "--json").stdout)
        yield SimpleNamespace(
            path=path, arguments=arguments, before=before, made=made, started=started, server=server
        )
        server.shutdown()


def test_the_analysis_resumes_and_marks_the_truth(analysed):
    folder, asked = analysed.path / "analysis", len(analysed.server.requests)
    findings = lines(folder / "findings.jsonl")
    assert findings[: len(analysed.before)] == analysed.before != findings
    scripts = {finding["script"]["task_id"]: finding["script"] for finding in findings}
    assert len(scripts) == len(findings) == TASKS
    marks = list(csv.DictReader((folder / "marks.csv").read_text().splitlines()))
    for mark in marks:
        seen = ["", *(step["observation"] for step in scripts[mark["task_id"]]["steps"])]
        turn, is_thought = int(mark["turn"]), mark["kind"] == "thought"
        needed = vault.needs_thought(seen[turn - 1]) if is_thought else vault.is_needed_later(seen[turn])
        assert mark["omittable"] == str(not needed)
    assert [mark["omittable"] for mark in marks].count("False") == 2 * TASKS
    printed = elision("analyze", *analysed.arguments).stdout
    assert "Omittable:" in printed
    assert (
        f"Model calls in the analysis: {sum(finding['model_calls'] for finding in findings):,}\n" in printed
    )
    assert len(analysed.server.requests) == asked
    assert {plot.stem for plot in folder.glob("*.png")} == {"tokens", "pass", "interventions"}
    assert not [file for file in folder.iterdir() if KEY.encode() in file.read_bytes()]
    assert (
        "analysis.samples=12, not 3"
        in elision("analyze", *analysed.arguments, "analysis.samples=3", code=2).stderr
    )


def test_sft_and_rl_go_on_from_the_samples(analysed):
    path, made = analysed.path, analysed.made
    assert pq.read_table(path / "s.parquet").to_pylist() == lines(path / "analysis/samples.jsonl")
    assert (made["multi_turn"], made["refused"]) == (TASKS, 0)
    assert made["single_turn"] == made["thoughts"] + made["observations"]
    arguments = *analysed.arguments, "run.steps=1", "algorithm.group_size=2", "algorithm.groups_per_step=1"
    asked = len(analysed.server.requests)
    assert f"trains on {TASKS} samples" in analysed.started.stderr
    assert not (path / "checkpoints").exists()
    trained = elision("train", *arguments, "--json")
    assert "cold start" not in trained.stderr
    assert json.loads(trained.stdout)["stages"]["sft"]["omitted_thoughts"] > 0  # only the samples show that
    assert len(analysed.server.requests) == asked


def test_cases_are_evaluated_side_by_side_with_their_kl(run):
    first = f"model.path={run.path}/weights/0"
    shared = *ECHO, f"run.dir={run.path}", "env.options={}", "eval.episodes=16", "eval.samples=4"
    cases = json.loads(
        elision(
            "eval", *shared, "eval.temperature=1", "--json", "--case", "sft", first, "--case", "rl"
        ).stdout
    )["cases"]
    sft, rl = cases["sft"], cases["rl"]
    assert sft["tasks"] == rl["tasks"] == 4
    assert rl["pass_at_1"] <= rl["pass_at_2"] <= rl["pass_at_4"]
    assert rl["gaps"]["billed"]["mean"] == pytest.approx(rl["tokens"]["billed"] - sft["tokens"]["billed"])
    assert rl["kl"]["low"] < rl["kl"]["mean"] < rl["kl"]["high"]
    assert rl["kl"]["mean"] != 0


def test_notes_and_a_preference_train_exactly(run, tmp_path):
    start = f"model.path={run.path}/weights/0", "cold_start.steps=30", "run.steps=2", f"run.dir={tmp_path}"
    elision(
        "train",
        *ECHO,
        *start,
        "context.policy=mem_agent",
        "context.options.memory_tokens=12",
        "algorithm.method=depo",
        "algorithm.beta=0",
    )
    episodes = [episode for episode in exported(tmp_path) if episode["trained_at_step"]]
    assert all(episode["turns"][1]["is_note"] for episode in episodes)
    assert gap_to_stock_transformers(tmp_path, episodes, 0.6) < 1e-3
    metrics = lines(tmp_path / "metrics.jsonl")
    sampled = sum(len(turn["sampled_ids"]) for episode in episodes for turn in episode["turns"])
    assert sum(step["sampled_tokens"] for step in metrics) == sampled
    assert metrics[0]["logprob_gap"] < 1e-3 < metrics[0]["grad_norm"]
