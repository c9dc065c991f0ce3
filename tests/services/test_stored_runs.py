"""A run folder of each released format opens. `tests/recovery` resumes it."""

import json
from pathlib import Path

import pytest

from elision.rollout.errors import UsageError
from elision.services.export import export
from elision.services.status import status
from tests.system.command import gap_to_stock_transformers, lines

RUN = Path("tests/stored/run-1")
"""Killed after step 6 of 12, with a checkpoint of step 4."""


def test_its_books():
    found = status(RUN)
    assert found.pop("recent")["omitted_observations"] == 0.25
    assert found == {
        "admitted": 64, "trained": 32, "waiting": 16, "in_flight": 16, "dropped": {},
        "running": False, "step": 4, "saved_step": 4, "steps": 12, "lost_roles": 0,
        "stage": None, "bottleneck": None, "warnings": [],
    }  # fmt: skip
    with pytest.raises(UsageError, match="not a run folder"):
        status(RUN.parent)


def test_its_episodes_are_those_that_its_metrics_and_weights_tell_of(tmp_path):
    export(RUN, out := tmp_path / "episodes.jsonl", None)
    for metrics in lines(RUN / "metrics.jsonl")[:4]:
        turns = [turn for e in lines(out) if e["trained_at_step"] == metrics["step"] for turn in e["turns"]]
        assert sum(len(turn["sampled_ids"]) for turn in turns) == metrics["sampled_tokens"]
    assert (
        export(RUN, out, "sft") == json.loads((RUN / "summary.json").read_text())["stages"]["sft"]["episodes"]
    )
    assert gap_to_stock_transformers(RUN, lines(out), 0.3) < 1e-3
