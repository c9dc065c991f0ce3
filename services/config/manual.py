"""Writes the manual's tables of keys from the schema. `make docs` runs it."""

import sys
from dataclasses import MISSING, Field
from itertools import groupby
from pathlib import Path
from typing import Any

from elision.services.config.keys import KEYS


def updated(page: str) -> str:
    """The page's introduction, followed by a table for each section of the config."""
    lines = [page.partition("\n## run\n")[0].rstrip()]
    names = (name for name, entry in KEYS.items() if "rule" in entry.metadata)
    for section, inside in groupby(names, lambda name: name.partition(".")[0]):
        lines += ["", f"## {section}", "", "| Key | Default | Meaning |", "| --- | --- | --- |"]
        lines += [f"| `{name}` | {_default(KEYS[name])} | {_meaning(KEYS[name])} |" for name in inside]
    return "\n".join(lines) + "\n"


def _default(entry: Field[Any]) -> str:
    value = "{}" if entry.default is MISSING else "null" if entry.default is None else entry.default
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return text and f"`{text}`"


def _meaning(entry: Field[Any]) -> str:
    rule = entry.metadata["rule"]
    choices = ", ".join(f"`{choice}`" for choice in rule.choices)
    return f"{rule.doc}. One of {choices}" if choices else rule.doc


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(updated(path.read_text(encoding="utf-8")), encoding="utf-8")
