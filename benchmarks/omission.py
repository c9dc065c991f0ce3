"""Trains a tiny model with omission and with every alternative, on equal budgets, and compares them.

All cases of an environment begin from one base model, which stands in for a pretrained one. Each then gets
the same steps of cold start and of RL. Run it again to resume.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from matplotlib.figure import Figure
from tabulate import tabulate
from transformers import AutoTokenizer

from elision.rollout import envs
from elision.rollout.chat import Template
from elision.rollout.envs import vault
from elision.rollout.envs.instance import Instance
from elision.rollout.ledger import COUNTS, count
from elision.rollout.script import Retelling, Script
from elision.services.analysis_folder import AnalysisFolder
from elision.services.buffer import records, segments
from elision.services.config.load import load
from elision.services.environments.task_set import TaskSet


class Setup(NamedTuple):
    recipe: str
    plain: list[str]
    """Teaches a new model the task."""
    base: list[str]
    """Teaches it to go on after any omission, as a pretrained model can."""
    probe: tuple[str, list[str]]
    """Makes the agent for the analysis: one that seldom omits anything by itself."""
    analysis: list[str]
    cold_start: list[str]
    cases: list[str]


def sft(steps, rate, *more):
    return [
        f"cold_start.steps={steps}",
        f"cold_start.learning_rate={rate}",
        "cold_start.plain_steps=0",
        *more,
    ]


def omitting(share):
    return f"cold_start.omit_thoughts={share}", f"cold_start.omit_observations={share}"


ENVIRONMENTS = {
    "vault": Setup(
        "vault",
        ["cold_start.steps=800", "cold_start.plain_steps=800"],
        sft(600, 1.5e-3, "eval.episodes=40"),
        # More SFT would also make its guesses confident, and a lucky one would then pass every trial.
        ("train", ["cold_start=null", "algorithm.mu=0", "run.steps=24", "eval.episodes=40"]),
        ["analysis.tasks=30", "analysis.samples=8", "analysis.temperature=0.7", "analysis.tolerance=0.125"],
        sft(120, 2e-3, "cold_start.episodes=600"),
        ["learner.learning_rate=3e-4"],
    ),
    "babyai": Setup(
        "quickstart",
        ["cold_start.steps=1200", "cold_start.plain_steps=1200"],
        sft(600, 1.5e-3, *omitting(0.5), "eval.episodes=40"),
        ("sft", sft(60, 5e-4, *omitting(0), "cold_start.episodes=300", "eval.episodes=40")),
        ["analysis.tasks=120", "analysis.samples=2", "analysis.temperature=0.3"],
        sft(120, 5e-4, "cold_start.episodes=600"),
        ["learner.learning_rate=1e-4", "env.options.train_tasks=1000"],
    ),
}
BUDGET = ["run.steps=24", "run.checkpoint_every=12", "algorithm.mu=0.2", "algorithm.min_spread=0.02"]
NO_REWARD = "algorithm.mu=0"
PAPER = ["algorithm.omission_reward=paper", "algorithm.advantage=grpo", "algorithm.sampling=dual"]
CASES = {
    "omit": ("omit", []),
    "omit, the paper's settings": ("omit", PAPER),
    "keep": ("keep", [NO_REWARD]),
    "omit, full": ("omit", ["algorithm.sampling=full"]),
    "omit, partial": ("omit", ["algorithm.sampling=partial"]),
    "omit, mu 0": ("omit", [NO_REWARD]),
    "keep, cost reward": ("keep", []),
    "depo": ("keep", [NO_REWARD, "algorithm.method=depo"]),
    "tool_light": ("keep", [NO_REWARD, "algorithm.method=tool_light"]),
    # Their own windows and limits would never be reached in episodes this short.
    "thinking_retention": ("thinking_retention", [NO_REWARD]),
    "observation_mask": ("observation_mask", [NO_REWARD, "context.options.window=3"]),
    "deepminer": ("deepminer", [NO_REWARD, "context.options={window: 3, slide: 2}"]),
    "resum": ("resum", [NO_REWARD, "context.options={limit: 384, summary_tokens: 32}"]),
    "mem_agent": ("mem_agent", [NO_REWARD, "context.options.memory_tokens=32"]),
}
ON_EVERY_SEED = list(CASES)[:3]
MEASURES = "pass_at_1", "turns", "omitted_thoughts", "omitted_observations", *COUNTS
RL_ALONE = {
    "omit": [],
    "omit, the paper's settings": PAPER,
    "omit, min_spread 0.1": ["algorithm.min_spread=0.1"],
}
"""On the vault, straight from the base model's random omissions, which leaves RL all of the work."""


