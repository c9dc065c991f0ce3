"""One environment on its own, without Ray."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from elision.rollout.errors import UsageError
from elision.services import blocking, preflight
from elision.services.config.load import load_environment
from elision.services.config.schema import Env, Run
from elision.services.environments.check import check as try_out


def open_environment(name: str, overrides: Sequence[str]) -> Env:
    env = load_environment(name, overrides)
    if env.runtime_env:
        raise UsageError("env.runtime_env is for runs on Ray: this command uses the packages installed here")
    preflight.has_expert(env)  # a wrong name or option is the user's mistake, and not a finding
    return env


def check(name: str, overrides: Sequence[str], actions: Sequence[str]) -> dict[str, Any]:
    findings = blocking.run(try_out(open_environment(name, overrides), actions, Run.stall_seconds))
    passed = all(finding.verdict != "failed" for finding in findings)
    return {"passed": passed, "checks": list(map(asdict, findings))}
