"""Reads YAML, from a file or an override, within limits, and finds the line of a key."""

import io
import math
import re
from collections import Counter
from pathlib import Path
from typing import cast

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import GrammarParseError, InterpolationResolutionError, OmegaConfBaseException

from elision.rollout.errors import UsageError

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 10_000
"""OmegaConf holds what aliases expand to within the same number."""
MAX_REFERENCES = 24
"""To different keys, once each. Every one can double the text that another stands for."""
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"
_REFERENCE = re.compile(r"(?<!\\)(?:\\\\)*+\$\{(?!oc\.env:)(?:(\w[\w.]*)\})?")
_ERRORS = yaml.YAMLError, OmegaConfBaseException, OSError, ValueError, TypeError, LookupError, RecursionError


def read(path: Path, holds: str) -> DictConfig:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES >> 20} MB")
        data = path.read_bytes()
        _check_limits(data)
        top = yaml.compose(data, yaml.CSafeLoader)
        if top and top.value and not isinstance(top, yaml.MappingNode):
            raise UsageError(f"{path} must be a mapping of {holds}")
        return cast(DictConfig, OmegaConf.load(io.BytesIO(data)) or OmegaConf.create())
    except _ERRORS as error:
        line = None
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            line = error.problem_mark.line + 1
        elif isinstance(error, yaml.reader.ReaderError):
            line = data.count(b"\n", 0, error.position) + 1
        elif isinstance(error, OmegaConfBaseException):
            line = line_of(path, error.full_key or "")
        raise UsageError(f"cannot read {path}{f', line {line}' * bool(line)}: {cause(error)}") from error


def override(text: str) -> DictConfig:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise UsageError(f"'{text}' is not an override: write key=value, as in run.steps=10")
    try:
        _check_limits(value.encode())
        return OmegaConf.from_dotlist([text])
    except _ERRORS as error:
        raise UsageError(f"cannot read the value of {name}: {cause(error)}") from error


def cause(error: Exception) -> str:
    match error:
        case RecursionError() | yaml.MarkedYAMLError(problem="exceeded maximum nesting depth"):
            return _TOO_DEEP
        case yaml.MarkedYAMLError(problem="found character that cannot start any token"):
            return "indent with spaces and not tabs, and quote a value that begins with @, ` or %"
        case yaml.MarkedYAMLError():
            return ", ".join(filter(None, (error.context, error.problem)))
        case yaml.reader.ReaderError():
            return f"it is not UTF-8 text ({error.reason}): save it as UTF-8"
        case GrammarParseError() | InterpolationResolutionError():
            return (
                f"{str(error).splitlines()[0]}. ${{KEY}} is another key's value and ${{oc.env:NAME}} "
                "an environment variable: for the text itself, write \\${"
            )
    return str(error).splitlines()[0]


def line_of(path: Path, name: str) -> int | None:
    """Where a file that has been read sets a key such as `run.steps`."""
    node, rest, line = yaml.compose(path.read_bytes(), yaml.CSafeLoader), f"{name.lower()}.", None
    while rest and isinstance(node, yaml.MappingNode):
        found = [(key, value) for key, value in node.value if rest.startswith(f"{key.value}.".lower())]
        if not found:
            return None
        key, node = found[0]
        rest, line = rest[len(key.value) + 1 :], key.start_mark.line + 1
    return line


def _check_limits(data: bytes) -> None:
    depth, values, references = 0, 0, Counter[object]()
    for event in yaml.parse(data, yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        values += isinstance(event, yaml.NodeEvent)
        references.update(key or object() for key in _REFERENCE.findall(getattr(event, "value", "")))
        if references and isinstance(event, yaml.AliasEvent):  # it may repeat them
            references[object()] = 1
        if depth > MAX_DEPTH:
            raise _at(event, _TOO_DEEP)
        if values > MAX_VALUES:
            raise _at(event, f"it has more than {MAX_VALUES:,} keys and values")
        # A chain of references has each key once at the most, which bounds the number of chains.
        if sum(math.log2(count + 1) for count in references.values()) > MAX_REFERENCES:
            raise _at(event, "its references such as ${KEY} could expand too far: write some values out")


def _at(event: yaml.Event, problem: str) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
