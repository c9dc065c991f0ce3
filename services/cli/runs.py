"""The commands that make and read runs, each as its result and the text that shows it."""

from argparse import Namespace

from tabulate import tabulate

from elision.services import progress
from elision.services.cli.evaluate import table
from elision.services.cli.outcome import Outcome
from elision.services.run_folder import RunFolder
from elision.services.stages import training


def train(arguments: Namespace) -> Outcome:
    summary = training.train(training.open_run(arguments.recipe, arguments.overrides, reinforce=True))
    return Outcome(summary, table(summary["stages"]))


def sft(arguments: Namespace) -> Outcome:
    config = training.open_run(arguments.recipe, arguments.overrides, reinforce=False)
    summary, model = training.sft(config), RunFolder(config.run.dir).weights(0)
    return Outcome(summary, f"{table(summary['stages'])}\nThe model is in {model}")


def check(arguments: Namespace) -> Outcome:
    result = training.check_startup(training.open_run(arguments.recipe, arguments.overrides, reinforce=True))
    if not result["passed"]:
        progress.say(f"elision: {result['checks'][-1]['message']}")
    text = tabulate(result["checks"], "keys", tablefmt="plain", floatfmt=".1f")
    return Outcome(result, text, code=0 if result["passed"] else 2)


def export(arguments: Namespace) -> Outcome:
    from elision.services.export import export

    out = arguments.out
    count = export(arguments.run_dir, out, arguments.stage, for_rllib=arguments.format == "rllib")
    return Outcome({"episodes": count, "out": str(out)}, f"Wrote {count} episodes to {out}")
