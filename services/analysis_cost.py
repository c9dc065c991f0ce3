"""Estimates the model calls of the analysis and the synthesis from a config."""

from contextlib import suppress

from elision.rollout import envs
from elision.rollout.errors import UsageError
from elision.services.config.schema import Analysis, Config, Env, environments

_GROUP_RESTART_TRIALS = 4
"""Full-length trials per task that identify the candidates that the model needs."""


def estimate_model_calls(config: Config) -> dict[str, int]:
    """Return the expected calls of the `analysis` and `synthesis` stages over all `analysis.tasks`.

    The estimate assumes that the teacher solves every task in exactly `env.max_turns` turns.
    """
    env_configs = environments(config.env).values()
    total_weight = sum(env.weight for env in env_configs)
    calls = {"analysis": 0, "synthesis": 0}
    for env in env_configs:
        task_count = config.analysis.tasks * env.weight / total_weight
        for stage, task_calls in estimate_task_calls(config.analysis, get_max_turns(env)).items():
            calls[stage] += round(task_count * task_calls)
    return calls


def estimate_task_calls(options: Analysis, turn_count: int) -> dict[str, float]:
    """Return the expected calls of each stage for one solved episode of `turn_count` turns."""
    thought_calls = sum(turn_count - index for index in range(min(turn_count, options.max_turn)))
    observation_calls = sum(turn_count - 2 - index for index in range(min(turn_count - 2, options.max_turn)))
    teacher_calls = turn_count if options.teacher == "model" else 0
    measure_calls = (2 * thought_calls + observation_calls) / options.turn_stride
    group_calls = (options.samples + _GROUP_RESTART_TRIALS) * turn_count
    return {
        "analysis": teacher_calls + measure_calls + group_calls,
        "synthesis": options.samples * turn_count,
    }


def get_max_turns(env: Env) -> int:
    """Read the class's default, because a constructor may load data or connect to a server."""
    if env.max_turns:
        return env.max_turns
    with suppress(UsageError):  # a class may be importable only in its host's `runtime_env`
        return envs.resolve(env.name)[0].max_turns
    return envs.Environment.max_turns
