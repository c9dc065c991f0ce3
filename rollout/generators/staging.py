"""A generator's copy of the weights on its own disk, which engines load and changes are applied to."""

import asyncio
import zlib
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from elision.rollout.generators.weight_delta import patch_file
from elision.rollout.generators.weights import Bucket, Bytes, WeightPushError

type Fetch = Callable[[Any], Awaitable[Bytes]]

_CONCURRENT_BUCKETS = 4
_EMPTY_DELTA = np.empty(0, np.uint8)


class Staging:
    """A few buckets at a time are in memory. Each is checked whole, so a wrong change cannot go unnoticed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: dict[int, int] = {}
        self._is_loaded = False

    async def update(self, buckets: Sequence[Bucket], fetch: Fetch) -> tuple[list[Path], list[Bytes | None]]:
        """Return the files, and for each its delta from the weights in the engine, if that is known."""
        was_loaded, self._is_loaded = self._is_loaded, False
        files = [self._folder / f"{bucket.index}.safetensors" for bucket in buckets]
        semaphore = asyncio.Semaphore(_CONCURRENT_BUCKETS)

        async def update_file(bucket: Bucket, file: Path) -> Bytes | None:
            async with semaphore:
                return await self._update_file(bucket, file, fetch)

        # After a failure the others finish too, so that no thread still writes during the next update.
        results = await asyncio.gather(*map(update_file, buckets, files), return_exceptions=True)
        deltas: list[Bytes | None] = []
        for result in results:
            if isinstance(result, BaseException):
                raise result
            deltas.append(result if was_loaded else None)
        return files, deltas

    def mark_loaded(self) -> None:
        """Record that the engine holds what the files hold."""
        self._is_loaded = True

    async def _update_file(self, bucket: Bucket, file: Path, fetch: Fetch) -> Bytes | None:
        if (held := self._held.get(bucket.index)) == bucket.checksum:
            return _EMPTY_DELTA
        has_base = held is not None and held == bucket.base
        data = await fetch(bucket.changes if has_base else bucket.whole)
        self._held.pop(bucket.index, None)
        if await asyncio.to_thread(_patch if has_base else _write, file, data) != bucket.checksum:
            raise WeightPushError("the weights that a generator was sent do not match their checksums")
        self._held[bucket.index] = bucket.checksum
        return data if has_base else None


def _write(file: Path, data: Bytes) -> int:
    file.write_bytes(data.data)
    return zlib.crc32(data.data)


def _patch(file: Path, changes: Bytes) -> int:
    data = np.memmap(file, np.uint8, "r+")
    patch_file(data, changes)
    return zlib.crc32(data.data)
