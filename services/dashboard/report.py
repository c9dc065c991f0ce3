"""Writes the page as one file, with a sample of each run's episodes."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from elision.rollout.errors import RunError, UsageError
from elision.services import durable
from elision.services.dashboard import page, viewer
from elision.services.dashboard.archive import Archive
from elision.services.dashboard.overview import open_runs, overview

SAMPLE_BYTES = 8_000_000
"""A run's sample ends with the group that takes it past its share of this."""

_PLACES = (1, 0, 1 / 2, 1 / 4, 3 / 4, 1 / 8, 3 / 8, 5 / 8, 7 / 8)
"""Along training, in an order that spans it wherever the sample ends."""


def write(run_dirs: Sequence[Path], out: Path) -> None:
    if out.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--out must end in .html, not '{out.name}'")
    data = overview(runs := open_runs(run_dirs))
    for run, shown in zip(runs, data["runs"], strict=True):
        shown["sample"], room = [], SAMPLE_BYTES // len(runs)
        try:
            for group in _sample(run.archive, shown["stored"]["stages"]):
                shown["sample"].append(group)
                if (room := room - len(json.dumps(group))) <= 0:
                    break
        except RunError as error:
            shown["problem"] = str(error)
    text = page.render(data, live=False)
    try:
        with durable.naming_a_full_disk():
            out.parent.mkdir(parents=True, exist_ok=True)
            durable.write_text(out, text)
    except OSError as error:
        raise UsageError(f"cannot write {out}: {error.strerror}") from error


def _sample(archive: Archive, stages: Sequence[str]) -> Iterator[dict[str, Any]]:
    steps, pages = list(archive.steps), {stage: archive.pages(stage) for stage in stages}
    # The tasks of a mix take turns, so the same place in every batch might show one environment only.
    chosen = {steps[at]: turn % len(archive.steps[steps[at]]) for turn, at in enumerate(_spread(len(steps)))}
    groups = archive.groups(archive.steps[step][index] for step, index in chosen.items())
    trained = [(step, index, groups.get(archive.steps[step][index])) for step, index in chosen.items()]
    for rank in range(len(_PLACES)):
        for step, index, group in trained[rank : rank + 1]:
            if group:
                yield viewer.trained(archive, step, index, group)
        for stage, some in pages.items():
            for index in _spread(len(some))[:3][rank : rank + 1]:
                yield viewer.evaluated(archive, stage, len(some) - 1 - index, some)


def _spread(count: int) -> list[int]:
    return list(dict.fromkeys(round(place * (count - 1)) for place in _PLACES)) if count else []
