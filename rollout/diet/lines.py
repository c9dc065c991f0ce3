"""A text as lines that are kept or cut. Rules only choose among lines, so they cannot invent anything."""

import re
from collections.abc import Iterable
from itertools import groupby

from elision.rollout.diet.steps import NOTE

LONG_LINE = 25
"""A shorter line says too little to be told from others."""

_MARGIN = re.compile(r"\n(?:[ \t]*+(?:[\w./]++[:-])?\d++[:\t→|-]|[+-])")
_LATER_NOTE = "[...]"
_LEAST_CUT = 30


def contents(text: str) -> list[str]:
    """Each line without its indentation, its number in a listing, or its sign in a diff."""
    return list(map(str.strip, _MARGIN.sub("\n", f"\n{text}")[1:].split("\n")))


def is_note(line: str) -> bool:
    return line in (NOTE, _LATER_NOTE)


def long(contents: Iterable[str]) -> set[str]:
    return {line for line in contents if len(line) >= LONG_LINE}


def join(lines: list[str], keep: Iterable[bool]) -> str:
    """The kept lines, with a note in each gap. A gap that would hardly pay for its note is not made."""
    parts, note, end = list[str](), NOTE, 0
    for kept, group in groupby(keep):
        start, end = end, end + len(list(group))
        run = lines[start:end]
        text = "\n".join(run)
        if kept or (len(text) < _LEAST_CUT and not any(map(is_note, run))):
            parts.append(text)
        else:
            parts.append(note)
            note = _LATER_NOTE
    return "\n".join(parts)
