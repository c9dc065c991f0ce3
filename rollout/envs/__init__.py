"""Environments, by the name that `env.name` takes."""

import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any

from elision.rollout import plugins
from elision.rollout.envs.environment import Busy, Environment, Move, Split, Step
from elision.rollout.errors import UsageError, unknown

__all__ = ["Busy", "Environment", "Move", "Split", "Step", "create"]

_KIND = "environment"
BUILT_IN = {
    "babyai": ("babyai.environment:BabyAI", "Missions in grid worlds"),
    "textcraft": ("textcraft.environment:TextCraft", "Crafting Minecraft items"),
    "sciworld": ("sciworld.environment:SciWorld", "Science experiments. Needs Java and the sciworld extra"),
    "webshop": ("webshop.environment:WebShop", "Shopping. Needs product files and the search extra"),
    "deepsearch": ("deepsearch.environment:DeepSearch", "Questions. Needs a corpus and the search extra"),
    "vault": ("vault:Vault", "A corridor where it is known what can be omitted"),
    "tasks": ("task_file:TaskFile", "Tasks from files, which an agent of your own plays through the gateway"),
}
"""Each one's class, within this package, and what `elision env list` says about it."""
_GYMNASIUM = "elision.rollout.envs.adapters.gymnasium:Gymnasium"
_AGENTGYM = "elision.rollout.envs.adapters.agentgym:AgentGym"
_OPENENV = "elision.rollout.envs.adapters.openenv:OpenEnv"
SCHEMES = {
    "grpc": "elision.services.environments.remote:Remote",
    "grpcs": "elision.services.environments.remote:Remote",
    "agentgym+http": _AGENTGYM,
    "agentgym+https": _AGENTGYM,
    "openenv+http": _OPENENV,
    "openenv+https": _OPENENV,
    "gym": _GYMNASIUM,
}
"""Adapters. Each takes the whole name as its first argument."""
_EXTRAS = {"scienceworld": "sciworld", "py4j": "sciworld"} | dict.fromkeys(
    ("bm25s", "ijson", "rapidfuzz"), "search"
)


def named() -> dict[str, str]:
    """The built-in environments, and those that installed packages announce."""
    ours = {name: f"{__name__}.{path}" for name, (path, _) in BUILT_IN.items()}
    return ours | plugins.announced(_KIND) | ours


def create(name: str, options: Mapping[str, Any]) -> Environment:
    """An instance of the environment that a name, a `module:Class` or a URL stands for."""
    found, arguments = resolve(name)
    try:
        return found(*arguments, **options)
    except TypeError as error:
        parameters = inspect.signature(found).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            known = list(parameters)[len(arguments) :]
            for option in options.keys() - known:
                raise unknown(f"option of {name}", option, known) from error
        raise UsageError(f"cannot create the environment '{name}': {error}") from error


@cache
def resolve(name: str) -> tuple[type[Environment], tuple[Any, ...]]:
    """The class behind a name, and what its constructor takes before the options."""
    scheme, is_url, _ = name.partition("://")
    if is_url:
        if scheme.lower() not in SCHEMES:
            raise unknown("kind of URL", scheme, SCHEMES)
        return _load(name, SCHEMES[scheme.lower()]), (name,)
    if name.rpartition(":")[2].isdecimal():
        raise UsageError(f"a server's URL needs its kind, as in 'grpc://{name}'")
    found = _load(name, named()[name] if name in BUILT_IN else plugins.path_of(_KIND, name, BUILT_IN))
    if isinstance(found, type) and issubclass(found, Environment):
        return found, ()
    adapter = _load(name, _GYMNASIUM)
    if not adapter.takes(found):
        raise UsageError(f"'{name}' is not a subclass of elision.api.Environment or of gymnasium.Env")
    return adapter, (found,)


def _load(name: str, path: str) -> Any:
    try:
        return plugins.load(_KIND, name, path)
    except UsageError as error:
        if name in BUILT_IN and (extra := _EXTRAS.get(getattr(error.__cause__, "name", ""))):
            raise UsageError(f"{error}: install Elision with its `{extra}` extra") from error
        raise
