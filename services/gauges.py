"""A run's state for Prometheus. Ray's exporter serves each as `ray_elision_NAME`, with the label `run`."""

from collections.abc import Iterator, Mapping
from typing import Any

from ray.util.metrics import Gauge

from elision.services.activity import Window

OF_A_STEP = {
    "reward": "Mean reward",
    "pass_at_1": "Share of the episodes that succeeded",
    "truncated": "Share of the episodes that were truncated",
    "groups_with_spread": "Share of the groups whose rewards differ",
    "turns": "Turns in an episode",
    "unparsed_turns": "Turns in an episode that did not parse",
    "omitted_thoughts": "Empty thoughts in an episode",
    "omitted_observations": "Observations omitted in an episode",
    "sampled_tokens": "Sampled tokens that were trained",
    "kl": "KL from the reference model",
    "entropy": "Entropy of a sampled token",
    "clip_fraction": "Share of the tokens whose ratio was clipped",
    "logprob_gap": "Gap between the generator's and the learner's log-probs",
    "grad_norm": "Norm of the gradient",
    "mean_staleness": "Steps by which a token lags",
    "step_seconds": "Length of the step",
}
"""Of the last step, by their names in `metrics.jsonl`."""
LABELLED = {
    "step": ("", "Optimiser steps done"),
    "steps": ("", "Those that the run is to have"),
    "seconds_since_step": ("", "In RL, the time since the last step ended"),
    "lost_roles": ("", "Roles lost since the command started"),
    "dropped_groups": ("", "Groups dropped in the whole run"),
    "eval_pass_at_1": ("", "Pass@1 of the last evaluation"),
    "tokens": ("count", "Tokens in an episode of the last step, by each way to count"),
    "roles": ("role", "Roles of this kind that are up"),
    "activity": ("role activity", "Share of the time that this kind of role spends on this"),
    "learning_fault": ("kind", "1 while `elision status` warns of this"),
}

type _Reading = tuple[str, float, *tuple[str, ...]]


class Gauges:
    def __init__(self, run: str) -> None:
        self._run = run
        described = {name: ("", text) for name, text in OF_A_STEP.items()} | LABELLED
        self._labels = {name: ("run", *labels.split()) for name, (labels, _) in described.items()}
        self._gauges = {
            name: Gauge(f"elision_{name}", text, self._labels[name]) for name, (_, text) in described.items()
        }
        self._activities: set[tuple[str, str]] = set()

    def show(
        self, window: Window, step: Mapping[str, Any], faults: Mapping[str, str], **others: float | None
    ) -> None:
        """All of them each time, since Ray forgets a gauge that is not set again."""
        readings: list[_Reading] = [(name, value) for name, value in others.items() if value is not None]
        readings += [("learning_fault", bool(text), kind) for kind, text in faults.items()]
        for name, value, *labels in (*readings, *self._of_window(window), *_of_step(step)):
            self._gauges[name].set(
                float(value), dict(zip(self._labels[name], (self._run, *labels), strict=True))
            )

    def _of_window(self, window: Window) -> Iterator[_Reading]:
        yield "step", window["step"]
        for role, kind in window["roles"].items():
            yield "roles", kind["size"], role
            self._activities.update((role, activity) for activity in kind["doing"])
        for role, activity in self._activities:  # one that has ended must go back to 0
            yield "activity", window["roles"][role]["doing"].get(activity, 0), role, activity


def _of_step(step: Mapping[str, Any]) -> Iterator[_Reading]:
    yield from ((name, step[name]) for name in OF_A_STEP if step.get(name) is not None)
    yield from (("tokens", value, count) for count, value in step.get("tokens", {}).items())
    if step:  # a resumed run's total would seem to jump from 0
        yield "dropped_groups", sum(step["dropped_groups"].values())
