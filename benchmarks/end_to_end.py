"""Sampled tokens trained per second: against TRL's GRPOTrainer, and against our own synchronous mode.

All sides start from one briefly cold-started model, and have the same tasks, limits, KL term and cores.
No context is edited, since TRL cannot train that. Ours is the whole `elision train`, with its durable
buffer and its checkpoints. In `waiting` our learner is slowed, so that the generator suffices.

`pretrained` and `pretrained_slow` train SmolLM2-135M-Instruct, with vLLM's CPU build on both sides.
Each runs once, whatever `--repeats` is. The other cases train a tiny model without vLLM.

`learning` needs a reward that rises within minutes, so it is the quickstart's own RL, with its omissions, on
the slow environment. Both of our modes get the same steps, and are then evaluated.
"""

import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks import harness
from elision.services import durable
from elision.services.buffer import records, segments

TINY_CASES = ("fast", "slow", "async", "waiting")
CASES = ("pretrained", "pretrained_slow", *TINY_CASES, "learning")
NO_OMISSION = ["context.policy=keep", "algorithm.mu=0", "learner.anneal=false", "eval.temperature=1"]
RECIPE = ["quickstart", *NO_OMISSION]
COLD_START = ["cold_start.steps=200", "cold_start.episodes=500", "eval.episodes=1"]
FAST, SLOW = "env.name=elision.rollout.envs.babyai.environment:BabyAI", "env.name=benchmarks.slow:SlowBabyAI"
LEVEL = ["env.options={levels: [UnlockPickup], train_tasks: 1000, test_tasks: 400}", "env.max_turns=14"]
LEARNING = ["quickstart", SLOW, "env.options={levels: [UnlockPickup], train_tasks: 4000, test_tasks: 200}"]
LEARNING += ["env.max_turns=14", "run.steps=40"]
SYNCHRONOUS = "algorithm.max_staleness=0"
PRETRAINED_RECIPE = ["smol", *NO_OMISSION, *LEVEL]
# Enough to teach the turn grammar: a reply that does not parse never reaches the environment.
PRETRAINED_COLD_START = [
    "cold_start={data: expert, episodes: 24, steps: 24, batch_size: 1}",
    "eval.episodes=1",
]
PRETRAINED_COLD_START += ["cold_start={learning_rate: 5.0e-4, omit_thoughts: 0, omit_observations: 0}"]
PRETRAINED_MODEL_DIRECTORY = harness.ROOT / "build" / "models" / "smol"
TRL_SETTINGS = {"per_device_train_batch_size": 4, "activation_checkpointing": False}
"""The fastest settings of GRPOConfig that were found. `--trl` tries others."""
# vLLM's CPU build needs an older transformers, which has another name for activation checkpointing.
PRETRAINED_TRL_SETTINGS = {"per_device_train_batch_size": 2, "gradient_checkpointing": False}
PRETRAINED_VARIABLES = {
    "GLIBC_TUNABLES": harness.GLIBC_TUNABLES,
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_CPU_KVCACHE_SPACE": "2",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "TORCH_COMPILE_DISABLE": "1",
}
"""Defaults for both sides. They give TRL's vLLM the settings that ours has on a CPU."""


class Workload(NamedTuple):
    """What both sides of a comparison train."""

    elision_command: Path
    recipe: list[str]
    groups_per_step: int
    max_staleness: int
    trl_settings: dict
    get_trl_python: Callable[[], Path]

    @property
    def untimed_steps(self):
        """How many steps' episodes may be in flight. As many are untimed at a run's start and at its end."""
        return self.max_staleness + 1


