"""The turn analysis of one task: where its tokens go, and what can be left out."""

import asyncio
from dataclasses import asdict, dataclass
from typing import Any

from elision.rollout import grammar
from elision.rollout.envs.environment import Step
from elision.rollout.intervals import pass_at
from elision.rollout.script import Retelling, Script
from elision.trainer.marking import Intervention, Marker
from elision.trainer.stopping_rule import Outcome
from elision.trainer.trials import Candidate, Trials
from elision.trainer.turn_measures import TurnMeasure, describe_change, measure_turn

KINDS = ("thought", "observation")


@dataclass(frozen=True)
class Finding:
    env: str
    script: Script
    tokens: list[dict[str, int]]
    """Of each turn's `thought`, `action` and `observation`."""
    measures: list[TurnMeasure]
    interventions: list[Intervention]
    joint_omissions: list[Candidate]
    """Omittable candidates that also passed their trials together."""
    left_out: dict[str, int]
    model_calls: int | None
    """None in a finding of format 1."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any], samples: int) -> "Finding":
        """Read a finding of format 1 or 2. `samples` is the `analysis.samples` that it was made with."""
        script = stored["script"] | {"steps": [Step(**step) for step in stored["script"]["steps"]]}
        interventions = [
            Intervention(
                **entry | {key: entry[key] and Outcome(**entry[key]) for key in ("control", "without")}
            )
            for entry in stored["interventions"]
        ]
        if "controls" in stored:
            measures = _derive_format_1_measures(stored["controls"], interventions, samples)
            stored = stored | {"measures": measures, "joint_omissions": [], "model_calls": None}
        return cls(
            stored["env"],
            Script(**script),
            stored["tokens"],
            [TurnMeasure(*measure) for measure in stored["measures"]],
            interventions,
            [Candidate(*candidate) for candidate in stored["joint_omissions"]],
            stored["left_out"],
            stored["model_calls"],
        )


def _derive_format_1_measures(
    controls: list[dict[str, Any] | None], interventions: list[Intervention], samples: int
) -> list[TurnMeasure]:
    """Format 1 ran all `samples` trials at every turn, so its outcomes are unbiased measures."""
    measures = []
    for turn, stored in enumerate(controls, 1):
        if stored:
            control = Outcome(**stored)
            measures.append(TurnMeasure(turn, "pass_at_1", control.accuracy))
            if control.trials == samples:
                measures.append(TurnMeasure(turn, "pass_at_k", pass_at(samples, samples, control.successes)))
    for mark in interventions:
        assert mark.control
        assert mark.without
        accuracy_change = mark.without.accuracy - mark.control.accuracy
        measures += describe_change(
            mark.candidate, accuracy_change, mark.without.tokens - mark.control.tokens
        )
    return measures


@dataclass(frozen=True)
class UnparsedEpisode:
    """A failed episode of the teacher in which most replies do not parse."""

    example_reply: str
    model_calls: int


def detect_unparsed_episode(trials: Trials) -> UnparsedEpisode | None:
    script = trials.script
    unparsed = [reply for reply in script.replies if not trials.agent.policy.read(reply)]
    if script.success or 2 * len(unparsed) <= len(script.replies):
        return None
    return UnparsedEpisode(unparsed[0], trials.model_calls)


async def analyze(trials: Trials, task_index: int = 0, turn_stride: int = 1) -> Finding:
    """Measure every `turn_stride`-th turn, and mark the candidates if the teacher solved the task.

    `task_index` sets the offset of the measured turns, so that consecutive tasks cover all turns.
    """
    script, policy, settings = trials.script, trials.agent.policy, trials.settings
    turns = (await Retelling(script, trials.agent).play(trials.env)).acting_turns
    may_skip = policy.read(grammar.write(grammar.Reply("", ""))) is not None
    candidates = [
        Candidate("thought", n) for n, turn in enumerate(turns, 1) if turn.thought_tokens and may_skip
    ]
    for number in range(1, len(turns) - 1):
        if turns[number].parsed and not any(number in turn.omitted for turn in turns[: number + 1]):
            candidates.append(Candidate("observation", number))
    candidates = [candidate for candidate in candidates if candidate.turn <= settings.max_turn]
    starts = range(task_index % turn_stride, min(len(turns), settings.max_turn + 2), turn_stride)
    marker = Marker(trials)
    interventions, by_turn = await asyncio.gather(
        marker.mark_candidates(candidates if script.success else []),
        asyncio.gather(*(measure_turn(trials, start, candidates) for start in starts)),
    )
    tokens = []
    for number, turn in enumerate(turns, 1):
        closed = turn.text + grammar.THOUGHT_END  # a turn may be cut short in mid-thought
        thought = min(len(trials.agent.chat.encode(grammar.thought_of(closed))), len(turn.sampled_ids))
        observation = len(trials.agent.chat.text(turn.observation)) if number < len(turns) else 0
        tokens.append(
            {"thought": thought, "action": len(turn.sampled_ids) - thought, "observation": observation}
        )
    return Finding(
        trials.env,
        script,
        tokens,
        [measure for measures in by_turn for measure in measures],
        interventions,
        marker.joint_omissions,
        dict(trials.left_out),
        trials.model_calls,
    )
