"""Reads the JSON, JSON Lines and Parquet files that users give, and says where one is wrong."""

import json
import reprlib
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Self

from elision.rollout.errors import UsageError

MAX_JSON_BYTES = 4 << 30
MAX_LINE_BYTES = 256 << 20
MAX_DEPTH = 100
_BATCH = 1024


class Empty(ValueError):
    def __init__(self) -> None:
        super().__init__("it is empty")


class DataFile:
    """Whatever data of the wrong shape raises in its `with` block becomes a message that names the place."""

    def __init__(self, path: Path, where: str = "") -> None:
        self.path, self.where = path, where
        """The line or row that was read last."""

    def __str__(self) -> str:
        return f"{self.path}, {self.where}" if self.where else str(self.path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        match error:
            case json.JSONDecodeError():
                self.where = self.where or f"line {error.lineno}"
                cause = f"it is not JSON at column {error.colno} ({error.msg.removesuffix(' at')})"
                if error.msg == "Extra data" and not self.has_lines:
                    cause += ": name a file with one value on each line .jsonl"
            case UnicodeDecodeError():
                self.where = self.where or f"line {len(error.object[: error.end].splitlines())}"
                cause = "it is not UTF-8 text: save it as UTF-8"
            case RecursionError():
                cause = f"it is nested more than {MAX_DEPTH} deep"
            case KeyError():
                cause = f"an entry has no {error}"
            case OSError():
                cause = error.strerror or str(error)
            case ValueError() | TypeError() | AttributeError() | IndexError():
                cause = str(error)
            case _:
                return
        raise UsageError(f"cannot read {self}: {cause}") from error

    @property
    def has_lines(self) -> bool:
        return self.path.suffix.lower() == ".jsonl"

    def value(self) -> Any:
        """All of a JSON file."""
        self.check_size(MAX_JSON_BYTES)
        data = self.path.read_bytes()
        if not data or data.isspace():
            raise Empty
        return _shallow(json.loads(data))

    def values(self) -> Iterator[Any]:
        """A file's lines or rows, or the items of its JSON list. Any other JSON is one value."""
        empty = True
        for value in self._lines() if self.has_lines else self._items():
            empty = False
            yield value
        self.where = ""
        if empty:
            raise Empty

    def rows(self) -> Iterator[dict[str, Any]]:
        for value in self.values():
            if isinstance(value, list) and self.has_lines:
                raise ValueError("it has a list, and not one object on each line: name such a file .json")
            if not isinstance(value, dict):
                raise ValueError(f"a row must be an object, not {reprlib.repr(value)}")
            yield value

    def numbered(self, rows: Iterable[Any]) -> Iterator[Any]:
        for number, row in enumerate(rows, 1):
            self.where = f"row {number}"
            yield row

    def check_size(self, limit: int) -> None:
        if self.path.stat().st_size > limit:
            raise ValueError(f"it is larger than the limit of {limit >> 30} GB")

    def _lines(self) -> Iterator[Any]:
        with self.path.open("rb") as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES + 1), b""), 1):
                self.where = f"line {number}"
                if len(line) > MAX_LINE_BYTES:
                    raise ValueError(f"it is longer than the limit of {MAX_LINE_BYTES >> 20} MB")
                if (text := line.decode("utf-8-sig").rstrip()) == "[":
                    raise ValueError(
                        "it opens a list, and has not one value on each line: name such a file .json"
                    )
                if text:
                    yield _shallow(json.loads(text))

    def _items(self) -> Iterator[Any]:
        if self.path.suffix.lower() == ".parquet":
            import pyarrow.parquet as pq  # an environment's own packages may not include it

            with pq.ParquetFile(self.path) as file:
                # A table has a null where a row had no such field.
                yield from self.numbered(
                    {name: value for name, value in row.items() if value is not None}
                    for batch in file.iter_batches(_BATCH)
                    for row in batch.to_pylist()
                )
        elif isinstance(value := self.value(), list):
            yield from self.numbered(value)
        else:
            yield value


def required(entry: dict[str, Any], key: str) -> Any:
    """A field that may not be null."""
    if (value := entry[key]) is None:
        raise ValueError(f"'{key}' is null in the entry {reprlib.repr(entry)}")
    return value


def _shallow(value: Any) -> Any:
    level: list[Any] = [[value]]
    for _ in range(MAX_DEPTH + 1):
        items = chain.from_iterable(inner.values() if isinstance(inner, dict) else inner for inner in level)
        if not (level := [item for item in items if isinstance(item, (dict, list))]):
            return value
    raise RecursionError
