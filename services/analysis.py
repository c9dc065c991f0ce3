"""Runs the turn analysis and the synthesis on a rollout pool. Each task's result is stored as it comes."""

from collections import Counter
from typing import Any

from elision.rollout import grammar
from elision.rollout.errors import RunError
from elision.rollout.script import Script
from elision.services import analysis_files, durable, progress
from elision.services.analysis_folder import AnalysisFolder
from elision.services.analysis_generators import (
    add_extra_generators,
    count_extra_generators,
    get_extra_resources,
)
from elision.services.config.schema import Config
from elision.services.environments.task_set import Task
from elision.services.rollout_pool import RolloutPool, rollout_pool
from elision.trainer import analysis_report
from elision.trainer.analysis import Finding, UnparsedEpisode

_MEAN_CONCURRENT_CALLS = 1.5
"""The mean number of model calls that one task has in flight."""
_PARSE_CHECK_TASKS = 8
_EXCERPT_CHARACTERS = 300


class ParseCheck:
    """Stops the analysis if the teacher's episodes are unparsed in most of the first tasks."""

    def __init__(self, task_count: int) -> None:
        self.episodes: dict[int, UnparsedEpisode] = {}
        self._checked_count = min(task_count, _PARSE_CHECK_TASKS)

    def record_episode(self, task_index: int, episode: UnparsedEpisode) -> None:
        self.episodes[task_index] = episode
        unparsed_count = sum(index < self._checked_count for index in self.episodes)
        if 2 * unparsed_count > self._checked_count:
            reply, limit = episode.example_reply, _EXCERPT_CHARACTERS
            excerpt = repr(reply) if len(reply) <= 2 * limit else f"{reply[:limit]!r} ... {reply[-limit:]!r}"
            raise RunError(
                f"most of the teacher's replies do not parse, in {unparsed_count} of the first "
                f"{self._checked_count} tasks. One of them is:\n  {excerpt}\n"
                f"The expected format is: {grammar.INSTRUCTIONS}\n"
                "If replies are truncated, raise rollout.max_turn_tokens. Otherwise use "
                "analysis.teacher=expert, an endpoint, or a model.path that knows this format"
            )


async def run(config: Config, model: str, synthesize: bool) -> dict[str, Any]:
    """Do what the folder still lacks, and return the analysis's report."""
    folder = AnalysisFolder(config)
    async with rollout_pool(config) as pool:
        await pool.find_tasks()
        await pool.serve(model)
        if extra_count := count_extra_generators(config):
            progress.say(f"Requesting additional generators for the learner's idle GPUs: {extra_count}")
            pool.generators.extra_resources = get_extra_resources(config)
            add_extra_generators(pool.generators.crew, pool.supervisor, extra_count)
        report = folder.finished_report() or await _analyze(config, pool, folder)
        if synthesize:
            await _synthesize(config, pool, folder)
    return report


async def _analyze(config: Config, pool: RolloutPool, folder: AnalysisFolder) -> dict[str, Any]:
    by_expert, errors = config.analysis.teacher == "expert", Counter[str]()
    done = {(finding.env, finding.script.task_id) for finding in folder.read_findings()}
    tasks = pool.tasks.distinct_tasks(config.analysis.tasks, by_expert)
    scripts: dict[Task, Script | None] = dict.fromkeys(tasks)
    if by_expert:
        scripts = {Task(env, script.task_id): script for env, script in await pool.demonstrate(tasks)}
    # A task's index selects its measured turns, so it does not depend on which tasks are done.
    work = [(index, task) for index, task in enumerate(scripts) if task not in done]
    parse_check = ParseCheck(len(scripts))

    async def analyze(index: int, task: Task, skip_unparsed: bool) -> None:
        result = await pool.workers.call("analyze", index, task, scripts[task], skip_unparsed, patient=True)
        if isinstance(result, Finding):
            durable.append_line(folder.findings, result.to_json())
        elif isinstance(result, UnparsedEpisode):
            parse_check.record_episode(index, result)
        else:
            errors[result] += 1

    concurrency = _count_concurrent_tasks(pool)
    await pool.each("analysis", len(work), concurrency, lambda i: analyze(*work[i], True), "task")
    # These are a minority, and the estimates would be biased without them.
    if deferred := [(index, task) for index, task in work if index in parse_check.episodes]:
        await pool.each(
            "analysis", len(deferred), concurrency, lambda i: analyze(*deferred[i], False), "task"
        )
    if errors:
        failure = f"{errors.total()} tasks could not be analysed. The first: {next(iter(errors))}"
        if errors.total() == len(work) and not done:
            raise RunError(failure)
        progress.say(f"{failure}\nThe same command tries them again.")
    findings = folder.read_findings()
    report = analysis_report.report(findings, config.analysis.samples)
    report["model_calls"] += sum(episode.model_calls for episode in parse_check.episodes.values())
    report |= {"tasks_asked_for": config.analysis.tasks, "tasks_failed": errors.total()}
    analysis_files.write(folder, report, findings)
    return report


async def _synthesize(config: Config, pool: RolloutPool, folder: AnalysisFolder) -> None:
    work = folder.to_synthesize()

    async def synthesize(index: int) -> None:
        made = await pool.workers.call("synthesize", index, work[index], patient=True)
        durable.append_line(
            folder.checked, {"env": work[index].env, "task_id": work[index].script.task_id, **made}
        )

    await pool.each("synthesis", len(work), _count_concurrent_tasks(pool), synthesize, "task")


def _count_concurrent_tasks(pool: RolloutPool) -> int:
    """Return how many tasks fill the generators' batches. `pool.at_once` is twice their total size."""
    return max(int(pool.at_once / 2 / _MEAN_CONCURRENT_CALLS), len(pool.workers.staying))
