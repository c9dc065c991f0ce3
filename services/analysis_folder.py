"""The folder that holds an analysis and the samples made from it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from elision.rollout.errors import UsageError
from elision.rollout.redaction import redact
from elision.services import durable
from elision.services.config.job import check_lasting
from elision.services.config.schema import Config, Endpoint, environments
from elision.services.model_files import get_revision
from elision.services.run_folder import locked
from elision.trainer.analysis import Finding

FORMAT = 2
"""A directory of format 1 becomes format 2 when it is resumed. Its findings keep their format 1 rows."""


def _settings(config: Config, model: str) -> dict[str, Any]:
    """What a finding depends on. The count of tasks may grow, and an endpoint may move."""
    mutable_keys = "dir", "tasks", "turn_stride"
    analysis = {f"analysis.{k}": v for k, v in asdict(config.analysis).items() if k not in mutable_keys}
    endpoint = redact(asdict(config.endpoint if config.endpoint.url else Endpoint()))
    envs = environments(config.env).values()
    return {
        "format": FORMAT,
        "model.path": model,
        "model.revision": get_revision(model, config.model),
        **{f"endpoint.{name}": endpoint[name] for name in ("model", "body", "body_without_thought")},
        **{f"rollout.{name}": limit for name, limit in asdict(config.rollout).items() if name != "workers"},
        "eval.prices": config.eval.prices if config.analysis.tokens == "billed" else None,
        "env.name": [env.name for env in envs],
        "env.options": redact([env.options for env in envs]),
        "env.max_turns": [env.max_turns for env in envs],
        "context": asdict(config.context),
        "run.seed": config.run.seed,
        **analysis,
    }


class AnalysisFolder:
    def __init__(self, config: Config) -> None:
        self.path = Path(config.analysis.dir or Path(config.run.dir, "analysis"))
        self.findings = self.path / "findings.jsonl"
        self.report = self.path / "report.json"
        self.checked = self.path / "synthesis.jsonl"
        self.samples = self.path / "samples.jsonl"
        self._config, self._settings = config, self.path / "analysis-settings.json"

    def settings(self) -> dict[str, Any]:
        """Empty until there is something to protect."""
        if not (self._settings.exists() and self.findings.exists() and self.findings.stat().st_size):
            return {}
        stored: dict[str, Any] = json.loads(self._settings.read_bytes())
        if stored["format"] > FORMAT:
            raise UsageError(
                f"{self.path} has format {stored['format']}, and this release reads {FORMAT}: upgrade Elision"
            )
        return {"model.revision": None} | stored  # format 1 has no revision

    def check(self, model: str) -> None:
        check_lasting(self.path, "analysis.dir")
        if not self._settings.exists() and self.path.is_dir() and any(self.path.glob("[!.]*")):
            raise UsageError(f"analysis.dir {self.path} is not empty, and holds no analysis")
        self._refuse_changes(_settings(self._config, model))

    def check_samples(self) -> None:
        """They show one environment's turns, in one context policy's contexts."""
        now = _settings(self._config, "")
        self._refuse_changes({name: now[name] for name in ("env.name", "context")})

    def _refuse_changes(self, now: dict[str, Any]) -> None:
        now = redact(now)
        for name, value in redact(self.settings()).items():
            if name != "format" and value != now.get(name, value):
                raise UsageError(
                    f"{self.path} holds an analysis with {name}={json.dumps(value)}, "
                    f"not {json.dumps(now[name])}. Restore that value, or choose another analysis.dir"
                )

    def finished_report(self) -> dict[str, Any] | None:
        report = json.loads(self.report.read_bytes()) if self.report.exists() else None
        enough = report and report["tasks_asked_for"] >= self._config.analysis.tasks
        return report if report and enough and not report["tasks_failed"] else None

    def read_findings(self) -> list[Finding]:
        samples = self.settings().get("analysis.samples", self._config.analysis.samples)
        return [Finding.from_json(row, samples) for row in durable.read_lines(self.findings)]

    def to_synthesize(self) -> list[Finding]:
        done = {(task["env"], task["task_id"]) for task in durable.read_lines(self.checked)}
        return [f for f in self.read_findings() if f.script.success and (f.env, f.script.task_id) not in done]

    @contextmanager
    def claim(self, model: str) -> Iterator[None]:
        with locked(self.path, "analysis.dir"):
            self.check(model)
            durable.write_text(self._settings, json.dumps(_settings(self._config, model), indent=2))
            for log in filter(Path.exists, (self.findings, self.checked)):
                durable.write_lines(log, durable.read_lines(log))  # less a line that a crash cut short
            yield
