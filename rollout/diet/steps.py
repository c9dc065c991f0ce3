"""A history as a reducer sees it. A reducer can change only the text of a piece, never the structure."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Literal, NamedTuple

CHARACTERS_PER_TOKEN = 4
NOTE = "[... omitted]"
"""What a cut leaves."""

type Kind = Literal["instruction", "thought", "call", "output"]


class Piece(NamedTuple):
    kind: Kind
    text: str
    """A text block, one string argument of a tool call, or a tool's result."""
    fixed: bool = False
    tool: str = ""
    command: str = ""
    """For an output, how the call that it answers began."""


@dataclass(slots=True)
class Step:
    """A reply with all that follows it until the next one. Step 0 is what comes before the first reply."""

    pieces: tuple[Piece, ...]
    signed: bool = False
    """Its reply has a signature that covers everything before it."""
    tokens: float = field(init=False)
    """An estimate, as no provider's tokenizer is at hand."""

    def __post_init__(self) -> None:
        self.tokens = sum([len(piece.text) for piece in self.pieces]) / CHARACTERS_PER_TOKEN

    def rewritten(self, texts: Iterable[str]) -> Step:
        """The one way to change a step: a fixed piece stays, and so does one that would not get shorter."""
        pieces = tuple(
            piece._replace(text=text) if not piece.fixed and 0 < len(text) < len(piece.text) else piece
            for piece, text in zip(self.pieces, texts, strict=True)
        )
        return self if pieces == self.pieces else Step(pieces, self.signed)


def size(steps: Iterable[Step]) -> float:
    return sum(step.tokens for step in steps)


def digests(steps: Sequence[Step], caller: bytes = b"") -> list[bytes]:
    """For each step, a name for this caller's history up to it."""
    state, names = sha256(caller), []
    for step in steps:
        # With each length before its text, no two histories read the same.
        parts = [
            f"{len(c)} {len(tool)} {len(t)} {kind}{fixed}{tool}{c}{t}"
            for kind, t, fixed, tool, c in step.pieces
        ]
        state.update(f"{len(parts)} {step.signed}{''.join(parts)}".encode(errors="surrogatepass"))
        names.append(state.digest())
    return names
