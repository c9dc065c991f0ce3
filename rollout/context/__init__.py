"""Context policies, by the name that `context.policy` takes."""

import math
from collections.abc import Mapping
from dataclasses import Field, fields
from typing import Any

from elision.rollout import plugins
from elision.rollout.context.deepminer import DeepMiner
from elision.rollout.context.diet import Diet
from elision.rollout.context.mem_agent import MemAgent
from elision.rollout.context.observation_mask import ObservationMask
from elision.rollout.context.omit import Omit
from elision.rollout.context.policy import ContextPolicy
from elision.rollout.context.resum import ReSum
from elision.rollout.context.thinking_retention import ThinkingRetention
from elision.rollout.errors import UsageError, unknown

POLICIES: dict[str, type[ContextPolicy]] = {
    "keep": ContextPolicy,
    "omit": Omit,
    "diet": Diet,
    "thinking_retention": ThinkingRetention,
    "observation_mask": ObservationMask,
    "deepminer": DeepMiner,
    "resum": ReSum,
    "mem_agent": MemAgent,
}
_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "bool": ((bool,), "true or false"),
    "int": ((int,), "a whole number"),
    "float": ((int, float), "a number"),
    "str": ((str,), "text"),
}
"""What an option of each type takes. One of any other type takes anything."""


def create(name: str, options: Mapping[str, Any]) -> ContextPolicy:
    policy = plugins.find("context policy", name, POLICIES, ContextPolicy)
    known = {entry.name: entry for entry in fields(policy)}
    for option, value in options.items():
        if option in known:
            _check(known[option], value, least=1 if name in POLICIES else -math.inf)
        elif "__dataclass_fields__" not in vars(policy):
            raise UsageError(f"to take options, the context policy '{name}' needs @dataclass(frozen=True)")
        else:
            raise unknown(f"option of the context policy {name}:", str(option), known)
    try:
        return policy(**options)
    except (TypeError, ValueError) as error:
        raise UsageError(f"cannot create the context policy '{name}': {error}") from error


def _check(option: Field[Any], value: Any, least: float) -> None:
    key, least = f"context.options.{option.name}", option.metadata.get("least", least)
    if (choices := option.metadata.get("choices")) and str(value) not in choices:
        raise unknown(key, str(value), choices)
    types, wanted = _TYPES.get(getattr(option.type, "__name__", str(option.type)), ((), ""))
    if int in types and math.isfinite(least):
        wanted += f" of at least {least}"
    if types and (type(value) not in types or (int in types and not value >= least)):
        raise UsageError(f"{key} must be {wanted}, not {value!r}")
