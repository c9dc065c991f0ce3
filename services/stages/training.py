"""`train`, `sft` and `check`."""

from collections.abc import Sequence
from typing import Any

from elision.rollout.errors import UsageError
from elision.services import blocking, cluster, cold_start_data, preflight, progress, trackers
from elision.services.analysis_folder import AnalysisFolder
from elision.services.config.checks import no_model
from elision.services.config.load import load
from elision.services.config.schema import Config
from elision.services.model_files import get_revision
from elision.services.run_folder import RunFolder
from elision.services.side_work import SideWork
from elision.services.stages.analysis import make_samples, teacher
from elision.services.stages.startup import run_checks


def open_run(recipe: str, overrides: Sequence[str], reinforce: bool) -> Config:
    """The config, once it is known to suit its run folder. Changes nothing."""
    config = load(recipe, overrides)
    if not (config.model.path or config.model.tiny):
        raise no_model()
    folder = RunFolder(config.run.dir)
    preflight.check_names(config)
    trackers.check(config.run)
    folder.check(config)
    if folder.is_in_use():
        raise UsageError(f"another run is using {folder.path}")
    if not (reinforce or config.cold_start):
        raise UsageError("this recipe has no cold start: set one of its keys, such as cold_start.data=FILE")
    if reinforce and _has_finished(config, folder):
        for name, change in folder.changes(config).items():
            if not name.startswith(("run.", "ray.")):
                raise UsageError(
                    f"{folder.path} has finished, with {change}: choose another run.dir, "
                    "or raise run.steps to train it further"
                )
    return config


def train(config: Config) -> dict[str, Any]:
    if _has_finished(config, folder := RunFolder(config.run.dir)):
        step = folder.last_checkpoint().step
        progress.say(f"{folder.path} has finished its {step} steps. Raise run.steps to train it further.")
    else:
        _run(config, folder, reinforce=True)
    return folder.summary()


def sft(config: Config) -> dict[str, Any]:
    if "sft" in (folder := RunFolder(config.run.dir)).summary()["stages"]:
        progress.say(f"{folder.path} has had its cold start. For another, choose another run.dir.")
    else:
        _run(config, folder, reinforce=False)
    return {"stages": {"sft": folder.summary()["stages"]["sft"]}}


def check_startup(config: Config) -> dict[str, Any]:
    """Run the start-up checks of `train`, and return their results."""
    cluster.prepare(config, learner=True)
    return run_checks(config, _check_inputs(config), reinforce=True)


def starting_model(config: Config) -> str | None:
    """None where the tiny model has yet to be built."""
    start = RunFolder(config.run.dir).weights(0)
    return str(start) if start.exists() else config.model.path


def _has_finished(config: Config, folder: RunFolder) -> bool:
    step = folder.last_checkpoint().step
    return step >= config.run.steps and folder.summary()["stages"].get("rl", {}).get("step") == step


def _needs_samples(config: Config) -> bool:
    """Return whether a cold start on synthesized samples is pending."""
    options = config.cold_start
    return bool(
        options and options.data == "synthesized" and not RunFolder(config.run.dir).weights(0).exists()
    )


def needs_analysis(config: Config) -> bool:
    """Return whether the analysis or the synthesis must call a model before the cold start."""
    if not _needs_samples(config):
        return False
    analysis = AnalysisFolder(config)
    return not (analysis.finished_report() and analysis.samples.exists()) or bool(analysis.to_synthesize())


def _check_inputs(config: Config) -> cold_start_data.Data:
    """Check what needs no Ray, and return the cold start's data unless that has yet to be synthesized."""
    data, needs_expert = cold_start_data.Data(), False
    if needs_analysis(config):
        AnalysisFolder(config).check(teacher(config, named=set()))
        needs_expert = config.analysis.teacher == "expert"
    elif config.cold_start and not RunFolder(config.run.dir).weights(0).exists():
        data = cold_start_data.find(config)
        needs_expert = not data.conversations
    preflight.check_environments(config, needs_expert)
    preflight.check_engine(config)
    if model := starting_model(config):
        preflight.check_model(model, config.rollout.max_context, get_revision(model, config.model))
    return data


def _run(config: Config, folder: RunFolder, reinforce: bool) -> None:
    fresh = not folder.weights(0).exists()
    cluster.prepare(config, learner=True)
    # The analysis starts no learner, so checks that precede it need actors of their own.
    checks_first = needs_analysis(config)
    if checks_first and not (result := run_checks(config, _check_inputs(config), reinforce))["passed"]:
        raise UsageError(result["checks"][-1]["message"])
    if _needs_samples(config):
        make_samples(config, named=set())  # the teacher is the analysis's, if there is one already
    data = cold_start_data.find(config) if checks_first else _check_inputs(config)
    step, changes = folder.last_checkpoint().step, folder.changes(config)
    with cluster.connect(config, learner=True), folder.claim(config):
        from elision.services import controller  # slow to import, so it follows the checks

        progress.say(f"{'Training in' if fresh else f'Resuming from step {step} in'} {folder.path}")
        for change in changes.values():
            progress.say(f"Until now it had {change}")
        blocking.run(controller.train(config, data, reinforce, checks_passed=checks_first))
    from elision.services.dashboard import report

    with SideWork("write the report").attempt():
        report.write([folder.path], folder.report)
        progress.say(f"The report is {folder.report}")
