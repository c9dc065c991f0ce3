"""Reads the manual: its blocks with their marks, its links, its anchors and its commands."""

import re
import shlex
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
MARKS = ("not run", "run until", "save as")

_COMMENT = re.compile(r"<!--\s*([^:]*): (.+?)\s*-->\s*")
_ASSIGNMENT = re.compile(r"[A-Z_]+=")


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str
    marks: dict[str, str]
    """From the comment before it, as docs/contributing.md describes."""

    @property
    def runs(self):
        return self.language == "sh" and not self.marks.keys() & {"not run", "save as"}

    def commands(self):
        """Each command's words, without the variables that are set before it."""
        for line in self.text.replace("\\\n", " ").splitlines():
            words = shlex.shlex(line, posix=True, punctuation_chars="&|;")
            words.whitespace_split = True
            for is_separator, group in groupby(words, lambda word: word in ("&", "&&", "|", "||", ";")):
                command = list(group)
                while command and _ASSIGNMENT.match(command[0]):
                    del command[0]
                if command and not is_separator:
                    yield command

    def elision_arguments(self):
        """Also where another program is given the command, as in `ray job submit -- elision ...`."""
        for command in self.commands():
            words = command[command.index("--") + 1 :] if "--" in command else command
            if Path(words[0]).name == "elision":
                yield words[1:]


class Page:
    def __init__(self, path):
        self.path, self.name = path, str(path.relative_to(ROOT))
        self._tokens = MarkdownIt().enable("table").parse(path.read_text())

    def blocks(self):
        for before, token in zip([None, *self._tokens], self._tokens, strict=False):
            if token.type == "fence":
                mark = before and before.type == "html_block" and _COMMENT.fullmatch(before.content)
                place = f"{self.name}:{token.map[0] + 1}"
                yield Block(place, token.info, token.content, dict([mark.groups()] if mark else []))

    def links(self):
        return [token.attrs.get("href") or token.attrs["src"] for token in self._inline("link_open", "image")]

    def code_spans(self):
        return [token.content for token in self._inline("code_inline")]

    def anchors(self):
        """As GitHub makes them from the headings."""
        for opening, heading in zip(self._tokens, self._tokens[1:], strict=False):
            if opening.type == "heading_open":
                text = "".join(token.content for token in heading.children)
                yield re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")

    def _inline(self, *types):
        return [child for token in self._tokens for child in token.children or () if child.type in types]


PAGES = {page.name: page for page in map(Page, [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))])}


def save_files(folder):
    """Those that the manual tells its reader to save, beside the clone's examples."""
    (folder / "examples").symlink_to(ROOT / "examples")
    for page in PAGES.values():
        for block in page.blocks():
            if name := block.marks.get("save as"):
                (folder / name).write_text(block.text)
