"""`elision eval`, and the tables that show evaluations."""

from argparse import Namespace
from itertools import zip_longest
from typing import Any

from tabulate import tabulate

from elision.rollout.errors import UsageError
from elision.services.cli.outcome import Outcome
from elision.services.stages import evaluation

_OMISSIONS = ("omitted_thoughts", "omitted_observations")
_COUNTED = ("turns", "passed_turns", "notes", "kl", *_OMISSIONS)


def evaluate(arguments: Namespace) -> Outcome:
    results = evaluation.compare(arguments.recipe, arguments.overrides, cases(arguments) or {"eval": []})
    text = "\n\n".join(filter(None, [table(results), _gaps(results), _by_turn(results)]))
    return Outcome({"cases": results} if arguments.case else results["eval"], text)


def cases(arguments: Namespace) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name, *own in arguments.case:
        if "=" in name or name in found:
            raise UsageError(f"each --case begins with a name of its own, and '{name}' is not one")
        found[name] = own
    return found


def _number(name: str, value: float, sign: str = "") -> str:
    digits = 2 if name in _COUNTED else 3 if name.startswith(("pass", "task_")) else 0
    return f"{value:{sign},.{digits}f}"


def _estimate(name: str, mean: float | None, low: float | None, high: float | None, sign: str = "") -> str:
    if mean is None:
        return ""
    bounds = "" if low is None or high is None else f" ({_number(name, low)} to {_number(name, high)})"
    return _number(name, mean, sign) + bounds


def _tabulated(rows: list[list[str]], headers: list[str]) -> str:
    return str(tabulate(rows, headers, tablefmt="plain", disable_numparse=True))


def table(results: dict[str, Any]) -> str:
    """Means per episode, with 95% intervals."""
    flat = [result | result["tokens"] for result in results.values()]
    first = flat[0]
    passes = [name for name in first if name.startswith("pass_at")]
    notes = ["notes"] * any(result.get("notes") for result in flat)
    rows = [
        [f"{name} tokens" if name in first["tokens"] else name]
        + [_estimate(name, r.get(name), *r.get("intervals", {}).get(name, (None, None))) for r in flat]
        for name in ("episodes", *passes, "turns", "passed_turns", *notes, *_OMISSIONS, *first["tokens"])
    ]
    for label in first.get("by_env", ()):
        parts = (result["by_env"].get(label, {}).get("pass_at_1") for result in flat)
        rows.append([f"pass_at_1 of {label}", *(_estimate("pass", part, None, None) for part in parts)])
    return _tabulated(rows, ["", *results])


def _gaps(results: dict[str, Any]) -> str:
    first, *others = results
    if not others:
        return ""
    gaps = [results[name]["gaps"] | {"kl": results[name]["kl"]} for name in others]
    rows = [
        [name, *(_estimate(name, **gap[name], sign="+") if gap.get(name) else "none" for gap in gaps)]
        for name in gaps[0]
    ]
    return _tabulated(rows, [f"against {first}", *others])


def _by_turn(results: dict[str, Any]) -> str:
    if not any(result[name] for result in results.values() for name in _OMISSIONS):
        return ""
    turns = zip_longest(*(result["omissions_by_turn"] for result in results.values()))
    rows = [
        [str(number)]
        + [
            f"{t['thoughts'] / t['episodes']:.2f}, {t['observations'] / t['episodes']:.2f}" if t else ""
            for t in alike
        ]
        for number, alike in enumerate(turns, 1)
    ]
    return "Thoughts and observations omitted in each turn\n" + _tabulated(rows, ["turn", *results])
