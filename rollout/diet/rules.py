"""The rules for what is useless, redundant or expired. They need no model, and only ever remove."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, compress, groupby
from operator import not_

from elision.rollout.diet import lines, words
from elision.rollout.diet.genres import Genre, genre
from elision.rollout.diet.layers import Layers, extended, inside, outside
from elision.rollout.diet.steps import NOTE, Piece, Step

_FOCUS_STEPS = 3
_VIEW_STEPS = 8
"""After this many steps a view is cut to its outline, as one longer than `_VIEW_LINES` is at once."""
_VIEW_LINES = 100
_DEFINITION_LINES = 60
_DOCSTRING_LINES = 1
_LONGEST_LINE = 150
_LEAST_PARAGRAPH = 100
_LEAST_PIECE = 60
_LEAST_REPEAT = 4
"""Fewer lines in a row may well be alike in two places."""
_LEAST_NOISY = 10
_LINE_OVERHEAD = 10
_NAME_WORTH: dict[Genre, int] = {"script": 50, "thought": 20, "view": 5, "search": 10, "run": 10}
"""The characters that are worth keeping for a word that would otherwise be lost."""

_FRAME = re.compile(
    r"</?(?:returncode|output|exception|tool_response)|OBSERVATION:|bash-\$|\[File:|Here's the"
)
# A search skips ahead only if every alternative begins with a plain character.
_FAILURE = re.compile(
    r"Error|ERROR|FAIL|Failed|failed|error[:\[]|fatal|panic|Exception|passed(?<=\d passed)|E(?<=^E)  "
)
_NOISE = re.compile(
    r"::.{0,200}PASSED\b|test_.{0,200}PASSED\b|\.\.\. ok$"
    r"|__pycache__|\.egg-info|Entering directory|Leaving directory"
)
_NOISY_START = re.compile(
    r"\s*(?:✓|--- PASS|=== RUN"
    r"|(?:Requirement already satisfied|Collecting|Downloading|Using cached|WARNING: Running pip) )"
)
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|^[^\n]*\r(?=[^\r\n])", re.MULTILINE)
"""A colour or a cursor move, or what a progress bar has since written over."""
_DEFINITION = re.compile(
    r"(?:(?:export|pub|async|static|public|private) )*"
    r"(def|class|function|func|fn|struct|impl|interface) (\w*)"
)


@dataclass(frozen=True)
class Held:
    """What the settled steps still show, and so what later ones need not."""

    names: Layers[bytes] = ()
    lines: Layers[str] = ()
    """The contents of lines that are kept in full."""
    seen: Layers[str] = ()
    """The long lines of calls and outputs so far, kept or not."""


@dataclass(slots=True)
class _Text:
    genre: Genre
    age: int
    lines: list[str]
    contents: list[str]
    source: tuple[str, str]
    keep: list[bool] = field(init=False)


class _Page:
    """A step, as the texts that may be cut, by their place in it, and those that are kept whole."""

    def __init__(self, step: Step, age: int) -> None:
        self._step, self.texts, self.kept = step, dict[int, _Text](), list[str]()
        for place, piece in enumerate(step.pieces):
            if len(piece.text) > _LEAST_PIECE and (kind := genre(piece, step)) != "kept":
                self.texts[place] = _read(piece, kind, age)
            else:
                self.kept.append(piece.text)

    def shortened(self) -> Step:
        if not self.texts:
            return self._step
        texts = [piece.text for piece in self._step.pieces]
        for place, text in self.texts.items():
            texts[place] = lines.join(text.lines, text.keep)
        return self._step.rewritten(texts)


def cut(steps: Sequence[Step], start: int, end: int, held: Held) -> tuple[list[Step], Held]:
    """Shorten `steps[start:end]`. `held` is about the steps before them, and those after them stay."""
    block = [_Page(steps[at], len(steps) - at) for at in range(start, end)]
    # The newest copy of a line is the one to keep.
    texts = [text for page in reversed(block) for text in page.texts.values()]
    newest = [_Page(step, 0) for step in steps[end:]]
    cutter = _Cutter(held, texts, newest, _focus(steps[-_FOCUS_STEPS:]))
    for text in texts:
        text.keep = cutter.choose(text)
    cutter.keep_names([text for page in block for text in page.kept])
    return [page.shortened() for page in block], cutter.held()


def held_by(steps: Sequence[Step], seen: Layers[str]) -> Held:
    return Held(extended((), words.of("\n".join(p.text for step in steps for p in step.pieces))), seen=seen)


def _read(piece: Piece, kind: Genre, age: int) -> _Text:
    text = piece.text
    if kind == "run" and ("\x1b" in text or "\r" in text):
        text = _TERMINAL_CODE.sub("", text)
    parts = text.split("\n")
    if kind in ("run", "search"):
        parts = [
            f"{line[:_LONGEST_LINE]} {NOTE}" if len(line) > 2 * _LONGEST_LINE else line for line in parts
        ]
    return _Text(kind, age, parts, lines.contents(text), (piece.tool, piece.command))


def _focus(steps: Sequence[Step]) -> words.Words:
    """What the agent has lately spoken of."""
    return words.of("\n".join(p.text for s in steps for p in s.pieces if p.kind in ("thought", "call")))


class _Cutter:
    def __init__(self, held: Held, texts: list[_Text], pages: list[_Page], focus: words.Words) -> None:
        """`pages` are the newest steps, which stay."""
        self._held, self._texts, self._focus = held, texts, focus
        newest = [text for page in pages for text in page.texts.values()]
        self._names, self._seen = set[bytes](), set[str]()
        self._lines = inside(held.lines, {line for text in texts for line in text.contents})
        self._newest_names = words.of("\n".join(chain(*(p.kept for p in pages), *(t.lines for t in newest))))
        self._newest_lines = {line for text in newest if text.genre == "view" for line in text.contents}
        self._paragraphs = {text for data in newest if data.genre == "data" for text, _ in _paragraphs(data)}
        self._recurring: set[str] = set()
        for text in texts:
            self._recurring |= self._seen & (own := _long_lines(text))
            self._seen |= own
        later = set[str]().union(*map(_long_lines, newest))
        self._recurring |= (self._seen & later) | inside(held.seen, self._seen | later)

    def held(self) -> Held:
        held = self._held
        return Held(
            extended(held.names, self._names),
            extended(held.lines, self._lines),
            extended(held.seen, self._seen),
        )

    def choose(self, text: _Text) -> list[bool]:
        count = len(text.lines)
        match text.genre:
            case "data":
                return self._data(text)
            case "thought":  # it opens with what the last result showed, and goes on to announce the call
                return [at == 0 for at in range(count)]
            case "script":
                keep = self._once(text, [line in self._recurring for line in text.contents])
                return [True, *keep[1:-1], True][:count]
            case "view":
                whole = count <= _VIEW_LINES and text.age <= _VIEW_STEPS
                keep = [True] * count if whole else self._outline(text)
                for at in _docstrings(text.contents):
                    keep[at] = False
                keep = self._once(text, keep, _LEAST_REPEAT)
                if whole and any(line.startswith("@@ ") for line in text.lines):
                    keep = [
                        kept or line.startswith(("+", "-"))
                        for kept, line in zip(keep, text.lines, strict=True)
                    ]
            case "search":
                keep = self._once(text, [line in self._recurring for line in text.contents])
            case "run":
                keep = _outcome(text)
        for at in {*range(min(count, 3)), count - 1}:
            keep[at] = keep[at] or bool(_FRAME.match(text.lines[at]))
        return keep

    def keep_names(self, kept: list[str]) -> None:
        """Keep more lines, where they are short for the names that would otherwise be lost."""
        self._names |= words.of("\n".join(chain(kept, *(compress(t.lines, t.keep) for t in self._texts))))
        weight = cache(words.weight)
        for kind, worth in _NAME_WORTH.items():
            # A second copy of a line can bring no more than the first.
            gone: dict[str, tuple[_Text, int]] = {}
            for text in (text for text in self._texts if text.genre == kind):
                for at, line in compress(enumerate(text.lines), map(not_, text.keep)):
                    if line not in gone:
                        gone[line] = text, at
            found = list(map(bytes.split, words.by_line("\n".join(gone))))
            lost = outside(self._held.names, chain.from_iterable(found)) - self._names - self._newest_names
            for line, own in zip(gone, found, strict=False):
                if (
                    (new := lost.intersection(own))
                    and sum(map(weight, new)) * worth >= len(line) + _LINE_OVERHEAD
                    and not (_is_noise(line) or lines.is_note(line))
                ):
                    text, at = gone[line]
                    text.keep[at] = True
                    lost -= new
                    self._names |= new

    def _once(self, text: _Text, wanted: list[bool], least: int = 1) -> list[bool]:
        """The wanted lines, less each run of `least` or more that another view or script still shows."""
        shown = (
            not (wants and line) or line in self._lines or line in self._newest_lines or lines.is_note(line)
            for wants, line in zip(wanted, text.contents, strict=True)
        )
        keep: list[bool] = []
        for repeats, run in groupby(shown):
            span = wanted[len(keep) : len(keep) + len(list(run))]
            keep += [False] * len(span) if repeats and len(span) >= least else span
        self._lines.update(line for line, kept in zip(text.contents, keep, strict=True) if kept)
        return keep

    def _outline(self, view: _Text) -> list[bool]:
        """The lines that define something, and the whole of a definition that is in focus."""
        keep, until, in_class = [], 0, False
        for at, line in enumerate(view.contents):
            if defined := _DEFINITION.match(line):
                if defined[2].encode() in self._focus:
                    until, in_class = at + _DEFINITION_LINES, defined[1] == "class"
                elif not in_class or defined[1] == "class":
                    until = 0
            keep.append(at < until or bool(defined and view.age <= _VIEW_STEPS))
        return keep

    def _data(self, data: _Text) -> list[bool]:
        """Only noise goes, if most lines are noise, and a paragraph that the same call gave again later."""
        keep = [not _is_noise(line) for line in data.lines]
        if len(keep) <= _LEAST_NOISY or 2 * sum(keep) >= len(keep):
            keep = [True] * len(keep)
        paragraphs = list(_paragraphs(data))
        for paragraph, span in paragraphs:
            if paragraph in self._paragraphs:
                keep[span] = [False] * len(keep[span])
        self._paragraphs.update(paragraph for paragraph, _ in paragraphs)
        return keep


def _is_noise(line: str) -> bool:
    return bool(_NOISE.search(line) or _NOISY_START.match(line))


def _long_lines(text: _Text) -> set[str]:
    return set() if text.genre == "thought" else lines.long(text.contents)


def _outcome(text: _Text) -> list[bool]:
    """Each distinct failure, and how the output ends."""
    keep, said = [False] * len(text.lines), set[str]()
    for at, line in compress(enumerate(text.lines), map(_FAILURE.search, text.lines)):
        if line not in said and not _is_noise(line):
            keep[at] = True
            said.add(line)
    for at in reversed(range(len(keep))):
        if text.contents[at] and not _FRAME.match(text.lines[at]):
            keep[at] = True
            break
    return keep


def _docstrings(contents: list[str]) -> Iterator[int]:
    """The lines inside a Python docstring, after its first few."""
    opened = None
    for at, line in enumerate(contents):
        if '"""' in line:
            opens = opened is None and line.count('"""') == 1 and at and contents[at - 1].endswith(":")
            opened = at if opens else None
        elif opened is not None and at - opened > _DOCSTRING_LINES:
            yield at


def _paragraphs(text: _Text) -> Iterator[tuple[tuple[str, ...], slice]]:
    start = 0
    for at, line in enumerate([*text.lines, ""]):
        if not line.strip():
            if len(paragraph := "\n".join(text.lines[start:at])) >= _LEAST_PARAGRAPH:
                yield (*text.source, paragraph), slice(start, at)
            start = at + 1
