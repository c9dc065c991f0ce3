"""The before-and-after page of `elision diet`."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader

from elision.rollout.diet.meter import Tally
from elision.services.diet.replay import Replayed

LISTED, SHOWN = 1000, 20


@dataclass
class Page:
    """Lists the first logs, and shows the steps of the first few that changed."""

    rows: list[tuple[str, dict[str, float]]] = field(default_factory=list)
    shown: dict[int, Replayed] = field(default_factory=dict)

    def add(self, log: Replayed) -> None:
        if len(self.rows) < LISTED:
            if log.tally.rewritten_steps and len(self.shown) < SHOWN:
                self.shown[len(self.rows)] = log
            self.rows.append((log.name, log.tally.metrics()))

    def write(self, path: Path, reducer: str, total: Tally) -> None:
        pages = Environment(loader=PackageLoader("elision.services.diet", "."), autoescape=True)
        pages.get_template("page.html").stream(
            page=self, reducer=reducer, total=total.metrics(), changes=_changes, sides=_sides
        ).dump(str(path), encoding="utf-8", errors="replace")


def _changes(log: Replayed) -> Iterator[tuple[int, Any, Any]]:
    for number, (before, after) in enumerate(zip(log.conversation.steps, log.last_call, strict=False)):
        if before.pieces != after.pieces:
            yield number, before, after


def _sides(before: str, after: str) -> list[list[tuple[bool, str]]]:
    """Each text as runs of lines, with whether the other text lacks them."""
    old, new = before.split("\n"), after.split("\n")
    places: dict[str, deque[int]] = defaultdict(deque)
    for at, line in enumerate(old):
        places[line].append(at)
    gone, added, reached = [True] * len(old), [True] * len(new), 0
    for at, line in enumerate(new):  # what is left of a text is in its old order
        while places[line] and places[line][0] < reached:
            places[line].popleft()
        if places[line]:
            reached = places[line][0] + 1
            gone[reached - 1] = added[at] = False
    return [
        [
            (differs, "".join(f"{line}\n" for _, line in run))
            for differs, run in groupby(zip(*side, strict=True), itemgetter(0))
        ]
        for side in ((gone, old), (added, new))
    ]
