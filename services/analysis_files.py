"""Writes an analysis's report as tables and plots."""

import csv
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from elision.services import durable
from elision.services.analysis_folder import AnalysisFolder
from elision.trainer.analysis import KINDS, Finding
from elision.trainer.analysis_report import PARTS

_COLOURS = dict(zip(PARTS, ("C0", "C2", "C1"), strict=True))


def write(folder: AnalysisFolder, report: dict[str, Any], findings: list[Finding]) -> None:
    _table(folder.path / "by_turn.csv", report["by_turn"])
    marks = [
        {"env": finding.env, "task_id": finding.script.task_id, "turn": one.turn, "kind": one.kind}
        | {
            "omittable": one.omittable,
            "accuracy": one.control and one.control.accuracy,
            "accuracy_without": one.without and one.without.accuracy,
            "tokens": one.control and one.control.tokens,
            "tokens_without": one.without and one.without.tokens,
            "trials": one.control.trials if one.control else 0,
            "trials_without": one.without.trials if one.without else 0,
            "group_size": one.group_size,
        }
        for finding in findings
        for one in finding.interventions
    ]
    _table(folder.path / "marks.csv", marks)

    def each(names: tuple[str, ...], suffix: str) -> dict[str, str]:
        return {name: f"{name}_{suffix}" for name in names}

    plots = {
        "tokens": {"Tokens in the turn": each(PARTS, "tokens"), "Share of its tokens": each(PARTS, "share")},
        "pass": {"Success from this turn on": {"Pass@1": "pass_at_1", f"Pass@{report['k']}": "pass_at_k"}},
        "interventions": {
            "Change in accuracy without it": each(KINDS, "accuracy_change"),
            "Change in tokens without it": each(KINDS, "token_change"),
            "Share that is omittable": each(KINDS, "omittable"),
        },
    }
    for name, panels in plots.items():
        _plot(folder.path / f"{name}.png", report["by_turn"], panels)
    durable.write_text(folder.report, json.dumps(report, indent=2) + "\n")


def _table(path: Path, rows: list[dict[str, Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0] if rows else ()))
        writer.writeheader()
        writer.writerows(rows)


def _plot(path: Path, rows: list[dict[str, Any]], panels: Mapping[str, Mapping[str, str]]) -> None:
    figure = Figure(figsize=(4.5 * len(panels), 3.5), layout="constrained")
    for axes, (title, lines) in zip(
        figure.subplots(ncols=len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        for label, measure in lines.items():
            turns, means, lows, highs = (
                [
                    row[column] if row[column] is not None else row["mean"]
                    for row in rows
                    if row["measure"] == measure
                ]
                for column in ("turn", "mean", "low", "high")
            )
            (line,) = axes.plot(turns, means, marker="o", label=label, color=_COLOURS.get(label))
            axes.fill_between(turns, lows, highs, alpha=0.2, color=line.get_color(), linewidth=0)
        axes.set(title=title, xlabel="Turn")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
    figure.savefig(path, dpi=120)
