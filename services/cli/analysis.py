"""`elision analyze` and `elision synthesize`."""

from argparse import Namespace
from collections import defaultdict

from tabulate import tabulate

from elision.services.analysis_folder import AnalysisFolder
from elision.services.cli.outcome import Outcome
from elision.services.config.load import load
from elision.services.run_folder import RunFolder
from elision.services.stages import analysis
from elision.trainer.analysis import KINDS

_COLUMNS = {
    "thought_tokens": "thought\ntokens",
    "action_tokens": "action\ntokens",
    "observation_tokens": "observation\ntokens",
    "pass_at_1": "Pass@1\nfrom here",
    "pass_at_k": "Pass@k\nfrom here",
    "pass_tasks": "tasks in\nPass@1",
    "thought_omittable": "omittable\nthoughts",
    "observation_omittable": "omittable\nobservations",
}


def analyze(arguments: Namespace) -> Outcome:
    config = load(arguments.recipe, arguments.overrides)
    report = analysis.analyze(config, arguments.overrides)
    turns: dict[int, dict[str, float]] = defaultdict(dict)
    for row in report["by_turn"]:
        turns[row["turn"]][row["measure"]] = row["mean"]
        if row["measure"] == "pass_at_1":
            turns[row["turn"]]["pass_tasks"] = row["tasks"]
    rows = [[turn, *map(measures.get, _COLUMNS)] for turn, measures in turns.items()]
    lines = [
        tabulate(rows, ["\nturn", *_COLUMNS.values()], tablefmt="plain", floatfmt=".2f"),
        f"\nTasks: {report['tasks']}, of which the teacher solved {report['teacher_pass_at_1']:.0%}",
        "Tokens: " + ", ".join(f"{part}s {share:.1%}" for part, share in report["token_share"].items()),
        "Omittable: "
        + ", ".join("{omittable} of {tried} ".format(**report[f"{k}s"]) + f"{k}s" for k in KINDS),
        *(
            f"Left out {count} trials: {reason}"
            for reason, count in list(report["trials_left_out"].items())[:3]
        ),
        analysis.describe_model_calls(report),
        f"Tables and plots: {AnalysisFolder(config).path}",
    ]
    return Outcome(report, "\n".join(lines))


def synthesize(arguments: Namespace) -> Outcome:
    config = load(arguments.recipe, arguments.overrides)
    result = analysis.synthesize(config, arguments.overrides, arguments.out)
    text = (
        "Wrote {single_turn} single-turn and {multi_turn} multi-turn samples to {out}\n"
        "The multi-turn ones omit {thoughts} thoughts and {observations} observations. "
        "{refused} more could go alone, but not with those"
    )
    if result["unchecked"]:
        text += ". {unchecked} more could not be tried with them, as the environment failed or did not replay"
    text += "\nModel calls in the synthesis: {model_calls:,}"
    if RunFolder(config.run.dir).weights(0).exists():
        text += (
            "\nThis run has had its cold start. Train on them with another run.dir and cold_start.data={out}"
        )
    return Outcome(result, text.format(**result))
