"""An append-only log of Arrow record batches, in files that any Arrow tool reads."""

import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from elision.rollout.errors import RunError
from elision.services import durable
from elision.services.buffer.records import SCHEMA

SEGMENT_BYTES = 64 << 20
_CHECKSUM = b"elision.body_bytes_and_crc32"
_HEADER_BYTES = 512
"""A message names its checksum within this many bytes of its start, and none is as short."""


def numbered(folder: Path) -> dict[int, Path]:
    return {int(path.stem.removeprefix("turns-")): path for path in sorted(folder.glob("turns-*.arrows"))}


class SegmentWriter:
    """Always starts a new segment, so a write that a crash cut short is only ever at the end of one."""

    def __init__(self, folder: Path, segment_bytes: int = SEGMENT_BYTES) -> None:
        self._folder, self._segment_bytes = folder, segment_bytes
        self._file: BinaryIO | None = None
        self.number = max(numbered(folder), default=0) + 1
        """The segment that the next batch goes to."""

    def append(self, batch: pa.RecordBatch) -> None:
        """Return once the batch is on disk."""
        if not self._file:
            self._file = (self._folder / f"turns-{self.number:08}.arrows").open("xb")
            self._stream = pa.ipc.new_stream(self._file, SCHEMA)
            durable.sync(self._folder)
        body = pa.ipc.read_message(batch.serialize()).body
        self._stream.write_batch(batch, custom_metadata={_CHECKSUM: f"{body.size} {zlib.crc32(body)}"})
        self._file.flush()
        os.fsync(self._file.fileno())
        if self._file.tell() >= self._segment_bytes:
            self.close()

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file, self.number = None, self.number + 1


def read(folder: Path, first: int = 0) -> Iterator[pa.RecordBatch]:
    for number, path in numbered(folder).items():
        if number >= first:
            yield from batches(path)


def batches(path: Path) -> Iterator[pa.RecordBatch]:
    """A last write that is torn was never acknowledged. Damage before it is an error."""
    data = path.read_bytes()
    source, start, checked = pa.BufferReader(data), 0, True
    try:
        stream = pa.ipc.open_stream(source)
        start, checked = source.tell(), "position" in stream.schema.names  # formats 1 and 2 are not
        for batch, metadata in stream.iter_batches_with_custom_metadata():
            if checked:
                size, checksum = map(int, metadata[_CHECKSUM].split())
                if zlib.crc32(memoryview(data)[source.tell() - size : source.tell()]) != checksum:
                    break
            yield batch
            start = source.tell()
    except pa.ArrowException, OSError, LookupError, TypeError, ValueError:
        pass
    rest = start + _HEADER_BYTES if start else len(SCHEMA.serialize()) + _HEADER_BYTES
    if data.find(_CHECKSUM, rest) >= 0 or (not checked and data[source.tell() :].strip(b"\0")):
        raise RunError(f"{path} is damaged after byte {start:,}")


def trim(folder: Path, keep_bytes: float, needed: int) -> None:
    """Delete the oldest segments before `needed`, while the log is larger than `keep_bytes`."""
    paths = numbered(folder)
    size = sum(path.stat().st_size for path in paths.values())
    for number, path in list(paths.items())[:-1]:  # the last one carries the numbering on
        if size <= keep_bytes or number >= needed:
            return
        size -= path.stat().st_size
        path.unlink()