def train(folder, workload, steps, *overrides):
    """The run's folder, its metrics, and the seconds until its first episode had ended."""
    run = Path(tempfile.mkdtemp(dir=folder)) / "run"
    began = time.time()
    harness.output_of(
        workload.elision_command,
        "train",
        *workload.recipe,
        "cold_start=null",
        "eval.episodes=1",
        f"algorithm.groups_per_step={workload.groups_per_step}",
        f"algorithm.max_staleness={workload.max_staleness}",
        f"run.dir={run}",
        f"run.steps={steps}",
        *overrides,
        "--json",
    )
    return run, durable.read_lines(run / "metrics.jsonl"), (run / "eval/sft").stat().st_mtime - began


def pace(steps):
    """From the end of the first of these steps."""
    timed, seconds = steps[1:], steps[-1]["time"] - steps[0]["time"]
    means = {
        name: statistics.fmean(s[name] for s in timed)
        for name in ("sampled_tokens", "turns", "pass_at_1", "tree_tokens", "unparsed_turns")
        if name in timed[0]
    }
    shares = {
        name.replace("seconds", "share"): sum(step[name] for step in timed) / seconds
        for name in ("wait_seconds", "paused_seconds", "checkpoint_seconds")
        if name in timed[0]
    }
    return {"tokens_per_second": means["sampled_tokens"] * len(timed) / seconds, **means, **shares}


def ours(folder, workload, steps, *overrides):
    untimed = workload.untimed_steps
    run, metrics, first = train(folder, workload, steps + 2 * untimed - 1, *overrides)
    return run, pace(metrics[untimed - 1 : untimed + steps]) | {"first_episode_seconds": first}


def trl(run, workload, steps):
    """On the tasks that `run` trained on, from its first timed step on."""
    tasks = {episode.group_id: episode.task_id for episode in records.episodes(segments.read(run / "buffer"))}
    first_index, group_count = workload.max_staleness * workload.groups_per_step, workload.groups_per_step
    chosen = [tasks[group] for group in sorted(tasks)][first_index:][: (steps + 1) * group_count]
    arguments = run, json.dumps(chosen), json.dumps(workload.trl_settings)
    return pace(harness.output_of(workload.get_trl_python(), "-m", "benchmarks.trl_peer", *arguments))


def install_trl():
    return harness.peer_python("trl", "trl", "--editable", harness.ROOT)


def install_trl_with_vllm():
    vllm_file = harness.ROOT / ".ci" / "vllm-cpu.txt"
    requirements = "--requirements", vllm_file, "--overrides", vllm_file, "--editable", harness.ROOT
    return harness.peer_python("trl-vllm", "trl", "--compile-bytecode", *requirements)


def compare(own, peer):
    if not 0.75 < own["sampled_tokens"] / peer["sampled_tokens"] < 1.33:
        raise SystemExit(f"the two sides did different work: {own} and {peer}")
    return {"ratio": own["tokens_per_second"] / peer["tokens_per_second"], "ours": own, "peer": peer}


