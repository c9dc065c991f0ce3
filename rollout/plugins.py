"""Finds the class behind a name: a built-in one, an installed package's entry point, or `module:Class`."""

import inspect
import pkgutil
import traceback
from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from elision.rollout.errors import UsageError, unknown

GROUPS = {
    "environment": "elision.environments",
    "context policy": "elision.context_policies",
    "omission reward": "elision.omission_rewards",
}
"""Each kind's group of entry points."""


@cache
def announced(kind: str) -> dict[str, str]:
    return {entry.name: entry.value for entry in entry_points(group=GROUPS[kind])}


def path_of(kind: str, name: str, built_in: Mapping[str, Any]) -> str:
    """The `module:Class` of a name that is not built in."""
    module, colon, inner = name.partition(":")
    if module.lower().endswith(".py"):
        wanted = f"{Path(module).stem}:{inner or 'Class'}"
        raise UsageError(f"name a class by its module and not its file: '{wanted}', not '{name}'")
    if module == "__main__" or "<locals>" in inner:
        raise UsageError(
            f"each role imports the {kind} '{name}': put it at the top level of a module of its own"
        )
    if not colon and name not in announced(kind):
        raise unknown(kind, name, [*built_in, *announced(kind)])
    return announced(kind).get(name, name)


def load(kind: str, name: str, path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise UsageError(f"cannot load the {kind} '{name}': {error}") from error
    except Exception as error:
        raise UsageError(f"importing the {kind} '{name}' failed:\n{last_frame(error)}") from error


def find[T](kind: str, name: str, built_in: Mapping[str, type[T]], base: Any) -> type[T]:
    """It must be a subclass of `base`, with nothing left abstract."""
    if name in built_in:
        return built_in[name]
    found = load(kind, name, path_of(kind, name, built_in))
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UsageError(f"'{name}' is not a subclass of elision.api.{base.__name__}")
    if inspect.isabstract(found):
        raise UsageError(f"the {kind} '{name}' lacks the method {min(vars(found)['__abstractmethods__'])}")
    return found


def last_frame(error: Exception) -> str:
    """Where a user's code raised, and what."""
    return "".join(traceback.format_exception(error, limit=-1, chain=False)[1:]).rstrip()
