"""Trains SmolLM2-135M-Instruct with `elision train smol-babyai`, and compares RL with its cold start.

The same command resumes an interrupted run. Times are summed over all invocations.
"""

import argparse
import contextlib
import json
import os
import signal
import sys
import time
from pathlib import Path

import psutil
from harness import ELISION, GLIBC_TUNABLES, ROOT

from elision.rollout.envs.babyai.environment import BabyAI
from elision.rollout.envs.babyai.levels import build, content
from elision.services.config.load import load

RECIPE = "smol-babyai"
POLL_SECONDS = 1
MIN_UNSEEN_TASKS = 100
MIN_PASS_AT_1 = 0.8
MAX_TRANSCRIPT_RATIO = 0.75
MAX_WALL_SECONDS = 3 * 3600


def run_training(run_directory, overrides, usage_file):
    """Run `elision train`, append its resource usage to `usage_file`, and return its exit code.

    Ray's processes are not reaped by the command, so `getrusage` omits them and their CPU time is polled.
    """
    command = [ELISION, "train", RECIPE, *overrides, f"run.dir={run_directory}"]
    cpu_seconds_by_process, start_time = {}, time.monotonic()
    variables = {"GLIBC_TUNABLES": GLIBC_TUNABLES, **os.environ}
    with psutil.Popen(command, stdout=sys.stderr, env=variables) as process:
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to the command as well
        while process.poll() is None:
            for member in (process, *process.children(recursive=True)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    cpu_times = member.cpu_times()
                    cpu_seconds_by_process[member] = cpu_times.user + cpu_times.system
            time.sleep(POLL_SECONDS)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    usage = {
        "wall_seconds": time.monotonic() - start_time,
        "cpu_seconds": sum(cpu_seconds_by_process.values()),
    }
    with usage_file.open("a") as file:
        print(json.dumps(usage), file=file)
    return process.returncode


def get_expert_observations(environment, task_id, max_turns):
    observations = [environment.reset(task_id)]
    for _ in range(max_turns):
        step = environment.step(environment.expert().action)
        observations.append(step.observation)
        if step.done:
            break
    return tuple(observations)


def count_unseen_tasks(config):
    """Count the evaluated tasks that differ from every training task in both grid and expert observations.

    The agent sees only part of the grid, so two different grids can produce the same text.
    """
    environment = BabyAI(**config.env.options)

    def get_signatures(task_id):
        return {content(build(task_id)), get_expert_observations(environment, task_id, config.env.max_turns)}

    training_signatures = set().union(*map(get_signatures, environment.tasks("train")))
    evaluated_tasks = environment.tasks("test")[: config.eval.episodes // config.eval.samples]
    return sum(training_signatures.isdisjoint(get_signatures(task_id)) for task_id in evaluated_tasks)


def build_report(stages, usage_records, unseen_task_count):
    sft, rl = stages["sft"], stages["rl"]
    token_ratios = {name: rl["tokens"][name] / count for name, count in sft["tokens"].items()}
    usage = {name: round(sum(record[name] for record in usage_records)) for name in usage_records[0]}
    return {
        "targets_met": {
            "unseen_tasks": min(unseen_task_count, sft["tasks"], rl["tasks"]) >= MIN_UNSEEN_TASKS,
            "pass_at_1": rl["pass_at_1"] > min(sft["pass_at_1"], MIN_PASS_AT_1),
            "transcript": token_ratios["transcript"] <= MAX_TRANSCRIPT_RATIO,
            "wall_seconds": usage["wall_seconds"] <= MAX_WALL_SECONDS,
        },
        "unseen_tasks": unseen_task_count,
        "token_ratios": {name: round(ratio, 3) for name, ratio in token_ratios.items()},
        **usage,
        "invocations": len(usage_records),
        **stages,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="overrides of the recipe")
    parser.add_argument("--output-directory", type=Path, default=ROOT / "build" / "pretrained")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_args()
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    run_directory, usage_file = arguments.output_directory / "run", arguments.output_directory / "usage.jsonl"
    if exit_code := run_training(run_directory, arguments.overrides, usage_file):
        raise SystemExit(exit_code)
    report = build_report(
        json.loads((run_directory / "summary.json").read_text())["stages"],
        [json.loads(line) for line in usage_file.read_text().splitlines()],
        count_unseen_tasks(load(RECIPE, arguments.overrides)),
    )
    print(json.dumps(report, indent=None if arguments.json else 2))


if __name__ == "__main__":
    main()
