"""All that the page shows about runs, apart from their episodes."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from elision.rollout import evaluation
from elision.rollout.errors import RunError, UsageError
from elision.services import durable
from elision.services.dashboard import series, timeline
from elision.services.dashboard.archive import Archive
from elision.services.run_folder import RunFolder
from elision.services.status import status

MAX_RUNS = 32

_PROFILED_EPISODES = 256


class Run:
    """A run folder as it was at the last `look`."""

    def __init__(self, folder: RunFolder, name: str) -> None:
        self._folder, self._name = folder, name
        self._profiles: dict[tuple[int, ...], Any] = {}

    def look(self) -> dict[str, Any]:
        folder = self._folder
        health = status(folder.path)
        metrics, stages = durable.read_lines(folder.metrics), folder.summary()["stages"]
        self.archive = archive = Archive(folder)
        evaluations = series.evaluations(metrics, stages)
        try:
            training, problem = self._omissions(), None
        except RunError as error:  # the charts are wanted most when something is damaged
            training, problem = [], str(error)
        return {
            "name": self._name,
            "status": health,
            "problem": problem,
            "settings": dict(_flat(archive.settings)),
            "stages": stages,
            **series.series(metrics, stages),
            "omissions": {
                "training": training,
                "evaluation": [
                    {"steps": [step, step], "turns": result["omissions_by_turn"]}
                    for step, result in evaluations[:1] + evaluations[1:][-1:]
                ],
            },
            "activity": timeline.activity(folder.activity),
            "events": timeline.events(folder.events),
            "stored": {
                "steps": [min(archive.steps), max(archive.steps)] if archive.steps else None,
                "stages": [stage for stage in stages if folder.evaluation(stage).exists()],
            },
        }

    def _omissions(self) -> list[dict[str, Any]]:
        """By turn, in the first and the last groups that are stored."""
        archive = self.archive
        steps = {group: step for step, groups in archive.steps.items() for group in groups}
        size = archive.settings["algorithm"]["group_size"]
        count = max(min(_PROFILED_EPISODES // size, len(steps) // 3), 1)
        ends = dict.fromkeys(filter(None, (tuple(steps)[:count], tuple(steps)[-count:])))
        groups = archive.groups(group for end in ends if end not in self._profiles for group in end)
        for end in ends:
            if episodes := [e for group in end for e in groups.get(group, ()) if archive.is_scored(e)]:
                turns = evaluation.omissions_by_turn(episodes)
                self._profiles[end] = {"steps": [steps[end[0]], steps[end[-1]]], "turns": turns}
        self._profiles = {end: self._profiles[end] for end in ends if end in self._profiles}
        return list(self._profiles.values())


def open_runs(run_dirs: Sequence[Path]) -> list[Run]:
    """They are named by as much of the ends of their paths as tells them apart."""
    given = {path.resolve(): path for path in run_dirs}
    if len(given) > MAX_RUNS:
        raise UsageError(f"a page holds at most {MAX_RUNS} runs, not {len(given)}")
    depth = 1
    while len({whole.parts[-depth:] for whole in given}) < len(given):
        depth += 1
    return [
        Run(RunFolder(path).existing(), str(Path(*whole.parts[-depth:]))) for whole, path in given.items()
    ]


def overview(runs: Sequence[Run]) -> dict[str, Any]:
    return {"time": time.time(), "runs": [run.look() for run in runs]}


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Keys as the command line has them, without `run.dir`, in which any two runs differ."""
    for name, value in settings.items():
        if isinstance(value, dict) and value:
            yield from _flat(value, f"{prefix}{name}.")
        elif (key := f"{prefix}{name}") != "run.dir":
            yield key, value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)
