"""Tells what kind of text a piece is, which decides the rules that it gets."""

import re
from typing import Literal

from elision.rollout.diet.steps import Piece, Step

type Genre = Literal["script", "thought", "view", "search", "run", "data", "kept"]
"""`data` is a result that nothing is known about, and `kept` is never cut."""

_SHELL = re.compile(r"bash|shell|terminal|(exec|execute|run)_command", re.IGNORECASE)
_EDITOR = re.compile(r"editor|edit_tool|^(multi)?edit$|^write$|(edit|write|create)_file|apply_patch", re.I)
_FINDER = re.compile(r"(grep|glob|ls|find_file|search_(dir|file)|list_(dir|files))$", re.IGNORECASE)
_VIEW_COMMAND = re.compile(r"(?:^|&& |; )(?:cat|sed -n|head|tail|nl|awk|git (?:diff|show))\b(?! *[<>])")
_SEARCH_COMMAND = re.compile(r"(?:^|&& |; )(?:grep|rg|git grep)\b")
_PROSE = re.compile(r"\.(md|rst|txt)\b|README|LICENSE", re.IGNORECASE)
_NUMBERED = re.compile(r"\n(?: *+\d++[\t:→|].*+\n){4}")
_TEST_RUN = re.compile(r"\n(?:=+ test session starts|Traceback \(most recent call last\))")
_HEAD = 2000
_SHORT_RESULT = 400


def genre(piece: Piece, step: Step) -> Genre:
    if piece.fixed:
        return "kept"
    if piece.kind == "call":
        return "script" if _works_on_code(piece) else "kept"
    if piece.kind == "thought":  # what is said to a person, or has its action in its text, stays whole
        calls = [other for other in step.pieces if other.kind == "call"]
        return "thought" if calls and all(map(_works_on_code, calls)) else "kept"
    shell, head = _SHELL.search(piece.tool), f"\n{piece.text[:_HEAD]}"  # a search for `^` is far slower
    if _FINDER.match(piece.tool) or (shell and _SEARCH_COMMAND.search(piece.command)):
        return "search"
    view: Genre = "data" if _PROSE.search(piece.command) else "view"  # prose may be the agent's instructions
    if (shell or not piece.tool) and _VIEW_COMMAND.search(piece.command):
        return view
    if _TEST_RUN.search(head):
        return "run"
    if _NUMBERED.search(head) and (shell or _EDITOR.search(piece.tool) or "." in piece.command):
        return view
    return "run" if shell and len(piece.text) > _SHORT_RESULT else "data"


def _works_on_code(piece: Piece) -> bool:
    return bool(_SHELL.search(piece.tool) or _EDITOR.search(piece.tool))
