"""Resolves a recipe and its overrides into a checked config."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, fields
from importlib.resources import files
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from elision.rollout.errors import UsageError, nearest, unknown
from elision.rollout.ledger import PRICES, Prices
from elision.services.config import checks, yaml_text
from elision.services.config.keys import KEYS, SECTIONS
from elision.services.config.schema import Config, Diet, Env

_SUBJECT = re.compile(r"(?:unknown (?:key ')?)?([^\s:'\[]*)")
"""A message about a key begins with its name."""
RECIPES = {
    file.name.removesuffix(".yaml"): Path(str(file))
    for file in sorted(files("elision.services.recipes").iterdir(), key=str)
    if file.name.endswith(".yaml")
}


def load(recipe: str | None, overrides: Sequence[str] = (), needs_model: bool = True) -> Config:
    # The environment, context policy and model go first: each clears what the recipe said about another.
    selectors = ("env.name=", "env.mix", "context.policy=", "model.path=")
    ordered = sorted(overrides, key=lambda override: not override.startswith(selectors))
    name = recipe or "default"
    own = Path(recipe) if recipe and recipe not in RECIPES else None
    layers = [*(_layers(recipe) if recipe else ()), *map(yaml_text.override, ordered)]
    with _naming_the_line(own, overrides):
        config = _merged(name, layers)
        config.run.dir = config.run.dir or f"runs/{Path(name).stem}"
        checks.check(config, needs_model)
    return config


def load_diet(overrides: Sequence[str], reducer: str | None, prices: str | None) -> Diet:
    """`prices` is a table's name, or a YAML or JSON file that holds one."""
    for override in overrides:
        if not override.startswith("diet."):
            raise UsageError(f"'{override}' is neither a log nor a key under diet, such as diet.delay=3")
    table = _price_table(Path(prices)) if prices and prices not in PRICES else prices
    flags = {"diet.reducer": reducer, "diet.prices": table}
    chosen = [f"{name}={json.dumps(value)}" for name, value in flags.items() if value is not None]
    return load(None, [*chosen, *overrides], needs_model=False).diet


def load_environment(name: str, overrides: Sequence[str]) -> Env:
    """One environment on its own, with `env.` overrides."""
    for override in overrides:
        if not override.startswith("env.") or override.startswith("env.mix"):
            raise UsageError(f"'{override}' is not a key of one environment, such as env.options.NAME=VALUE")
    config = _merged(name, [OmegaConf.create({"env": {"name": name}}), *map(yaml_text.override, overrides)])
    checks.check_environment(config.env, "env")
    return config.env


