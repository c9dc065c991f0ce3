"""The schema as a flat table of dotted keys."""

from collections.abc import Iterator
from dataclasses import Field, fields, is_dataclass
from typing import Any, get_args

from elision.services.config.schema import Config


def _walk(section: Any, prefix: str) -> Iterator[tuple[str, Field[Any], bool]]:
    for entry in fields(section):
        inner = next(filter(is_dataclass, (entry.type, *get_args(entry.type))), None)
        yield prefix + entry.name, entry, inner is not None
        if inner:
            yield from _walk(inner, f"{prefix}{entry.name}.")


KEYS = {name: entry for name, entry, _ in _walk(Config, "")}
SECTIONS = {name for name, _, is_section in _walk(Config, "") if is_section}


def value_of(config: Config, name: str) -> Any:
    """A key's value, or None inside a section that is null."""
    value: Any = config
    for part in name.split("."):
        value = getattr(value, part, None)
    return value
