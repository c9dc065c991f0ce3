"""The findings of many tasks, by turn. Every estimate is over the tasks that measured that turn."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from elision.rollout.intervals import Estimate, average, share
from elision.trainer.analysis import KINDS, Finding

PARTS = ("thought", "action", "observation")
_REASONS = 20


def estimate_accuracy_change(changes: Sequence[float]) -> Estimate:
    """Return the mean of paired differences in [-1, 1], with a 95% interval.

    Most differences are 0, so Student's interval alone would often have no width. One pseudo-observation
    at each extreme restores its coverage.
    """
    mean, (_, low, high) = fmean(changes), average([*changes, -1, 1])
    assert low is not None
    assert high is not None
    return Estimate(mean, min(max(low, -1), mean), max(min(high, 1), mean))


def report(findings: Sequence[Finding], samples: int) -> dict[str, Any]:
    """`by_turn` has one row for each turn and measure, with its `tasks`, `mean`, `low` and `high`."""
    values: dict[tuple[int, str], list[float]] = defaultdict(list)
    totals, tried, omittable, left_out = (Counter[str]() for _ in range(4))
    for finding in findings:
        left_out.update(finding.left_out)
        for turn, tokens in enumerate(finding.tokens, 1):
            totals.update(tokens)
            for part in PARTS:
                values[turn, f"{part}_tokens"].append(tokens[part])
                values[turn, f"{part}_share"].append(tokens[part] / sum(tokens.values()))
        for turn, measure, value in finding.measures:
            values[turn, measure].append(value)
        # Format 1 also marked failed episodes. Without those, all findings describe one population.
        for one in finding.interventions if finding.script.success else ():
            tried[one.kind] += 1
            omittable[one.kind] += one.omittable
            values[one.turn, f"{one.kind}_omittable"].append(one.omittable)

    def row(turn: int, measure: str, by_task: list[float]) -> dict[str, Any]:
        if measure.startswith("pass") or measure.endswith("omittable"):
            estimate = share(by_task)
        elif measure.endswith("accuracy_change"):
            estimate = estimate_accuracy_change(by_task)
        else:
            estimate = average(by_task)
        return {"turn": turn, "measure": measure, "tasks": len(by_task), **estimate._asdict()}

    return {
        "tasks": len(findings),
        "k": samples,
        "teacher_pass_at_1": fmean(finding.script.success for finding in findings),
        "token_share": {part: totals[part] / totals.total() for part in PARTS},
        **{f"{kind}s": {"tried": tried[kind], "omittable": omittable[kind]} for kind in KINDS},
        "trials_left_out": dict(left_out.most_common(_REASONS)),
        "model_calls": sum(finding.model_calls or 0 for finding in findings),
        "tasks_without_call_count": sum(finding.model_calls is None for finding in findings),
        "by_turn": [row(*key, by_task) for key, by_task in sorted(values.items())],
    }
