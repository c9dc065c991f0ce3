"""Cold-start samples from one analysed episode."""

from typing import Any

from elision.rollout.envs.environment import EnvironmentFault
from elision.rollout.script import Retelling, Script
from elision.trainer.analysis import KINDS, Finding
from elision.trainer.marking import Marker, sort_candidates
from elision.trainer.samples import rows_of
from elision.trainer.trials import Candidate, Trials, select_turns


async def synthesize(trials: Trials, finding: Finding) -> dict[str, Any]:
    """The `rows` of a successful episode's samples, with counts of the omissions made and not made."""
    script, agent = finding.script, trials.agent
    candidates = [
        i.candidate for i in finding.interventions if i.omittable and i.kind in agent.policy.omittable
    ]
    name, rows = f"{finding.env}/{script.task_id}", []

    async def write(sample_id: str, kind: str, edited: Script, turn: int | None = None) -> None:
        retelling = Retelling(edited, agent)
        await retelling.play(finding.env)
        calls = (call for number, call in retelling.conversations if turn in (None, number))
        rows.extend(rows_of(calls, sample_id=sample_id, kind=kind, env=finding.env, task_id=script.task_id))

    for one in candidates:
        edited = script.omitting(**{f"{one.kind}s": [one.turn]})
        await write(
            f"{name}/{one.kind}-{one.turn}", "single_turn", edited, one.turn + (one.kind == "observation")
        )
    made, refused = await _combine_omissions(trials, finding, candidates)
    thoughts, observations = (select_turns(made, kind) for kind in KINDS)
    await write(name, "multi_turn", script.omitting(thoughts, observations))
    return {
        "rows": rows,
        "thoughts": len(thoughts),
        "observations": len(observations),
        "refused": refused,
        "unchecked": len(candidates) - len(made) - refused,
        "model_calls": trials.model_calls,
    }


async def _combine_omissions(
    trials: Trials, finding: Finding, candidates: list[Candidate]
) -> tuple[list[Candidate], int]:
    """Return the candidates that can be omitted together, and the number that failed in combination.

    Two candidates that are each omittable may not be so together, as when one repeats the other. If the whole
    set does not pass, each is added in the episode's order and tested with those accepted before it.
    """
    if len(candidates) < 2 or set(candidates) <= set(finding.joint_omissions):
        return candidates, 0
    ordered, marker = sort_candidates(candidates), Marker(trials)
    made, refused = ordered[:1], 0  # the analysis has accepted the first without the others
    try:
        await trials.follow(finding.script)
    except EnvironmentFault:
        return made, refused
    result = await marker.run_group(ordered)
    if result.passed_jointly and len(await marker.mark_members(result)) == len(ordered):
        return ordered, 0
    for candidate in ordered[1:]:
        mark = await marker.mark_candidate(candidate, made)
        if mark and mark.omittable:
            made.append(candidate)
        elif mark:
            refused += 1
    return made, refused