def elision(command, env, folder, *overrides):
    """On one thread, so that runs side by side do not slow each other."""
    print(f"{command} {folder}", file=sys.stderr)
    folder.parent.mkdir(parents=True, exist_ok=True)
    program = Path(sys.executable).with_name("elision")
    with folder.with_suffix(".log").open("a") as log:
        subprocess.run(
            [program, command, ENVIRONMENTS[env].recipe, f"run.dir={folder}", *overrides],
            env=os.environ | {"RAY_OVERRIDE_RESOURCES": '{"CPU": 1}'},
            stdout=log,
            stderr=log,
            check=True,
        )


def folder_of(root, env, case, seed):
    return (
        root
        / env
        / "-".join(["".join(c for c in case if c.isalnum() or c in "_ "), str(seed)]).replace(" ", "-")
    )


def prepare(root, env):
    setup, model = ENVIRONMENTS[env], []
    for stage in ("plain", "base"):
        elision("sft", env, root / env / stage, *model, *getattr(setup, stage))
        model = [f"model.path={root / env / stage / 'weights/0'}"]


def train_probe(root, env):
    """Return the run directory of the model that is analysed."""
    (command, overrides), probe = ENVIRONMENTS[env].probe, root / env / "probe"
    elision(command, env, probe, f"model.path={root / env / 'base/weights/0'}", *overrides)
    return probe


def synthesize(root, env):
    probe = train_probe(root, env)
    elision("synthesize", env, probe, "analysis.teacher=expert", *ENVIRONMENTS[env].analysis)


def train_cases(root, env, policy, seed, cases):
    """The first makes the cold start, and the others begin from it."""
    start = [f"model.path={root / env / 'base/weights/0'}", *ENVIRONMENTS[env].cold_start]
    if policy == "omit":
        start.append(f"cold_start.data={root / env / 'probe/analysis/samples.jsonl'}")
    for case in cases:
        folder = folder_of(root, env, case, seed)
        own = f"context.policy={policy}", f"run.seed={seed}", *BUDGET, *CASES[case][1]
        elision("train", env, folder, *start, *ENVIRONMENTS[env].cases, *own)
        if case == cases[0]:
            start = [f"model.path={folder / 'weights/0'}", "cold_start=null"]


def train_alone(root, case):
    start = f"model.path={root / 'vault/base/weights/0'}", "cold_start=null"
    elision("train", "vault", folder_of(root, "vault", f"alone {case}", 0), *start, *RL_ALONE[case])


def shares(items):
    """From (kind, omitted) pairs."""
    marks = defaultdict(list)
    for kind, omitted in items:
        marks[kind].append(omitted)
    return {kind: {"count": len(marks[kind]), "omitted": fmean(marks[kind])} for kind in sorted(marks)}


def kind_of(kind, seen):
    needed = vault.needs_thought(seen) if kind == "thought" else vault.is_needed_later(seen)
    return f"{'needed' if needed else 'needless'} {kind}s"


def omitted_by_agent(folder):
    """An observation counts if a turn came after the one that acted on it."""
    for episode in records.episodes(segments.read(folder / "eval/rl")):
        gone, seen = {number for turn in episode.turns for number in turn.omitted}, ""
        for number, turn in enumerate(episode.turns, 1):
            yield kind_of("thought", seen), turn.empty_thought
            seen = turn.observation
            if number < len(episode.turns) - 1:
                yield kind_of("observation", seen), number in gone


def label_marks(findings):
    """Yield each candidate's true class, and whether the analysis marked it omittable."""
    for finding in findings:
        seen = [finding.script.task, *(step.observation for step in finding.script.steps)]
        for one in finding.interventions:
            yield kind_of(one.kind, seen[one.turn - (one.kind == "thought")]), one.omittable


async def floor(root, env):
    """The least that omission can reach on the expert's actions, as ratios to its episodes under `keep`."""
    template = Template.of(AutoTokenizer.from_pretrained(root / env / "base/weights/0"))

    async def tokens(policy, thoughts=(), observations=()):
        config = load(ENVIRONMENTS[env].recipe, [f"context.policy={policy}"])
        about = Instance(envs.create(env, config.env.options)).describe()
        tasks, ledgers = TaskSet(config, {env: about}), []
        agent = tasks.agents(template)[env]
        for _, task_id in tasks.evaluation_tasks(config.eval.episodes):
            shown = Instance(envs.create(env, config.env.options)).demonstrate(task_id, tasks.max_turns(env))
            script = Script.of(shown).omitting(thoughts, observations)
            ledgers.append(count((await Retelling(script, agent).play(env)).turns))
        return {name: fmean(getattr(ledger, name) for ledger in ledgers) for name in ("transcript", "billed")}

    every = range(1, 100)
    kept, *cut = await tokens("keep"), await tokens("omit", every), await tokens("omit", every, every)
    return {name: min(each[name] for each in cut) / kept[name] for name in kept}


