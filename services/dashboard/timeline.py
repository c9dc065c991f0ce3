"""What each role was doing over time, and what happened to it."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from elision.services import durable

COLUMNS, EVENTS = 360, 500

_LINES = 8 * COLUMNS
_ROUTINE = ("started", "ended", "committed")
_CAUSE_CHARACTERS = 4000


def activity(path: Path) -> dict[str, Any] | None:
    """In columns of equal length. One that no line covers, as when the run was stopped, has no stage."""
    if not (lines := list(_spread(path))):
        return None
    start = min(line["time"] - line["seconds"] for line in lines)
    span, count = max(line["time"] for line in lines) - start, min(len(lines), COLUMNS)
    if (width := span / count) <= 0:
        return None
    covered, stages = np.zeros(count), [None] * count
    doing: dict[str, dict[str, Any]] = defaultdict(lambda: defaultdict(lambda: np.zeros(count)))
    sizes: dict[str, list[int]] = defaultdict(lambda: [0] * count)
    for line in lines:
        left, right = (line["time"] - line["seconds"] - start) / width, (line["time"] - start) / width
        for column in range(max(int(left), 0), min(math.ceil(right), count)):
            overlap = min(right, column + 1) - max(left, column)
            covered[column] += overlap
            stages[column] = line["stage"]
            for role, seen in line["roles"].items():
                sizes[role][column] = seen["size"]
                for name, share in seen["doing"].items():
                    doing[role][name][column] += share * overlap
    covered[covered == 0] = 1
    roles = [
        {
            "name": role,
            "sizes": size,
            "doing": [[name, (total / covered).round(3).tolist()] for name, total in doing[role].items()],
        }
        for role, size in sizes.items()
    ]
    return {"start": start, "seconds": width, "stages": stages, "roles": roles}


def _spread(path: Path) -> Iterator[dict[str, Any]]:
    """Lines at even distances, and all of a short file's, so that a long one takes no longer to read."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        for part in range(_LINES):
            if (offset := size * part // _LINES) > file.tell():
                file.seek(offset - 1)
                file.readline()
            if (line := file.readline()).endswith(b"\n"):
                with suppress(ValueError):  # a crash tore it
                    yield json.loads(line)


def events(path: Path) -> dict[str, Any]:
    """The latest faults and scalings, and apart from those the latest that every run has."""
    entries = durable.read_lines(path)
    for entry in entries:
        entry["routine"] = entry["event"] in _ROUTINE
    routine, notable = ([entry for entry in entries if entry["routine"] is kind] for kind in (True, False))
    kept = sorted(routine[-EVENTS:] + notable[-EVENTS:], key=lambda entry: entry["time"])
    for entry in kept:
        if len(cause := entry.get("cause", "")) > _CAUSE_CHARACTERS:  # a traceback names its cause last
            entry["cause"] = f"{cause[: _CAUSE_CHARACTERS // 2]}\n…\n{cause[-_CAUSE_CHARACTERS // 2 :]}"
    return {"latest": kept, "earlier": len(entries) - len(kept)}
