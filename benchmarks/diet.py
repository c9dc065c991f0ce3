"""Every reducer on recorded logs, and `diet` beside `keep` in live episodes.

python benchmarks/diet.py --logs FOLDER --json   # each folder inside it is a set of logs
python benchmarks/diet.py --live runs/diet --json
"""

import argparse
import asyncio
import json
import subprocess
import sys
from pathlib import Path

from tokenizers import Tokenizer

from elision.rollout.diet import reflection, rules
from elision.rollout.diet.meter import Tally, estimate
from elision.rollout.diet.steps import Step
from elision.rollout.errors import UsageError
from elision.services.config.schema import Diet, Reflector
from elision.services.diet import logs
from elision.services.diet.reflector import Attempt
from elision.services.diet.replay import Run, offline, replay

ROOT = Path(__file__).parent.parent
SEEDS = 3
DIET = ["context.policy=diet", "context.options.prices=flat"]
DELETE = ["context.policy=diet", "context.options.reducer=delete", "context.options.threshold=0"]


class StandIn:
    """In place of a model: it cuts by our rules, from the paper's window, and is billed as a reflector is."""

    async def rewrite(self, window, target):
        steps, at, prices = [Step(()), *window.values()], list(window).index(target) + 1, Reflector()
        [step], _ = rules.cut(steps, at, at + 1, rules.held_by(steps[:at], ()))
        asked = sum(estimate(message["content"]) for message in reflection.question(window, target))
        return Attempt(step, asked * prices.input_price + step.tokens * prices.output_price)

    async def close(self):
        pass


def runs_in(folder):
    runs = []
    for path in sorted(folder.iterdir()):
        try:
            runs += [Run(path, f"{path}.{n}", messages) for n, messages in enumerate(logs.read(path))]
        except UsageError as error:
            print(error, file=sys.stderr)
    return runs


async def replayed(runs, dieter, tokens):
    total = Tally()
    async for log in replay(runs, dieter, True, tokens):
        total += log.tally
    total.reflector_bill = dieter.take_counts()["reflector_cost"]
    return total.metrics()


async def compare(folder, skipped):
    sets = {path.name: runs_in(path) for path in sorted(folder.iterdir()) if path.is_dir()}
    tokenizer = Tokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    results = {}
    for name in ("rules", "rules, real tokens", "paper", "original", "random", "delete", "llmlingua2"):
        if name not in skipped:
            dieter = offline(Diet(name.partition(",")[0]), "", StandIn() if name == "paper" else None)
            tokens = (lambda text: len(tokenizer.encode(text))) if "real" in name else estimate
            results[name] = {s: await replayed(runs, dieter, tokens) for s, runs in sets.items()}
            assert not dieter.failures
            print(name, json.dumps(results[name]), file=sys.stderr)
    return results


def elision(command, *arguments):
    program = Path(sys.executable).with_name("elision")
    words = [program, command, "examples/repair.yaml", *arguments, "--json"]
    return json.loads(subprocess.run(words, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout)


def live(folder):
    """For each seed one agent, which is trained without a reducer, plays with and without one."""
    results = {}
    for seed in range(SEEDS):
        run = [f"run.dir={folder / str(seed)}", f"run.seed={seed}"]
        elision("sft", *run)
        cases = ["--case", "keep", "--case", "diet", *DIET, "--case", "delete", *DELETE]
        results[seed] = {
            name: {key: case[key] for key in ("pass_at_1", "turns", "passed_turns", "tokens")}
            | {"rewritten": case["omitted_observations"] / case["turns"]}
            for name, case in elision("eval", *run, "eval.prices=flat", *cases)["cases"].items()
        }
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=Path)
    parser.add_argument("--skip", nargs="*", default=[], help="reducers to leave out, such as llmlingua2")
    parser.add_argument("--live", type=Path, help="a folder for the agents")
    parser.add_argument("--json", action="store_true")
    arguments, results = parser.parse_args(), {}
    if arguments.logs:
        results["replay"] = asyncio.run(compare(arguments.logs, arguments.skip))
    if arguments.live:
        results["live"] = live(arguments.live.resolve())
    print(json.dumps(results, indent=None if arguments.json else 2))


if __name__ == "__main__":
    main()
