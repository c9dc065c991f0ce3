"""Estimates the model calls of each stage that a command still has to run. A call samples one turn."""

import math

from elision.services import analysis_cost
from elision.services.analysis_folder import AnalysisFolder
from elision.services.config.schema import Config, environments
from elision.services.run_folder import RunFolder
from elision.services.stages.training import needs_analysis


def estimate_stage_calls(command: str, config: Config) -> dict[str, int]:
    """Return the calls by stage, assuming that every episode reaches `env.max_turns`."""
    if command in ("analyze", "synthesize"):
        calls = _estimate_analysis_calls(config)
        return calls if command == "synthesize" else {"analysis": calls["analysis"]}
    calls, episode_counts = {}, {"evaluation": config.eval.episodes}
    if command != "eval":
        calls = _estimate_analysis_calls(config) if needs_analysis(config) else {}
        episode_counts = _count_training_episodes(config, reinforce=command == "train")
    envs = environments(config.env).values()
    mean_turns = math.fsum(env.weight * analysis_cost.get_max_turns(env) for env in envs) / math.fsum(
        env.weight for env in envs
    )
    return calls | {stage: round(count * mean_turns) for stage, count in episode_counts.items()}


def _estimate_analysis_calls(config: Config) -> dict[str, int]:
    calls = analysis_cost.estimate_model_calls(config)
    return calls | {"analysis": 0} if AnalysisFolder(config).finished_report() else calls


def _count_training_episodes(config: Config, reinforce: bool) -> dict[str, int]:
    run_directory, episodes = RunFolder(config.run.dir), config.eval.episodes
    evaluation_count = int("sft" not in run_directory.summary()["stages"])
    if not reinforce:
        return {"evaluation": evaluation_count * episodes}
    steps = range(run_directory.last_checkpoint().step + 1, config.run.steps + 1)
    if every := config.eval.every:
        evaluation_count += sum(not step % every for step in steps)
    evaluation_count += bool(steps) or "rl" not in run_directory.summary()["stages"]
    episodes_per_step = config.algorithm.groups_per_step * config.algorithm.group_size
    return {"rl": len(steps) * episodes_per_step, "evaluation": evaluation_count * episodes}
