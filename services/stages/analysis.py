"""`analyze` and `synthesize`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from elision.rollout.errors import RunError
from elision.services import blocking, durable, progress, row_files
from elision.services.analysis_folder import AnalysisFolder
from elision.services.config.schema import Config
from elision.services.stages import models
from elision.trainer import samples


def analyze(config: Config, overrides: Sequence[str]) -> dict[str, Any]:
    """`overrides` are those that `config` was loaded with, which say whose choice its model is."""
    return _complete(config, models.choose(config, models.names(overrides)), synthesize=False)


def synthesize(config: Config, overrides: Sequence[str], out: Path | None) -> dict[str, Any]:
    write = out and row_files.writer(out)
    result, rows = make_samples(config, models.names(overrides))
    if write:
        write(rows, samples.SCHEMA)
        result["out"] = str(out)
    return result


def teacher(config: Config, named: set[str]) -> str:
    """The model that samples are made with: that of the analysis, if there is one."""
    analysed = None if "model.path" in named else AnalysisFolder(config).settings().get("model.path")
    return analysed or models.choose(config, named)


def make_samples(config: Config, named: set[str]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The analysis comes first if it is not there. Returns the counts, and the rows."""
    folder = AnalysisFolder(config)
    report = _complete(config, teacher(config, named), synthesize=True)
    checked = sorted(durable.read_lines(folder.checked), key=lambda task: (task["env"], task["task_id"]))
    if not checked:
        raise RunError(
            f"the teacher solved none of {report['tasks']} tasks, so there is nothing to learn from: use "
            "analysis.teacher=expert, an endpoint or another model.path, with another analysis.dir"
        )
    rows = [row for task in checked for row in task["rows"]]
    durable.write_lines(folder.samples, rows)
    kinds = Counter({row["sample_id"]: row["kind"] for row in rows}.values())
    result: dict[str, Any] = {kind: kinds[kind] for kind in ("single_turn", "multi_turn")}
    result |= {
        name: sum(task[name] for task in checked)
        for name in ("thoughts", "observations", "refused", "unchecked")
    }
    result["model_calls"] = sum(task.get("model_calls", 0) for task in checked)  # format 1 has no count
    return result | {"rows": len(rows), "out": str(folder.samples)}, rows


def describe_model_calls(report: dict[str, Any]) -> str:
    uncounted = report.get("tasks_without_call_count", report["tasks"])  # a report of format 1 has no count
    suffix = f", and an unrecorded number for {uncounted} tasks of an earlier release" if uncounted else ""
    return f"Model calls in the analysis: {report.get('model_calls', 0):,}{suffix}"


def _complete(config: Config, model: str, synthesize: bool) -> dict[str, Any]:
    folder = AnalysisFolder(config)
    folder.check(model)
    report = folder.finished_report()
    if not report or (synthesize and folder.to_synthesize()):
        with models.playing([(config, model)], config.analysis.teacher == "expert"), folder.claim(model):
            from elision.services import analysis  # slow to import, so it follows the checks

            progress.say(f"Analysing {models.title(config, model)} in {folder.path}")
            report = blocking.run(analysis.run(config, model, synthesize))
            if synthesize:  # `analyze` prints the count with its table
                progress.say(describe_model_calls(report))
    success_rows = (
        row for row in report["by_turn"] if row["measure"].startswith("pass") or "omittable" in row["measure"]
    )
    if not any(row["mean"] for row in success_rows):
        progress.say(
            "The model finished no task in any trial, so nothing shows what it can omit. Its samples teach "
            "only the turn format: after `elision sft`, analyse again with another analysis.dir."
        )
    return report
