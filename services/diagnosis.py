"""What limits a run's speed, and whether its learning has gone wrong."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import dropwhile, takewhile
from statistics import fmean
from typing import Any, NamedTuple

from elision.services import activity as words
from elision.services.activity import Window, mean_shares

RECENT_STEPS = 5
_RECENT_SECONDS = 120
_STARVED = 0.1
"""A learner that waits for more than this share of its time is held up by others."""
_SATURATED = 0.85
"""Of one core, which is all that a Python process can use."""
_MOST = 0.5
_MANY_DROPPED = 0.2

_SUMMED_UP = ("pass_at_1", "reward", "turns", "omitted_thoughts", "omitted_observations", "step_seconds")
_OWN_TIME = {
    words.EVALUATING: ("evaluation", "raise `eval.every`, or lower `eval.episodes`"),
    words.SAVING: ("checkpoints", "raise `run.checkpoint_every`, or put `run.dir` on a faster volume"),
    words.PUSHING: ("weight pushes", "raise `algorithm.groups_per_step`, so that they are rarer"),
}


class Bottleneck(NamedTuple):
    role: str
    message: str


def recent(newest_first: Iterable[Window]) -> list[Window]:
    """The windows that cover the last few steps and minutes of RL, since it was last started."""
    windows, seconds = list[Window](), 0.0
    for window in takewhile(_is_rl, dropwhile(lambda window: not _is_rl(window), newest_first)):
        if window["roles"][words.LEARNER]["doing"]:  # or else it was being replaced
            if seconds >= _RECENT_SECONDS and abs(windows[0]["step"] - window["step"]) > RECENT_STEPS:
                return windows
            windows.append(window)
            seconds += window["seconds"]
    # Every start waits for its first batch.
    return [window for window in windows if window["step"] != windows[-1]["step"]] or windows


def _is_rl(window: Window) -> bool:
    return window["stage"] == words.RL


def bottleneck(windows: Sequence[Window], max_staleness: int) -> Bottleneck | None:
    learner = _shares(windows, words.LEARNER)
    if not learner:
        return None
    waits = learner.get(words.FOR_BATCH, 0.0)
    pause = max(_OWN_TIME, key=lambda activity: learner.get(activity, 0))
    if (paused := learner.get(pause, 0)) > max(waits, 2 * _STARVED):
        role, advice = _OWN_TIME[pause]
        return Bottleneck(role, f"The learner stands still {paused:.0%} of the time for {role}: {advice}")
    if waits <= _STARVED:
        return Bottleneck(
            words.LEARNER,
            f"The learner sets the pace, and waits only {waits:.0%} of the time: raise `learner.ranks`",
        )
    role, awaited, advice = _supplier(windows)
    if not max_staleness and "max_staleness" not in advice:
        advice += ". With `algorithm.max_staleness` above 0 it would also learn meanwhile"
    return Bottleneck(role, f"The learner waits {waits:.0%} of the time for {awaited}: {advice}")


def _supplier(windows: Sequence[Window]) -> tuple[str, str, str]:
    """What episodes waited for while the learner waited for them, in two wordings, and the remedy."""
    episodes = mean_shares(
        (
            window["roles"][words.WORKER]["doing"],
            window["seconds"] * window["roles"][words.LEARNER]["doing"].get(words.FOR_BATCH, 0),
        )
        for window in windows
    )
    if not episodes:
        return words.WORKER, "episodes, and none is being played", "the run's log and `events.jsonl` say why"
    if _cpu(windows, words.WORKER) > _SATURATED:
        return words.WORKER, "rollout workers, whose cores are full", "raise `rollout.workers`"
    of_each = {name: episodes.pop(name) for name in list(episodes) if name.startswith(words.FOR_ENVIRONMENT)}
    episodes[words.FOR_ENVIRONMENT] = sum(of_each.values())
    match max(episodes, key=episodes.__getitem__):
        case words.FOR_GENERATOR:
            return words.GENERATOR, "generators", "raise `generator.replicas`"
        case words.FOR_BUFFER:
            return words.BUFFER, "the buffer", "put `run.dir` on a faster volume"
        case words.FOR_AGENT:
            return "external agent", "external agents", "run more of them at once"
    label = max(of_each, key=of_each.__getitem__).removeprefix(words.FOR_ENVIRONMENT)
    if _shares(windows, words.HOST + label).get(words.FOR_ROOM, 0) > _STARVED:
        advice = "its episodes queue for its `capacity`, so raise `env.hosts`"
    elif _cpu(windows, words.HOST + label) > _SATURATED:
        advice = "its hosts' cores are full, so raise `env.hosts`"
    else:
        advice = (
            "raise `algorithm.max_staleness` to keep more episodes under way, "
            "or `env.hosts` if its steps hold each other up"
        )
    return "environment", f"the environment {label}", advice


def _shares(windows: Sequence[Window], role: str) -> dict[str, float]:
    return mean_shares((w["roles"][role]["doing"], w["seconds"]) for w in windows if role in w["roles"])


def _cpu(windows: Sequence[Window], role: str) -> float:
    return fmean([w["roles"][role].get("cpu", 0) for w in windows if role in w["roles"]] or [0])


def means(steps: Sequence[Mapping[str, Any]]) -> dict[str, float] | None:
    return {name: fmean(step[name] for step in steps) for name in _SUMMED_UP} if steps else None


def learning_faults(steps: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """By kind, from the metrics of the last steps. The text is empty where all is well."""

    def mean(name: str, otherwise: float = 0.0) -> float:
        return fmean([step.get(name, otherwise) for step in steps] or [otherwise])

    last = f"In the last {len(steps)} steps" if len(steps) > 1 else "In the last step"
    unparsed, truncated = mean("unparsed_turns") / (mean("turns") or 1), mean("truncated")
    flat = (
        "every episode succeeds alike. Use harder tasks, or raise `algorithm.mu`"
        if mean("pass_at_1") > _MOST
        else "no episode does better than another. Use easier tasks or a longer cold start, "
        "or raise `generator.temperature`"
    )
    cut = (
        "Most broke the environment: `elision export` has each one's `error`"
        if mean("broke_environment") > truncated / 2
        else "Raise `env.max_turns`, `rollout.max_context` or `rollout.max_episode_tokens`"
    )
    faults = {
        "no_spread": (
            not mean("groups_with_spread", 1),
            f"no group had a spread of rewards, so nothing is learnt: {flat}",
        ),
        "unparsed": (
            unparsed > _MOST,
            f"{unparsed:.0%} of the turns did not parse. Raise `rollout.max_turn_tokens` if they are "
            "cut off, or else give the model a cold start, or lower `learner.learning_rate`",
        ),
        "truncated": (truncated > _MOST, f"{truncated:.0%} of the episodes were truncated. {cut}"),
    }
    return {kind: f"{last}, {text}" if holds else "" for kind, (holds, text) in faults.items()}


def supply_faults(books: Mapping[str, Any], now: Window | None) -> list[str]:
    """`now` is the newest window of a run that is going on."""
    faults = []
    if now and now["stage"] == words.RL:
        faults += [f"No {role} is up" for role, kind in now["roles"].items() if not kind["size"]]
    dropped = books["dropped"]
    if (share := sum(dropped.values()) / max(books["admitted"], 1)) > _MANY_DROPPED:
        faults.append(
            f"{share:.0%} of the episodes were dropped, mostly as `{max(dropped, key=dropped.get)}`"
        )
    return faults
