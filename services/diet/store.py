"""What all replicas must agree on and cannot compute: a reflector's outcomes, and the ids behind replies."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence

from cachetools import TTLCache

NOTHING = b""
_ENTRY_BYTES = 256


class Store:
    """The first writer wins. An entry lasts `seconds` from its last use, unless newer ones need its room."""

    def __init__(self, capacity: float, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._values = TTLCache[bytes, bytes](
            capacity, seconds, clock, lambda value: len(value) + _ENTRY_BYTES
        )
        self._claims: dict[bytes, asyncio.Future[bytes]] = {}

    async def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        return self._used(keys)

    async def put(self, key: bytes, value: bytes) -> None:
        self._settle(key, value)

    async def claim(self, keys: Sequence[bytes], seconds: float) -> tuple[dict[bytes, bytes], list[bytes]]:
        """What is known, and the keys that this caller is to `put`. After `seconds` those are `NOTHING`."""
        known, loop = self._used(keys), asyncio.get_running_loop()
        mine = [key for key in keys if key not in known and key not in self._claims]
        for key in mine:
            self._claims[key] = claim = loop.create_future()
            timer = loop.call_later(seconds, self._settle, key, NOTHING)
            claim.add_done_callback(lambda _, timer=timer: timer.cancel())  # type: ignore[misc]
        return known, mine

    async def wait(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """The values of keys that have been claimed, once they are settled."""
        claims = {key: self._claims[key] for key in keys if key in self._claims}
        known = dict.fromkeys(keys, NOTHING) | self._used(keys)
        return known | {key: await asyncio.shield(claim) for key, claim in claims.items()}

    def _used(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        found = {key: value for key in keys if (value := self._values.get(key)) is not None}
        self._values.update(found)
        return found

    def _settle(self, key: bytes, value: bytes) -> None:
        with contextlib.suppress(ValueError):  # larger than the whole store
            self._values.setdefault(key, value)
        if claim := self._claims.pop(key, None):
            claim.set_result(self._values.setdefault(key, NOTHING))
