"""The commands as functions. Each imports what it needs when it is called, so that this imports quickly."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, cast

from elision.api import results
from elision.rollout.errors import UsageError, unknown
from elision.services.failures import reported

type Location = str | os.PathLike[str]
type Overrides = Mapping[str, object] | None
"""Values by dotted key, as in `{"run.steps": 10}`. A class stands for its `module:Class`."""


@reported()
def train(recipe: Location, overrides: Overrides = None) -> results.Summary:
    """The cold start, RL, and an evaluation after each. With the same `run.dir` again, it resumes."""
    from elision.services.stages import training

    config = training.open_run(os.fspath(recipe), _words(overrides), reinforce=True)
    return cast(results.Summary, training.train(config))


@reported()
def sft(recipe: Location, overrides: Overrides = None) -> results.Summary:
    """Only the cold start and its evaluation. `train` goes on from there."""
    from elision.services.stages import training

    config = training.open_run(os.fspath(recipe), _words(overrides), reinforce=False)
    return cast(results.Summary, training.sft(config))


@reported()
def check(recipe: Location, overrides: Overrides = None) -> results.StartupChecks:
    """Run only the start-up checks of `train`, without creating or changing `run.dir`."""
    from elision.services.stages import training

    config = training.open_run(os.fspath(recipe), _words(overrides), reinforce=True)
    return cast(results.StartupChecks, training.check_startup(config))


@reported()
def analyze(recipe: Location, overrides: Overrides = None) -> results.Analysis:
    """Find where an agent's tokens go, and which of them it can do without."""
    from elision.services.config.load import load
    from elision.services.stages import analysis

    words = _words(overrides)
    return cast(results.Analysis, analysis.analyze(load(os.fspath(recipe), words), words))


@reported()
def synthesize(
    recipe: Location, overrides: Overrides = None, *, out: Location | None = None
) -> results.Samples:
    """Make cold-start samples from the analysis. `out` is a .jsonl or .parquet file for a copy."""
    from elision.services.config.load import load
    from elision.services.stages import analysis

    words = _words(overrides)
    return cast(results.Samples, analysis.synthesize(load(os.fspath(recipe), words), words, _path(out)))


def evaluate(recipe: Location, overrides: Overrides = None) -> results.Evaluation:
    """Evaluate the newest weights in `run.dir`, or the `model.path` in `overrides`."""
    return compare(recipe, overrides, cases={"eval": {}})["cases"]["eval"]


@reported()
def compare(
    recipe: Location, overrides: Overrides = None, *, cases: Mapping[str, Overrides]
) -> results.Comparison:
    """Evaluate several models or context policies on the same tasks, each against the first."""
    from elision.services.stages import evaluation

    if not cases:
        raise UsageError("there are no cases to compare")
    own = {name: _words(case) for name, case in cases.items()}
    return {"cases": evaluation.compare(os.fspath(recipe), _words(overrides), own)}


@reported()
def dry_run(
    recipe: Location,
    overrides: Overrides = None,
    *,
    command: Literal["train", "sft", "eval", "analyze", "synthesize"] = "train",
    gpu_memory: float | None = None,
) -> results.Plan:
    """What `command` would start, and whether that fits GPUs of `gpu_memory` GiB."""
    from elision.services.stages.dry_run import dry_run

    return cast(results.Plan, dry_run(command, os.fspath(recipe), _words(overrides), gpu_memory))


@reported()
def check_environment(
    environment: str | type, overrides: Overrides = None, *, actions: Sequence[str] = ()
) -> results.EnvironmentCheck:
    """Try an environment as a run would use it. `actions` are played in place of the expert's."""
    from elision.services.stages.environment import check

    name = environment if isinstance(environment, str) else _text(environment)
    actions = [actions] if isinstance(actions, str) else actions
    return cast(results.EnvironmentCheck, check(name, _words(overrides), actions))


@reported()
def status(run_dir: Location) -> results.Status:
    """Where a run stands, what limits its speed, and whether it is healthy."""
    from elision.services.status import status

    return cast(results.Status, status(Path(run_dir)))


@reported()
def report(run_dir: Location, *others: Location, out: Location) -> results.Written:
    """Write one self-contained page about a run, or about several side by side."""
    from elision.services.dashboard.report import write

    write([*map(Path, (run_dir, *others))], Path(out))
    return {"out": str(Path(out))}


@reported()
def export(
    run_dir: Location,
    *,
    out: Location,
    stage: Literal["sft", "rl"] | None = None,
    format: Literal["episodes", "rllib"] = "episodes",
) -> results.Exported:
    """Write the training episodes, or those of a stage's evaluation, to a .jsonl or .parquet file."""
    from elision.services.export import export

    for name, value, choices in (("stage", stage, ("sft", "rl")), ("format", format, ("episodes", "rllib"))):
        if value and value not in choices:
            raise unknown(name, value, choices)
    return {"episodes": export(Path(run_dir), Path(out), stage, format == "rllib"), "out": str(Path(out))}


@reported()
def diet(
    logs: Location | Sequence[Location],
    overrides: Overrides = None,
    *,
    reducer: str | None = None,
    prices: Location | None = None,
    html: Location | None = None,
    out: Location | None = None,
) -> results.Savings:
    """What a reducer would have saved on an agent's logs, which are files or folders."""
    from elision.services.diet.command import diet

    paths = [Path(logs)] if isinstance(logs, str | os.PathLike) else [*map(Path, logs)]
    table = None if prices is None else os.fspath(prices)
    return cast(results.Savings, diet(paths, _words(overrides), reducer, table, _path(html), _path(out)))


def _path(location: Location | None) -> Path | None:
    return None if location is None else Path(location)


def _words(overrides: Overrides, prefix: str = "") -> list[str]:
    """As the command line has them. A section's mapping is taken key by key."""
    from elision.services.config.keys import SECTIONS

    if not isinstance(overrides, Mapping | None):
        raise UsageError(
            f"overrides are a mapping such as {{'run.steps': 10}}, not a {type(overrides).__name__}"
        )
    words = []
    for name, value in (overrides or {}).items():
        if (key := f"{prefix}{name}") in SECTIONS and isinstance(value, Mapping) and value:
            words += _words(value, f"{key}.")
            continue
        try:
            words.append(f"{key}={json.dumps(value, default=_text, ensure_ascii=False)}")
        except (TypeError, ValueError) as error:
            raise UsageError(f"cannot use the value of {key}: {error}") from None
    return words


def _text(value: Any) -> str:
    if isinstance(value, type):
        return f"{value.__module__}:{value.__qualname__}"
    if isinstance(value, os.PathLike):
        return str(os.fspath(value))
    raise TypeError(f"it must be plain data, a path or a class, and not a {type(value).__name__}")
