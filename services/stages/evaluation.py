"""`eval`: of one model, or of several cases."""

from collections.abc import Mapping, Sequence
from typing import Any

from elision.rollout.errors import UsageError
from elision.services import blocking, progress
from elision.services.config.load import load
from elision.services.config.schema import Config, Endpoint
from elision.services.stages import models

_MAY_DIFFER = ("model.path", "model.revision", "run.dir", "context", "endpoint", "rollout.max_")


def compare(recipe: str, shared: Sequence[str], own: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """`own` has each case's overrides, by its name. So has the result."""
    cases = {name: case(recipe, shared, overrides) for name, overrides in own.items()}
    with models.playing(list(cases.values())):
        from elision.services import evaluation  # slow to import, so it follows the checks

        for config, model in cases.values():
            progress.say(f"Evaluating {models.title(config, model)}")
        return blocking.run(evaluation.compare(cases))


def case(recipe: str, shared: Sequence[str], own: Sequence[str]) -> tuple[Config, str]:
    """Its config, and its model."""
    if "model.path" in models.names(own):  # a shared revision is that of another model
        shared = [override for override in shared if not override.startswith("model.revision=")]
    config, named = load(recipe, [*shared, *own]), models.names(shared)
    for override in own:
        if not override.startswith(_MAY_DIFFER):
            raise UsageError(f"cases share their tasks and seeds, so put {override} before the first --case")
    if models.names(own) & {"model.path", "model.revision", "run.dir"}:  # its own choice of model wins
        named = {name for name in named if not name.startswith(("model.path", "endpoint"))}
    named |= models.names(own)
    if "model.revision" in models.names(own):  # the case selects that model, and not the run's weights
        named.add("model.path")
    if not any(name.startswith("endpoint") for name in named) and (config.model.path or config.model.tiny):
        config.endpoint = Endpoint()  # the recipe's endpoint is its teacher
    if "run.dir" in named and "model.path" not in named and not config.endpoint.url:
        config.model.path = None  # the run's weights were asked for, and not the recipe's model
    return config, models.choose(config, named)
