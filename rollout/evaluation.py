"""What an evaluation reports beyond its means, and how two on the same tasks differ."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from statistics import fmean
from typing import Any

from elision.rollout.episode import Episode
from elision.rollout.intervals import Estimate, amount, average, pass_at, share
from elision.rollout.ledger import COUNTS, Prices
from elision.rollout.measures import measure, summarize

_SHARES = ("pass_at_1", "task_reward")
_ESTIMATED = (*_SHARES, "turns", *COUNTS)


def by_task[T](episodes: Sequence[Episode], values: Iterable[T]) -> dict[tuple[str, str], list[T]]:
    """One that a fault ended is left out."""
    grouped = defaultdict(list)
    for episode, value in zip(episodes, values, strict=True):
        if episode.status != "failed":
            grouped[episode.env, episode.task_id].append(value)
    return grouped


def _task_means(episodes: Sequence[Episode], prices: Prices) -> dict[tuple[str, str], dict[str, float]]:
    tasks = by_task(episodes, (measure(episode, prices) for episode in episodes))
    return {
        task: {name: fmean(row[name] for row in rows) for name in _ESTIMATED} for task, rows in tasks.items()
    }


def report(episodes: Sequence[Episode], prices: Prices, samples: int, by_env: bool) -> dict[str, Any]:
    means = _task_means(episodes, prices).values()
    estimates = {
        name: (share if name in _SHARES else amount)([row[name] for row in means]) for name in _ESTIMATED
    }
    successes = by_task(episodes, (episode.success for episode in episodes)).values()
    passes = {}
    for k in sorted({samples, *(2**power for power in range(samples.bit_length()))} - {1}):
        if chances := [pass_at(k, len(tried), sum(tried)) for tried in successes if len(tried) >= k]:
            estimates[f"pass_at_{k}"] = share(chances)
            passes[f"pass_at_{k}"] = fmean(chances)
    passed = [len(e.acting_turns) for e in episodes if e.success and e.status != "failed"]
    return {
        **summarize(episodes, prices, by_env),
        **passes,
        "passed_turns": fmean(passed) if passed else None,
        "tasks": len(means),
        "intervals": {name: [estimate.low, estimate.high] for name, estimate in estimates.items()},
        "omissions_by_turn": omissions_by_turn(episodes),
    }


def omissions_by_turn(episodes: Sequence[Episode]) -> list[dict[str, int]]:
    turns = zip_longest(*(_omissions(episode) for episode in episodes if episode.status != "failed"))
    return [
        {
            "turn": number,
            "episodes": len(taken := list(filter(None, alike))),
            "thoughts": sum(thought for thought, _ in taken),
            "observations": sum(observations for _, observations in taken),
        }
        for number, alike in enumerate(turns, 1)
    ]


def _omissions(episode: Episode) -> list[tuple[bool, int]]:
    """What a note removes counts for the turn before it."""
    omissions: list[tuple[bool, int]] = []
    for turn in episode.turns:
        thought, observations = omissions.pop() if turn.is_note else (turn.empty_thought, 0)
        omissions.append((thought, observations + len(turn.omitted)))
    return omissions


def gaps(episodes: Sequence[Episode], first: Sequence[Episode], prices: Prices) -> dict[str, Estimate]:
    """These episodes' measures less those of `first`, paired by task."""
    ours, theirs = _task_means(episodes, prices), _task_means(first, prices)
    tasks = ours.keys() & theirs.keys()
    return {name: average([ours[t][name] - theirs[t][name] for t in tasks]) for name in _ESTIMATED if tasks}
