"""Measures one task's contribution to the per-turn estimates.

No stopping rule selects these trials, so each measure is an unbiased estimate for its task and turn.
"""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from elision.trainer.trials import Candidate, Trials


class TurnMeasure(NamedTuple):
    turn: int
    measure: str
    value: float


def describe_change(candidate: Candidate, accuracy_change: float, token_change: float) -> list[TurnMeasure]:
    return [
        TurnMeasure(candidate.turn, f"{candidate.kind}_accuracy_change", accuracy_change),
        TurnMeasure(candidate.turn, f"{candidate.kind}_token_change", token_change),
    ]


async def measure_turn(trials: Trials, start: int, candidates: Sequence[Candidate]) -> list[TurnMeasure]:
    """Return the pass rates after `start` scripted turns, and the effects of the candidates there."""
    candidates = [candidate for candidate in candidates if candidate.start == start]
    control, *treatments = await asyncio.gather(
        trials.run_trial(0, start), *(trials.run_trial(0, start, [candidate]) for candidate in candidates)
    )
    if not control:
        return []
    measures = [TurnMeasure(start + 1, "pass_at_1", float(control.success))]
    for candidate, trial in zip(candidates, treatments, strict=True):
        if trial:
            measures += describe_change(
                candidate, trial.success - control.success, trial.tokens - control.tokens
            )
    # The first success decides whether any of k trials succeeds.
    for index in range(trials.settings.samples):
        if not (control := await trials.run_trial(index, start)):
            return measures
        if control.success:
            return [*measures, TurnMeasure(start + 1, "pass_at_k", 1.0)]
    return [*measures, TurnMeasure(start + 1, "pass_at_k", 0.0)]
