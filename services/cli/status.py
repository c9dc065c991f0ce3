"""`elision status`."""

from argparse import Namespace

from tabulate import tabulate

from elision.services import status as runs
from elision.services.activity import RL
from elision.services.cli.outcome import Outcome

_HEADING = "{} at step {step} of {steps}, saved at {saved_step}. Roles lost so far: {lost_roles}"
_RECENT = (
    "Lately: Pass@1 {pass_at_1:.2f}, reward {reward:.3f}, {step_seconds:.3g} s a step. "
    "In {turns:.1f} turns an episode omits {omitted_thoughts:.1f} thoughts "
    "and {omitted_observations:.1f} observations"
)


def status(arguments: Namespace) -> Outcome:
    found = runs.status(arguments.run_dir)
    state = "Running" if found["running"] else "Stopped"
    if found["stage"] not in (None, RL):
        state += f" ({found['stage']})"
    lines = [_HEADING.format(state, **found)]
    if found["recent"]:
        lines.append(_RECENT.format(**found["recent"]))
    if found["bottleneck"]:
        lines.append(found["bottleneck"]["message"])
    lines += [f"Warning: {warning}" for warning in found["warnings"]]
    rows = [(name.replace("_", " "), found[name]) for name in ("admitted", "trained", "waiting", "in_flight")]
    rows += [(f"dropped: {reason}", count) for reason, count in found["dropped"].items()]
    return Outcome(found, "\n".join([*lines, "", tabulate(rows, ["", "episodes"], "plain", intfmt=",")]))
