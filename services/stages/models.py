"""Decides which model a command other than `train` plays with, and starts Ray for it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from elision.rollout.errors import UsageError
from elision.services import cluster, preflight
from elision.services.config.schema import Config
from elision.services.model_files import get_revision
from elision.services.run_folder import RunFolder


def names(overrides: Iterable[str]) -> set[str]:
    return {override.partition("=")[0] for override in overrides}


def choose(config: Config, named: set[str]) -> str:
    """The endpoint's tokenizer, a `model.path` override, the run's last weights, or the recipe's model."""
    folder, model = RunFolder(config.run.dir), config.model.path
    if config.endpoint.url:
        return config.endpoint.tokenizer
    if model and "model.path" in named:
        return model
    if folder.exists() and folder.weights(0).exists():
        _check_setting(folder, folder.changes(config), named)
        return str(folder.weights(folder.last_checkpoint().version))
    if not model:
        raise UsageError(f"{folder.path} has no weights to evaluate: train first, or set model.path")
    return model


def title(config: Config, model: str) -> str:
    return config.endpoint.model if config.endpoint.url else model


def _check_setting(folder: RunFolder, changes: dict[str, str], named: set[str]) -> None:
    """Weights play on another environment or context policy only where an override says so."""

    def chosen(*keys: str) -> bool:
        return any(name.startswith(keys) for name in named)

    elsewhere = changes.get("env.mix") or changes.get("env.name")
    for change, meant in (
        (elsewhere, chosen("env.name", "env.mix")),
        (changes.get("env.options"), elsewhere or chosen("env.options")),
        (changes.get("context.policy"), chosen("context.policy")),
        (changes.get("context.options"), changes.get("context.policy") or chosen("context.options")),
    ):
        if change and not meant:
            raise UsageError(
                f"{folder.path} was trained with {change}: say which to evaluate, as an override"
            )


@contextmanager
def playing(cases: Sequence[tuple[Config, str]], needs_expert: bool = False) -> Iterator[None]:
    """The cases have the same environments and the same Ray."""
    preflight.check_environments(cases[0][0], needs_expert)
    for config, model in cases:
        cluster.prepare(config, learner=False)
        preflight.check_engine(config)
        max_context = 0 if config.endpoint.url else config.rollout.max_context
        preflight.check_model(model, max_context, get_revision(model, config.model))
    with cluster.connect(cases[0][0], learner=False):
        yield
