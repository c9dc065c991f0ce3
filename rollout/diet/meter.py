"""What a reducer would have saved on a recorded run, and two proxies for the harm to its agent."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cache
from itertools import compress, count
from operator import is_not

from elision.rollout.diet import lines, words
from elision.rollout.diet.steps import CHARACTERS_PER_TOKEN, Piece, Step
from elision.rollout.ledger import Prices

_IDENTIFIER = re.compile(r"[A-Za-z_]\w{3,}", re.ASCII)
_PATH = re.compile(r"(?<![\w./-])[\w.-]*+(?:/[\w.-]++)+|(?<![\w-])[\w-]++\.[A-Za-z]{1,4}\b")


def names(text: str) -> set[str]:
    """The paths and identifiers in a text."""
    distinct = b" ".join(words.whole(text)).decode()
    maybe_paths = [word for word in distinct.split() if "." in word or "/" in word]
    return {*_IDENTIFIER.findall(distinct), *_PATH.findall(" ".join(maybe_paths))}


@dataclass(slots=True)
class Tally:
    """Sums over calls. They add up over logs, and the ratios are taken last."""

    logs: int = 0
    steps: int = 0
    rewritten_steps: int = 0
    rewritten_tokens: float = 0
    kept_tokens: float = 0
    input: float = 0
    reduced_input: float = 0
    bill: float = 0
    reduced_bill: float = 0
    reflector_bill: float = 0
    names: int = 0
    held_names: int = 0
    lines: int = 0
    held_lines: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    def metrics(self) -> dict[str, float]:
        def ratio(part: float, whole: float) -> float:
            return part / whole if whole else 1.0

        return {
            "logs": self.logs,
            "steps": self.steps,
            "rewritten_steps": self.rewritten_steps,
            "keep": ratio(self.kept_tokens, self.rewritten_tokens),
            "input": ratio(self.reduced_input, self.input),
            "cost": ratio(self.reduced_bill, self.bill),
            "reflector_cost": self.reflector_bill / self.bill if self.bill else 0.0,
            "names": ratio(self.held_names, self.names),
            "lines": ratio(self.held_lines, self.lines),
        }


def estimate(text: str) -> float:
    return len(text) / CHARACTERS_PER_TOKEN


class Meter:
    """Follows one run. A call's cache is the first pieces that it has in common with the call before."""

    def __init__(
        self, steps: Sequence[Step], prices: Prices, tokens: Callable[[str], float] = estimate
    ) -> None:
        self.tally = Tally(logs=1)
        self._steps, self._prices = steps, prices
        self._actions = [_action(step.pieces) for step in steps]
        self._used = list(map(names, self._actions))
        used = set[str]().union(*self._used)  # no other name counts
        self._tokens, self._names = cache(tokens), cache(lambda text: used & names(text))
        self._sent: Sequence[Step] = ()
        self._input = self._reduced_input = 0.0
        self._known: set[str] = set()
        self._held: Counter[str] = Counter()
        self._lines: set[str] = set()
        self._output: dict[str, list[str]] = {}  # the same long lines, by how they begin

    def call(self, sent: Sequence[Step]) -> None:
        """The next call was sent these steps. Its action is the step after them."""
        new, reply = self._steps[len(sent) - 1], self._steps[len(sent)].pieces
        self._learn(new)
        tally, prices, uncached = self.tally, self._prices, self._replace(sent)
        self._input += (added := self._size(new.pieces))
        generated = self._size([p for p in reply if p.kind in ("thought", "call")])
        tally.steps += 1
        tally.input += self._input
        tally.reduced_input += self._reduced_input
        tally.bill += prices.bill(self._input - added, added, generated)
        tally.reduced_bill += prices.bill(self._reduced_input - uncached, uncached, generated)
        self._score(self._actions[len(sent)], self._used[len(sent)] & self._known)

    def finish(self) -> Tally:
        for before, after in zip(self._steps, self._sent, strict=False):
            if before.pieces != after.pieces:
                self.tally.rewritten_steps += 1
                self.tally.rewritten_tokens += self._size(before.pieces)
                self.tally.kept_tokens += self._size(after.pieces)
        return self.tally

    def _size(self, pieces: Sequence[Piece]) -> float:
        return sum(self._tokens(piece.text) for piece in pieces)

    def _learn(self, step: Step) -> None:
        for piece in step.pieces:
            self._known |= self._names(piece.text)
            if piece.kind == "output":
                new = lines.long(set(lines.contents(piece.text)) - self._lines)
                self._lines |= new
                for line in new:
                    self._output.setdefault(line[: lines.LONG_LINE], []).append(line)

    def _replace(self, sent: Sequence[Step]) -> float:
        """Returns the tokens that were not cached."""
        first = next(compress(count(), map(is_not, self._sent, sent)), len(self._sent))
        old, new = ([p for step in steps[first:] for p in step.pieces] for steps in (self._sent, sent))
        same = next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), len(old))
        for piece in old[same:]:
            self._held.subtract(self._names(piece.text))
        for piece in new[same:]:
            self._held.update(self._names(piece.text))
        self._sent = sent
        uncached = self._size(new[same:])
        self._reduced_input += uncached - self._size(old[same:])
        return uncached

    def _score(self, action: str, used: set[str]) -> None:
        self.tally.names += len(used)
        self.tally.held_names += sum(self._held[name] > 0 for name in used)
        repeated = {
            line
            for text in set(action.split("\n"))
            for at in range(len(text) - lines.LONG_LINE + 1)
            if (start := text[at : at + lines.LONG_LINE]) in self._output
            for line in self._output[start]
            if text.startswith(line, at)
        }
        self.tally.lines += len(repeated)
        self.tally.held_lines += sum(
            any(line in piece.text for step in reversed(self._sent) for piece in step.pieces)
            for line in repeated
        )


def _action(reply: Sequence[Piece]) -> str:
    """A reply without a tool call has its action in its text."""
    if any(piece.kind == "call" for piece in reply):
        return "\n".join(p.text for p in reply if p.kind == "call" and p.text != p.tool)
    return "\n".join(p.text for p in reply if p.kind == "thought")
