"""Writes that survive a crash whole or not at all."""

import errno
import json
import os
import secrets
import shutil
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from elision.rollout.errors import RunError

_BLOCK_BYTES = 1 << 16


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(text, encoding="utf-8")
    sync(draft)
    draft.replace(path)
    sync(path.parent)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """An empty folder to fill, which becomes `path` if the block ends well."""
    # A new name each time, since a lost role may still write to the last.
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.draft")
    draft.mkdir(parents=True)
    try:
        yield draft
        for entry in (*draft.rglob("*"), draft):
            sync(entry)
        shutil.rmtree(path, ignore_errors=True)
        draft.rename(path)
        sync(path.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def checksums(files: Iterable[Path]) -> dict[str, int]:
    """By name. A missing file has none. Any other error says nothing about the file, and is raised."""
    sums = {}
    for path in files:
        with suppress(FileNotFoundError), path.open("rb") as file:
            checksum = 0
            while block := file.read(1 << 24):
                checksum = zlib.crc32(block, checksum)
            sums[path.name] = checksum
    return sums


class DiskFull(RunError):
    def __str__(self) -> str:
        return f"a disk is full ({self.args[0]}). What was saved is intact: make room, and resume"


@contextmanager
def naming_a_full_disk() -> Iterator[None]:
    """No new role would fare better, so this ends the run."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFull(str(error)) from None
        raise


def append_line(path: Path, entry: Mapping[str, Any]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(entry) + "\n")
        file.flush()
        os.fsync(file.fileno())


def read_lines(path: Path) -> list[dict[str, Any]]:
    """The entries of a JSON Lines file, less a last one that a crash tore."""
    lines = [line for line in path.read_bytes().split(b"\n")[:-1] if line.strip()] if path.exists() else []
    entries: list[dict[str, Any]] = []
    try:
        for line in lines:
            entries.append(json.loads(line))
    except ValueError:
        if len(entries) < len(lines) - 1:
            raise RunError(f"{path} is damaged at entry {len(entries) + 1}") from None
    return entries


def newest_lines(path: Path) -> Iterator[Any]:
    """The whole entries from the last one back, at no cost for those that are not asked for."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        start, cut = file.seek(0, os.SEEK_END), b""
        while end := start:
            start = file.seek(max(end - _BLOCK_BYTES, 0))
            lines = (file.read(end - start) + cut).split(b"\n")
            cut = lines.pop(0) if start else b""
            for line in reversed(lines):
                with suppress(ValueError):
                    yield json.loads(line)


def mend_lines(path: Path) -> None:
    """Take off a last line that a crash tore, or the next one would be joined to it."""
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    try:
        json.loads(lines[-1] if lines else "{}")
    except ValueError:
        lines.pop()
    write_text(path, b"\n".join([*lines, b""]).decode(errors="replace"))


def write_lines(path: Path, entries: list[dict[str, Any]]) -> None:
    write_text(path, "".join(json.dumps(entry) + "\n" for entry in entries))
