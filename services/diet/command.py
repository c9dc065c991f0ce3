"""What a reducer would have saved on an agent's logs: from their paths to the result and its files."""

import json
import os
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from elision.rollout.data_file import Empty
from elision.rollout.diet.meter import Tally
from elision.rollout.errors import RunError, UsageError
from elision.services import blocking, progress
from elision.services.config.load import load_diet
from elision.services.config.schema import Diet
from elision.services.diet.logs import NotALog, read_with_places
from elision.services.diet.page import Page
from elision.services.diet.reflector import KEY_VARIABLE
from elision.services.diet.replay import Run, offline, replay
from elision.services.preflight import check_diet

_SUFFIXES = (".json", ".jsonl", ".traj")
_BYTES_PER_PROCESS = 8 << 20
"""Less would not pay for its start."""
_MOST_PROCESSES = 8
"""More would wait for the one that reads."""


def diet(
    logs: Sequence[Path],
    overrides: Sequence[str] = (),
    reducer: str | None = None,
    prices: str | None = None,
    html: Path | None = None,
    out: Path | None = None,
    processes: int = 1,
) -> dict[str, float]:
    """`logs` are files or folders. `html` gets a page of the changes, and `out` each run's last call.

    Large logs are shared among up to `processes`. Above 1, the caller's script needs a `__main__` guard.
    """
    files = _files(logs)
    options = load_diet(overrides, reducer, prices)
    check_diet(options)
    _check_outputs(list(files), out, html)
    processes = min(processes, _MOST_PROCESSES, sum(f.stat().st_size for f in files) // _BYTES_PER_PROCESS)
    try:
        return blocking.run(_replay(options, files, out, html, processes)).metrics()
    except OSError as error:
        raise UsageError(f"cannot write {error.filename}: {error.strerror}") from error


def _files(paths: Sequence[Path]) -> dict[Path, bool]:
    """Each file, and whether it was named rather than found in a folder."""
    files: dict[Path, bool] = {}
    for path in paths:
        if path.is_dir():
            found = (file for file in sorted(path.rglob("*")) if file.suffix.lower() in _SUFFIXES)
            files |= {file: False for file in found if file.is_file()}
        elif path.exists():
            files[path] = True
        else:
            raise UsageError(f"there is no log {path}")
    return files


def _check_outputs(files: list[Path], out: Path | None, html: Path | None) -> None:
    if html and html.resolve() in {file.resolve() for file in files}:
        raise UsageError(f"--html {html} is one of the logs")
    if html and not html.parent.is_dir():
        raise UsageError(f"--html {html} is in a folder that does not exist")
    if out and out.resolve() in {
        folder for f in files for folder in (f.resolve().parent, f.parent.resolve())
    }:
        raise UsageError(f"--out {out} holds the logs, which would be overwritten: choose another folder")


def _runs(files: dict[Path, bool]) -> Iterator[Run]:
    """A file with several runs gives each its number."""
    for path, named in files.items():
        try:
            runs = read_with_places(path)
            first = list(islice(runs, 2))
        except UsageError as error:
            if named or not isinstance(error.__cause__, NotALog | Empty):
                raise
            progress.say(f"Skipped {path}: {error.__cause__}")
            continue
        for number, (where, messages) in enumerate(chain(first, runs), 1):
            yield Run(path, f"{path.stem}.{number}.json" if first[1:] else path.name, messages, where)


def _named_apart(runs: Iterator[Run]) -> Iterator[Run]:
    names = set[str]()
    for run in runs:
        if run.name in names:
            raise UsageError(f"two logs would be written as {run.name}: give them to separate commands")
        names.add(run.name)
        yield run


async def _replay(
    options: Diet, files: dict[Path, bool], out: Path | None, html: Path | None, processes: int
) -> Tally:
    dieter = offline(options, os.environ.get(KEY_VARIABLE, "").strip())
    total, page = Tally(), Page()
    try:
        with progress.bar("replay", None, "log") as bar:
            runs = _named_apart(_runs(files)) if out else _runs(files)
            async for log in replay(runs, dieter, options.signatures_bind, processes=processes):
                total += log.tally
                if html:
                    page.add(log)
                if out:
                    out.mkdir(parents=True, exist_ok=True)
                    (out / log.name).write_text(json.dumps(log.conversation.write(log.last_call)))
                bar.update()
    finally:
        await dieter.close()
    if not total.logs:
        raise UsageError("found no log: name files, or a folder with .json, .jsonl or .traj files")
    counts = dieter.take_counts()
    for failure, count in dieter.failures.most_common():
        progress.say(f"{count} of {counts['reflections']:.0f} reflections changed nothing, as {failure}")
    if dieter.failures and dieter.failures.total() == counts["reflections"] and not counts["reflector_cost"]:
        raise RunError(
            f"the reflector gave no answer: check diet.reflector.url, and its key in {KEY_VARIABLE}"
        )
    total.reflector_bill = counts["reflector_cost"]
    if html:
        page.write(html, options.reducer, total)
    return total
