"""What one whole run through Ray, gRPC and FSDP leaves behind."""

import ipaddress
import json
from collections import Counter

import pyarrow.parquet as pq
import pytest

from tests import browser
from tests.environments import MARKUP
from tests.services.dashboard.pages import decoded, needs_chromium, serving
from tests.system.command import elision, exported, gap_to_stock_transformers
from tests.system.conftest import STEPS


def versions_of(episode):
    return {version for turn in episode["turns"] for version in turn["versions"]}


def trained(run, step):
    return [episode for episode in run.episodes if episode["trained_at_step"] == step]


def test_stock_transformers_reproduces_every_recorded_logprob(run):
    turns = [turn for episode in run.episodes for turn in episode["turns"]]
    assert any(turn["omitted"] for turn in turns)
    assert any(len(versions_of(episode)) > 1 for episode in run.episodes)
    assert gap_to_stock_transformers(run.path, run.episodes, 0.6) < 1e-3


def test_the_weights_moved_enough_for_a_wrong_version_to_show(run):
    mislabelled = [
        {"turns": [turn | {"versions": [0] * len(turn["versions"])} for turn in episode["turns"]]}
        for episode in trained(run, STEPS)
    ]
    assert gap_to_stock_transformers(run.path, mislabelled, 0.6) > 1e-2


def test_the_learner_scores_what_the_generators_sampled(run):
    assert run.metrics[0]["logprob_gap"] < 1e-4
    assert run.metrics[0]["kl"] < 1e-7 < run.metrics[-1]["kl"]


def test_every_sampled_token_is_trained_once_and_within_the_staleness_limit(run):
    assert [(m["step"], m["version"]) for m in run.metrics] == [(step, step) for step in range(1, STEPS + 1)]
    for metrics in run.metrics:
        episodes = trained(run, metrics["step"])
        assert metrics["episodes"] == len(episodes) == 8
        assert metrics["sampled_tokens"] == sum(len(t["sampled_ids"]) for e in episodes for t in e["turns"])
        assert (
            metrics["max_staleness"] == metrics["step"] - 1 - min(min(versions_of(e)) for e in episodes) <= 2
        )


def test_generation_goes_on_during_learner_steps(run):
    assert sum(metrics["generated_during_step"] for metrics in run.metrics) > 0
    spanning = sum(len(versions_of(episode)) > 1 for episode in run.episodes if episode["trained_at_step"])
    assert sum(metrics["multi_version_episodes"] for metrics in run.metrics) == spanning > 0


def test_a_nan_reward_fails_its_episode_with_a_message_and_is_never_trained(run):
    failed = [episode for episode in run.episodes if episode["status"] == "failed"]
    assert {(episode["task_id"], episode["trained_at_step"]) for episode in failed} == {("train-5", None)}
    assert all("not nan" in episode["error"] for episode in failed)
    assert "episodes of task train-5 in tests.environments:Echo failed" in run.log
    assert sum(run.metrics[-1]["dropped_groups"].values()) == len({episode["group_id"] for episode in failed})


def test_evaluation_during_training_shares_neither_tasks_nor_temperature_with_it(run):
    assert [(m["step"], m["eval"]["episodes"]) for m in run.metrics if "eval" in m] == [(6, 4), (12, 4)]
    assert all(episode["task_id"].startswith("train-") for episode in run.episodes)
    evaluated = exported(run.path, "--stage", "rl")
    assert Counter(episode["task_id"] for episode in evaluated) == {
        f"test-{number}": 1 for number in range(4)
    }
    assert set().union(*map(versions_of, evaluated)) == {STEPS}
    assert gap_to_stock_transformers(run.path, evaluated, 0.3) < 1e-3
    assert gap_to_stock_transformers(run.path, trained(run, 8), 0.3) > 1e-2


def test_the_summary_is_what_was_printed_and_what_the_episodes_show(run):
    assert json.loads((run.path / "summary.json").read_text()) == run.printed
    episodes, result = exported(run.path, "--stage", "sft"), run.printed["stages"]["sft"]
    turns = [turn for episode in episodes for turn in episode["turns"]]
    assert result["pass_at_1"] == sum(episode["success"] for episode in episodes) / 4 > 0
    assert result["tokens"]["input"] == sum(len(turn["context_ids"]) for turn in turns) / 4
    assert result["tokens"]["generated"] == sum(len(turn["sampled_ids"]) for turn in turns) / 4


def test_parquet_holds_the_same_as_json_lines(run, tmp_path):
    elision("export", run.path, "--out", tmp_path / "episodes.PARQUET")
    assert pq.read_table(tmp_path / "episodes.PARQUET").to_pylist() == run.episodes


@needs_chromium
def test_the_report_and_the_dashboard_show_each_turn_as_the_model_saw_it(run, tmp_path):
    elision("report", run.path, "--out", report := tmp_path / "report.html")
    with browser.chromium() as chromium, serving(run.path) as url:
        for address in (report.as_uri(), url):
            with browser.visit(chromium, address) as page:
                assert "finished" in page.inner_text("#health")
                assert "waiting for a batch" in page.inner_text("#timelines")
                pass_at_1 = page.evaluate("document.querySelectorAll('#learning .plot')[1].data")
                assert pass_at_1[0]["y"] == [metrics["pass_at_1"] for metrics in run.metrics]
                assert pass_at_1[1]["x"] == [0, 6, 12]
                seen = browser.viewed(page)
                assert len(seen) == 4
                assert seen.items() <= decoded(run.path, trained(run, STEPS)).items()
                assert any(MARKUP in context for turns in seen.values() for context, _, _ in turns)


def test_every_port_is_on_loopback(run):
    addresses = [ipaddress.ip_address(address.ip.removeprefix("::ffff:")) for address in run.listening]
    assert len(addresses) > 10
    assert [address for address in addresses if not address.is_loopback] == []


def test_eval_gives_the_newest_weights_result_again(run):
    result = json.loads(elision("eval", *run.arguments, "generator.replicas=1", "--json").stdout)
    assert result | {"step": STEPS} == run.printed["stages"]["rl"]


def snapshot(folder):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")
    }


@pytest.mark.parametrize(
    "change", ["env.name=textcraft", "model.path=other/model", "model.tiny.layers=1", "cold_start.steps=1"]
)
def test_resuming_with_another_model_or_environment_is_refused_and_changes_nothing(run, change):
    before = snapshot(run.path)
    assert "cannot resume" in elision("train", *run.arguments, change, code=2).stderr
    assert snapshot(run.path) == before


def test_a_finished_run_does_not_answer_for_other_settings(run):
    assert "with algorithm.mu=0.5, not 0" in elision("train", *run.arguments, "algorithm.mu=0", code=2).stderr
    refusal = elision("eval", "quickstart", f"run.dir={run.path}", code=2).stderr
    assert 'trained with env.name="tests.environments:Echo", not "babyai"' in refusal


def test_a_finished_run_is_only_reported(run):
    before = snapshot(run.path)
    assert json.loads(elision("train", *run.arguments, "--json").stdout) == run.printed
    assert snapshot(run.path) == before