def speeds(folder, model, cases, steps, settings):
    recipe = [*RECIPE, *LEVEL, f"model.path={model}"]
    workload, results = Workload(harness.ELISION, recipe, 4, 2, settings, install_trl), {}
    if "fast" in cases:
        run, own = ours(folder, workload, steps, FAST)
        results["fast"] = compare(own, trl(run, workload, steps // 3))
    if {"slow", "async"} & set(cases):
        run, own = ours(folder, workload, steps, SLOW)
    if "slow" in cases:
        results["slow"] = compare(own, trl(run, workload, steps // 3))
    if "async" in cases:
        results["async"] = compare(own, ours(folder, workload._replace(max_staleness=0), steps // 3, SLOW)[1])
    if "waiting" in cases:
        results["waiting"] = {"ours": ours(folder, workload, steps, FAST, "learner.pack_tokens=1")[1]}
    return results


@patch.dict(os.environ, PRETRAINED_VARIABLES | os.environ)
def measure_pretrained_case(output_directory, environment, steps, settings, dtype):
    if not PRETRAINED_MODEL_DIRECTORY.exists():
        weights_directory = cold_started(output_directory, *PRETRAINED_RECIPE, *PRETRAINED_COLD_START)
        PRETRAINED_MODEL_DIRECTORY.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(weights_directory, PRETRAINED_MODEL_DIRECTORY)
    recipe = [*PRETRAINED_RECIPE, f"model.path={PRETRAINED_MODEL_DIRECTORY}", "generator.engine=vllm"]
    recipe += ["algorithm.group_size=8", "env.max_turns=4", f"model.dtype={dtype}"]
    elision_command = install_trl_with_vllm().with_name("elision")
    workload = Workload(elision_command, recipe, 1, 1, settings, install_trl_with_vllm)
    run, own = ours(output_directory, workload, steps, environment)
    return compare(own, trl(run, workload, steps))


def learning(folder, agent, seed):
    def side(*overrides):
        run = Path(tempfile.mkdtemp(dir=folder)) / "run"
        keys = "cold_start=null", f"model.path={agent}", f"run.dir={run}", f"run.seed={seed}", *overrides
        stages = harness.output_of(harness.ELISION, "train", *LEARNING, *keys, "--json")["stages"]
        steps = durable.read_lines(run / "metrics.jsonl")
        figures = {"seconds": steps[-1]["time"] - steps[0]["time"] + steps[0]["step_seconds"]}
        for name, stage, some in (("before", "sft", steps[:5]), ("after", "rl", steps[-10:])):
            figures[name] = {
                "reward": statistics.fmean(step["reward"] for step in some),
                "pass_at_1": stages[stage]["pass_at_1"],
                "transcript": stages[stage]["tokens"]["transcript"],
            }
        return figures

    own, peer = side(), side(SYNCHRONOUS)
    return {"ratio": peer["seconds"] / own["seconds"], "ours": own, "peer": peer}


def cold_started(folder, *recipe):
    run = Path(tempfile.mkdtemp(dir=folder)) / "run"
    harness.output_of(harness.ELISION, "sft", *recipe, f"run.dir={run}", "--json")
    return run / "weights/0"


def main():
    parser = harness.options(__doc__, CASES)
    parser.add_argument(
        "--model", type=Path, help="a cold-started model's folder, in place of a new tiny one"
    )
    parser.add_argument("--agent", type=Path, help="the same for `learning`: the quickstart's version 0")
    parser.add_argument(
        "--steps", type=int, default=9, help="timed steps. A synchronous side is steady, and takes a third"
    )
    parser.add_argument("--pretrained-steps", type=int, default=3, help="timed steps of the pretrained cases")
    parser.add_argument(
        "--dtype",
        choices=("float32", "bfloat16"),
        default="float32",
        help="of the pretrained cases. bfloat16 is faster only with AVX-512 BF16 or AMX",
    )
    parser.add_argument("--trl", type=json.loads, default={}, help="other settings of GRPOConfig, as JSON")
    arguments = parser.parse_args()
    cases, steps, settings = arguments.cases, arguments.steps, TRL_SETTINGS | arguments.trl
    pretrained_settings = PRETRAINED_TRL_SETTINGS | arguments.trl
    with tempfile.TemporaryDirectory() as folder:
        results, repeats = {}, range(arguments.repeats)
        for case, environment in (("pretrained", FAST), ("pretrained_slow", SLOW)):
            if case in cases:
                result = measure_pretrained_case(
                    folder, environment, arguments.pretrained_steps, pretrained_settings, arguments.dtype
                )
                results[case] = harness.medians([result])
        if set(TINY_CASES) & set(cases):
            model = (arguments.model or cold_started(folder, *RECIPE, *COLD_START)).resolve()
            results |= harness.medians([speeds(folder, model, cases, steps, settings) for _ in repeats])
        if "learning" in cases:
            agent = (arguments.agent or cold_started(folder, "quickstart")).resolve()
            results["learning"] = harness.medians([learning(folder, agent, seed) for seed in repeats])
    harness.report(results, arguments.json, trl=settings, pretrained_trl=pretrained_settings)


if __name__ == "__main__":
    main()