def _price_table(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UsageError(f"--prices must be {', '.join(PRICES)} or a file, and there is no file {path}")
    written: Any = OmegaConf.to_container(yaml_text.read(path, "prices, such as 'cached: 0.1'"))
    table = {str(name).lower(): price for name, price in written.items()}
    wanted = [entry.name for entry in fields(Prices)]
    if len(written) != len(wanted) or set(table) != set(wanted):
        found = ", ".join(map(str, written))[:200] or "none"
        raise UsageError(f"{path} must have the prices {', '.join(wanted)}, and has {found}")
    with _naming_the_line(path, under="diet.prices."):
        checks.prices(table, "diet.prices")
    return table


@contextmanager
def _naming_the_line(path: Path | None, overrides: Sequence[str] = (), under: str = "") -> Iterator[None]:
    """Adds the file and the line to a message about a key that the file sets, and no override does."""
    try:
        yield
    except UsageError as error:
        name = _SUBJECT.findall(str(error))[0].removeprefix(under)
        overridden = (override.partition("=")[0] for override in overrides)
        if not path or any(
            f"{name}.".startswith(f"{key}.") or key.startswith(f"{name}.") for key in overridden
        ):
            raise
        if not yaml_text.read(path, "keys"):
            raise UsageError(f"{path} is empty, and {error}") from error
        if not (line := yaml_text.line_of(path, name)):
            raise
        raise UsageError(f"{path}, line {line}: {error}") from error


def _merged(source: str, layers: list[DictConfig]) -> Config:
    try:
        merged: Any = OmegaConf.structured(Config)
        for layer in layers:
            _check_names(OmegaConf.to_container(layer), "")
            env = layer.get("env") or {}
            if "name" in env:
                merged.env.mix = {}
            if env.get("name", merged.env.name) != merged.env.name or (env.get("mix") and not merged.env.mix):
                merged.env.options, merged.env.max_turns = {}, None  # those were another environment's
            if (layer.get("context") or {}).get("policy", merged.context.policy) != merged.context.policy:
                merged.context.options = {}
            if (
                merged.model.revision
                and (layer.get("model") or {}).get("path", merged.model.path) != merged.model.path
            ):
                merged.model.revision = None
            merged = OmegaConf.merge(merged, layer)
        config = cast(Config, OmegaConf.to_object(merged))
    except OmegaConfBaseException as error:
        raise UsageError(f"{error.full_key or source}: {yaml_text.cause(error)}") from error
    if config.env.mix and config.env.options:
        raise UsageError("with env.mix, options go under each label, as in env.mix.LABEL.options")
    config.env.mix = {
        str(label): _member(config.env, str(label), keys) for label, keys in config.env.mix.items()
    }
    return config


def _member(shared: Env, label: str, keys: Any) -> dict[str, Any]:
    """An entry of `env.mix` in full. It is named by its label, and takes what it leaves out from `env`."""
    prefix, keys = f"env.mix.{label}", {} if keys is None else keys
    inherited = asdict(shared) | {"name": label}
    del inherited["mix"]
    if not isinstance(keys, dict):
        raise UsageError(f"{prefix} is a section: set one of its keys, such as {prefix}.weight")
    for name in keys.keys() - inherited.keys():
        raise unknown("key", f"{prefix}.{name}", (f"{prefix}.{known}" for known in inherited))
    try:
        # Its references have been resolved, so what looks like one now is text.
        return cast(dict[str, Any], OmegaConf.to_container(OmegaConf.merge(Env, inherited, keys)))
    except OmegaConfBaseException as error:
        raise UsageError(f"{prefix}.{error.full_key}: {yaml_text.cause(error)}") from error


def _layers(recipe: str) -> list[DictConfig]:
    """A recipe, after the built-in one that it `extends`."""
    path = RECIPES.get(recipe, Path(recipe))
    if not path.is_file():
        if path.is_dir() and not nearest(recipe, RECIPES, cutoff=0.8):
            raise UsageError(f"{recipe} is a folder: a recipe is a YAML file, or a name such as quickstart")
        if path.suffix.lower() in (".yaml", ".yml") or "/" in recipe:
            close = nearest(recipe, [*RECIPES, *map(str, path.parent.glob("*.[yY]*[lL]"))], cutoff=0.6)
            raise UsageError(f"no recipe file {recipe}" + (f": did you mean '{close}'?" if close else ""))
        raise unknown("recipe", recipe, RECIPES)
    layer = yaml_text.read(path, "sections, such as 'run:' and 'model:'")
    written: Any = OmegaConf.to_container(layer)
    base, layer = written.pop("extends", None), OmegaConf.create(written)
    if base is None:
        return [layer]
    if str(base) not in RECIPES:
        error = unknown("recipe to extend", str(base), RECIPES)
        raise UsageError(f"{path}, line {yaml_text.line_of(path, 'extends')}: {error}")
    return [*_layers(base), layer]


def _check_names(section: Any, prefix: str) -> None:
    for part, value in section.items():
        name = f"{prefix}{part}"
        if part in ("top_p", "top_k", "min_p"):
            raise UsageError(
                f"{name} is not supported: it would sample another distribution than the one that the "
                "learner scores. Use generator.temperature"
            )
        if "." in str(part) and name in KEYS:
            raise UsageError(f"{name} must be written as nested sections in a recipe, one name to a line")
        if name not in KEYS:
            while isinstance(value, dict) and value:
                inner, value = next(iter(value.items()))
                name += f".{inner}"
            same_end = [known for known in KEYS if known.endswith(f".{name}")]
            raise unknown("key", name, same_end or KEYS)
        if KEYS[name].default_factory is dict and isinstance(value, list):
            raise UsageError(f"{name} must be a mapping of names to values, not a list")
        if name in SECTIONS and isinstance(value, dict):
            _check_names(value, f"{name}.")
        elif name in SECTIONS and (value is not None or KEYS[name].default is not None):
            example = next(known for known in KEYS if known.startswith(f"{name}."))
            raise UsageError(f"{name} is a section: set one of its keys, such as {example}")
