"""A run's metrics as columns, thinned to what a chart can show."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, batched
from typing import Any

POINTS = 600

type Row = Mapping[str, Any]
type Columns = dict[str, list[float | None]]


def series(metrics: Sequence[Row], stages: Mapping[str, Row]) -> dict[str, Any]:
    """Each kind has columns for all environments under "", and for each one of a mix under its label."""
    elapsed = accumulate(row["step_seconds"] for row in metrics)
    seconds = dict(zip((row["step"] for row in metrics), elapsed, strict=True))
    return {
        "training": _by_env([(row["step"], row) for row in metrics], seconds),
        "evaluation": _by_env(evaluations(metrics, stages), seconds),
        "steps_per_point": _width(len(metrics)),
    }


def evaluations(metrics: Sequence[Row], stages: Mapping[str, Row]) -> list[tuple[int, Row]]:
    """Those during RL and those after each stage, by step."""
    during = {row["step"]: row["eval"] for row in metrics if "eval" in row}
    return sorted((during | {result["step"]: result for result in stages.values()}).items())


def _by_env(results: Sequence[tuple[int, Row]], seconds: Mapping[int, float]) -> dict[str, Columns]:
    rows: dict[str, list[Row]] = {"": []}
    for step, result in results:
        when = {"step": step, "seconds": seconds.get(step, 0.0)}
        for label, part in {"": result, **result.get("by_env", {})}.items():
            ends = {
                f"{name}_{end}": value
                for name, interval in part.get("intervals", {}).items()
                for end, value in zip(("low", "high"), interval, strict=True)
            }
            rows.setdefault(label, []).append({**part, **part["tokens"], **ends, **when})
    return {label: _columns(some) for label, some in rows.items()}


def _width(count: int) -> int:
    return math.ceil(count / POINTS) or 1


def _columns(rows: Sequence[Row]) -> Columns:
    names = {name for row in rows for name, value in row.items() if isinstance(value, int | float)}
    points = list(batched(rows, _width(len(rows)), strict=False))
    return {name: [_point(name, some) for some in points] for name in sorted(names | {"step", "seconds"})}


def _point(name: str, rows: Sequence[Row]) -> float | None:
    """A mean, placed at its last step. Where a value is not finite, the line has a gap."""
    if name == "step":
        return int(rows[-1][name])
    values = [value for row in rows if (value := row.get(name)) is not None]
    if not values:
        return None
    value = max(values) if name in ("seconds", "max_staleness") else sum(values) / len(values)
    return float(f"{value:.6g}") if math.isfinite(value) else None
