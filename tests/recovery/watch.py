"""What a run's folder shows of it."""

import json
from collections import Counter

import psutil

from tests.system.command import elision, exported, lines


class Watch:
    def __init__(self, path):
        self.path = path

    def events(self, kind, role=""):
        return [
            e for e in lines(self.path / "events.jsonl") if e["event"] == kind and e["role"].startswith(role)
        ]

    def process(self, role):
        return psutil.Process(self.events("started", role)[-1]["pid"])

    def step(self):
        return len(lines(self.path / "metrics.jsonl"))

    def more_steps(self, command, count):
        step = self.step()
        command.until(lambda: self.step() >= step + count)

    def books(self):
        books = json.loads(elision("status", self.path, "--json").stdout)
        parts = books["trained"], books["waiting"], books["in_flight"], *books["dropped"].values()
        assert books["admitted"] == sum(parts)
        return books

    def assert_complete(self, steps):
        """Every step had two whole groups, and the tasks came round evenly."""
        books, trained = self.books(), [e for e in exported(self.path) if e["trained_at_step"]]
        assert (books["trained"], books["waiting"], books["in_flight"]) == (8 * steps, 0, 0)
        assert Counter(e["trained_at_step"] for e in trained) == dict.fromkeys(range(1, steps + 1), 8)
        assert Counter(e["task_id"] for e in trained) == {f"train-{n}": 8 * steps / 12 for n in range(12)}
        assert [line["step"] for line in lines(self.path / "metrics.jsonl")] == list(range(1, steps + 1))
        return trained
