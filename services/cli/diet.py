"""`elision diet`: what a reducer would have saved on an agent's logs."""

import os
import re
from argparse import Namespace
from pathlib import Path

from tabulate import tabulate

from elision.services.cli.outcome import Outcome
from elision.services.diet import command

_OVERRIDE = re.compile(r"[a-z_.]+=")
_MEANINGS = {
    "keep": "of the tokens in rewritten steps are kept",
    "input": "of the input tokens, over all calls",
    "cost": "of the agent's bill",
    "reflector_cost": "of that bill more, for the reflector",
    "names": "of the paths and identifiers that actions used were still in view",
    "lines": "of the output lines that actions repeated were still in view",
}


def diet(arguments: Namespace) -> Outcome:
    overrides = [word for word in arguments.overrides if _OVERRIDE.match(word) and not Path(word).exists()]
    logs = [Path(word) for word in arguments.overrides if word not in overrides]
    metrics = command.diet(
        logs,
        overrides,
        arguments.reducer,
        arguments.prices,
        arguments.html,
        arguments.out,
        os.process_cpu_count() or 1,
    )
    rows = [[name, f"{metrics[name]:.3f}", meaning] for name, meaning in _MEANINGS.items()]
    counts = "{logs} logs, {steps} steps, {rewritten_steps} of them rewritten".format_map(metrics)
    return Outcome(metrics, f"{counts}\n{tabulate(rows, tablefmt='plain', disable_numparse=True)}")
