"""`--dry-run`."""

from argparse import Namespace
from functools import partial
from typing import Any

import yaml
from tabulate import tabulate

from elision.services.cli.evaluate import cases
from elision.services.cli.outcome import Outcome
from elision.services.stages import dry_run as stage

_WORDS = {"adam": "Adam's moments", "kv_cache": "KV cache of one context", "runtime": "runtime and slack"}


def dry_run(arguments: Namespace) -> Outcome:
    plan = partial(
        stage.dry_run, arguments.command, arguments.recipe, arguments.overrides, arguments.gpu_memory
    )
    if arguments.command == "eval" and arguments.case:
        plans = {name: plan(overrides) for name, overrides in cases(arguments).items()}
        result = {"cases": plans, "fits": all(one["fits"] for one in plans.values())}
        text = "\n\n".join(f"Case {name}\n{_text(one)}" for name, one in plans.items())
    else:
        text = _text(result := plan())
    return Outcome(result, text, code=0 if result["fits"] else 1)


def _text(plan: dict[str, Any]) -> str:
    """The verdict comes last, where a long config does not push it off the screen."""
    verdict = [f"Note: {note}" for note in plan["notes"]] + [f"Problem: {one}" for one in plan["problems"]]
    if plan["fits"]:
        verdict.append("It should fit." if plan["memory"] else "No generator or learner rank takes a GPU.")
    config = yaml.safe_dump(plan["config"], sort_keys=False, allow_unicode=True).rstrip()
    return "\n\n".join(
        filter(None, [config, _roles(plan), _format_model_calls(plan), _memory(plan), "\n".join(verdict)])
    )


def _roles(plan: dict[str, Any]) -> str:
    def listed(resources: dict[str, float]) -> str:
        named = (f"{n / 1e9:g} GB" if name == "memory" else f"{n:g} {name}" for name, n in resources.items())
        return ", ".join(named) or "nothing"

    rows = [
        (
            kind["name"],
            f"{kind['replicas']}" + f" to {kind['max_replicas']}" * (kind["max_replicas"] > kind["replicas"]),
            listed(kind["resources"]),
        )
        for kind in plan["roles"]
    ]
    address = plan["config"]["ray"]["address"]
    where = f"the Ray at {address}" if address else "a private Ray, where roles share the CPUs"
    table = tabulate(rows, ["role", "count", "each reserves"], tablefmt="plain", disable_numparse=True)
    return f"{table}\nTogether they reserve {listed(plan['resources'])} on {where}"


def _format_model_calls(plan: dict[str, Any]) -> str:
    table = tabulate(plan["model_calls"].items(), ["stage", "model calls"], tablefmt="plain", intfmt=",")
    return f"{table}\nThese estimates assume that every episode reaches env.max_turns"


def _memory(plan: dict[str, Any]) -> str:
    if not (estimates := plan["memory"]):
        return ""
    names = dict.fromkeys(name for one in estimates for name in one["parts"])
    rows = [
        [_WORDS.get(name, name.replace("_", " ")), *(one["parts"].get(name) for one in estimates)]
        for name in sorted(names, key=lambda name: name == "runtime")
    ]
    rows.append(["total", *(one["gib"] for one in estimates)])
    rows.append(["available", *(one["available_gib"] for one in estimates)])
    lines = [
        f"Estimated GPU memory for {plan['model'] or 'the tiny model'}, of {plan['parameters']:,} parameters",
        tabulate(rows, ["GiB", *(one["role"] for one in estimates)], tablefmt="plain", floatfmt=".1f"),
        "A GPU has {gib:g} GiB ({name}). --gpu-memory sets that".format_map(plan["gpu"]),
    ]
    lines += [
        "The {engine} engine gives what is left to its cache: about {cache_tokens:,} tokens".format_map(one)
        for one in estimates
        if one["fits"] and "engine" in one
    ]
    return "\n".join(lines)
