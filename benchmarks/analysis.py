"""Compares the analysis's model calls and marks on the vault with those of the exhaustive analysis.

The exhaustive analysis is this repository's at BASELINE_COMMIT. Both use one model and the same tasks, in one
process each and without Ray. Calls are counted at the sampler, so machine load does not affect them.
"""

import argparse
import asyncio
import inspect
import json
import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import torch
from transformers import AutoTokenizer

from benchmarks import harness, omission
from elision.rollout.chat import Template
from elision.rollout.envs.instance import Instance
from elision.rollout.envs.vault import Vault
from elision.rollout.episode import tokens
from elision.rollout.generators.engine import Draft, EngineSettings, Sampling
from elision.rollout.generators.torch_engine import TorchEngine
from elision.rollout.script import Script, written
from elision.services.config.checks import prices
from elision.services.config.load import load
from elision.services.environments.task_set import TaskSet
from elision.trainer.analysis import analyze
from elision.trainer.synthesis import synthesize
from elision.trainer.trials import Trials, TrialSettings
from tests import simulated_agent

BASELINE_COMMIT = "478cb59"
OMISSION_SETTINGS = ["analysis.teacher=expert", *omission.ENVIRONMENTS["vault"].analysis]
CASES = {
    "omission": (OMISSION_SETTINGS, None),
    "recipe": ([], None),
    "simulated_errors": (OMISSION_SETTINGS, (0.05, 0.0)),
    "simulated_paraphrases": (OMISSION_SETTINGS, (0.0, 0.5)),
}
"""Each case's overrides of the `vault` recipe, and the noise rates of a simulated model, if it has one."""


def create_engine_sampler_factory(model_path, config, chat):
    engine = TorchEngine(EngineSettings(model_path, max_context=config.rollout.max_context, max_batch=96))

    def create_sampler(rng):
        async def sample_turn(prompt, max_tokens):
            sampling = Sampling(max_tokens, config.analysis.temperature, chat.stop_ids, rng.getrandbits(48))
            await engine.sample(prompt.ids, sampling, draft := Draft())
            return written(tokens(draft.ids))

        return sample_turn

    return create_sampler


async def measure_case(case, model_path, task_count, seed):
    """Analyse and synthesize with whichever `elision` package is on the path."""
    overrides, noise_rates = CASES[case]
    config = load("vault", [*overrides, f"run.seed={seed}"])
    options, task_set = config.analysis, TaskSet(config, {"vault": Instance(Vault()).describe()})
    agent = task_set.agents(Template.of(AutoTokenizer.from_pretrained(model_path)))["vault"]
    settings = TrialSettings(
        options.samples, options.max_turn, options.tolerance, options.tokens, prices(config.eval.prices)
    )
    create_sampler = (
        simulated_agent.create_sampler_factory(agent.chat, simulated_agent.create_noisy_model(*noise_rates))
        if noise_rates
        else create_engine_sampler_factory(model_path, config, agent.chat)
    )
    counts = Counter()

    def create_counting_sampler(stage, rng):
        sample = create_sampler(rng)

        def sample_and_count(prompt, max_tokens):
            counts[f"{stage}_calls"] += 1
            return sample(prompt, max_tokens)

        return sample_and_count

    def create_trials(stage, task):
        forks, sampler = simulated_agent.create_forks(Vault), partial(create_counting_sampler, stage)
        return Trials("vault", agent, forks, sampler, settings, f"{seed}/{stage}/{task}")

    async def process_task(index, task):
        async with semaphore:
            trials = create_trials("analysis", task)
            if options.teacher == "expert":
                await trials.follow(
                    Script.of(Instance(Vault()).demonstrate(task.task_id, agent.limits.turns))
                )
            else:
                await trials.play(task.task_id)
            has_stride = "turn_stride" in inspect.signature(analyze).parameters  # the baseline has none
            finding = await analyze(trials, *((index, options.turn_stride) if has_stride else ()))
            if finding.script.success:
                made = await synthesize(create_trials("synthesis", task), finding)
                counts["synthesized_omissions"] += made["thoughts"] + made["observations"]
            return finding

    semaphore = asyncio.Semaphore(32)
    tasks = task_set.distinct_tasks(task_count, for_expert=False)
    findings = await asyncio.gather(*(process_task(*numbered) for numbered in enumerate(tasks)))
    solved = [finding for finding in findings if finding.script.success]
    return {**counts, "solved_tasks": len(solved), "marks": omission.shares(omission.label_marks(solved))}


def extract_baseline():
    """Return a directory that holds the baseline's `elision` package."""
    package = harness.ROOT / "build/peers" / BASELINE_COMMIT / "elision"
    package.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(["git", "archive", BASELINE_COMMIT], cwd=harness.ROOT)
    subprocess.run(["tar", "-x", "-C", package], input=archive, check=True)
    return package.parent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", type=Path, help="by default, the model that omission.py trains and analyses"
    )
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--tasks", type=int, default=60)
    parser.add_argument(
        "--seed", type=int, default=1, help="selects the tasks. Seed 0 was used in development"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        torch.set_num_threads(1)
        [case] = arguments.cases
        print(json.dumps(asyncio.run(measure_case(case, arguments.model, arguments.tasks, arguments.seed))))
        return
    model_path = arguments.model
    if not model_path:
        run_directory = Path("runs/omission").resolve()
        omission.prepare(run_directory, "vault")
        model_path = omission.train_probe(run_directory, "vault") / "weights/24"
    baseline_path, results = extract_baseline(), {}
    for case in arguments.cases:
        command = [sys.executable, __file__, "--worker", "--cases", case, f"--model={model_path.resolve()}"]
        command += [f"--tasks={arguments.tasks}", f"--seed={arguments.seed}"]
        adaptive = harness.output_of(*command)
        exhaustive = harness.output_of("env", f"PYTHONPATH={baseline_path}", *command)
        ratio = exhaustive["analysis_calls"] / adaptive["analysis_calls"]
        results[case] = {"ratio": ratio, "adaptive": adaptive, "exhaustive": exhaustive}
    harness.report(results, arguments.json, tasks=arguments.tasks, seed=arguments.seed)


if __name__ == "__main__":
    main()