def measures(folders, has_truth):
    """Each measure after RL, by seed."""
    stages = [json.loads((folder / "summary.json").read_text())["stages"] for folder in folders]
    found = {name: [(stage["rl"] | stage["rl"]["tokens"])[name] for stage in stages] for name in MEASURES}
    found["pass_at_1_before"] = [stage["sft"]["pass_at_1"] for stage in stages]
    return found | ({"truth": [shares(omitted_by_agent(folder)) for folder in folders]} if has_truth else {})


def results_of(root, env, runs):
    rows = {
        case: measures(
            [folder_of(root, env, case, s) for s in seeds], (env, CASES[case][0]) == ("vault", "omit")
        )
        for case, seeds in runs.items()
    }
    results = {"cases": rows, "floor": asyncio.run(floor(root, env))}
    if env == "vault":
        findings = AnalysisFolder(load("vault", [f"run.dir={root / env / 'probe'}"])).read_findings()
        results["analysis"] = shares(label_marks(findings))
        results["rl_alone"] = {
            case: measures([folder_of(root, env, f"alone {case}", 0)], True) for case in RL_ALONE
        }
    for row in (*rows.values(), *results.get("rl_alone", {}).values()):
        row["ratio"] = {
            name: fmean(row[name]) / fmean(rows["keep"][name]) for name in ("transcript", "billed")
        }
    return results


def text_of(results):
    rows = results["cases"] | {f"RL alone: {case}": row for case, row in results.get("rl_alone", {}).items()}
    table = [
        [
            case,
            *(", ".join(f"{value:.3f}" for value in row[name]) for name in ("pass_at_1_before", "pass_at_1")),
            *(f"{fmean(row[name]):.1f}" for name in ("omitted_thoughts", "omitted_observations")),
            *(f"{fmean(row[name]):,.0f} ({ratio:.2f})" for name, ratio in row["ratio"].items()),
        ]
        for case, row in rows.items()
    ]
    headers = "Case", "Pass@1 before RL", "After", "Thoughts omitted", "Observations", "transcript", "billed"
    parts = [tabulate(table, headers, "github", disable_numparse=True), f"Floor: {results['floor']}"]
    if marks := results.get("analysis"):
        truths = {"analyze": [marks]} | {case: row["truth"] for case, row in rows.items() if "truth" in row}
        table = [
            [case, *(", ".join(f"{seed[kind]['omitted']:.1%}" for seed in seeds) for kind in marks)]
            for case, seeds in truths.items()
        ]
        parts.append(tabulate(table, ["Omitted", *marks], "github"))
    return "\n\n".join(parts)


def plot(results, path):
    figure = Figure(figsize=(11, 3.6 * len(results)), layout="constrained")
    for pair, (env, found) in zip(
        figure.subplots(len(results), 2, squeeze=False), results.items(), strict=True
    ):
        for axes, name in zip(pair, ("transcript", "billed"), strict=True):
            for number, (case, row) in enumerate(found["cases"].items()):
                marker = "o" if CASES[case][0] == "omit" else "s" if CASES[case][0] == "keep" else "^"
                axes.scatter(
                    row[name], row["pass_at_1"], 45, f"C{number % 10}", marker=marker, label=case, alpha=0.8
                )
            axes.set(title=env, xlabel=f"{name} tokens in an episode", ylabel="Pass@1")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("runs/omission"), help="holds the runs")
    parser.add_argument("--envs", nargs="+", choices=ENVIRONMENTS, default=list(ENVIRONMENTS))
    parser.add_argument("--seeds", type=int, default=3, help="for the three main cases")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="runs at once")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_args()
    root = arguments.folder.resolve()
    runs = {case: range(arguments.seeds if case in ON_EVERY_SEED else 1) for case in CASES}
    chains = defaultdict(list)
    for env in arguments.envs:
        for case, seeds in runs.items():
            for seed in seeds:
                chains[env, CASES[case][0], seed].append(case)
    with ThreadPoolExecutor(arguments.jobs) as jobs:

        def after(first, work, *arguments):
            return jobs.submit(lambda: (first.result(), work(root, *arguments)))

        bases = {env: jobs.submit(prepare, root, env) for env in arguments.envs}
        samples = {env: after(base, synthesize, env) for env, base in bases.items()}
        pending = [
            after((samples if policy == "omit" else bases)[env], train_cases, env, policy, seed, cases)
            for (env, policy, seed), cases in chains.items()
        ]
        pending += [after(bases["vault"], train_alone, case) for case in RL_ALONE if "vault" in bases]
        for job in pending:
            job.result()
    results = {env: results_of(root, env, runs) for env in arguments.envs}
    plot(results, root / "omission.png")
    print(
        json.dumps(results)
        if arguments.json
        else "\n\n".join(f"{e}\n{text_of(r)}" for e, r in results.items())
    )


if __name__ == "__main__":
    main()
