"""A replica's side of the actor that all of them share."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from ray.exceptions import RayError

from elision.services.peers import Roles

_LINGER_SECONDS = 0.2
_FOLLOW_SECONDS = 0.5


class SharedClient:
    def __init__(self, actor: Any, seconds: float) -> None:
        self._actor, self._seconds = actor, seconds
        self._counts = Counter[str]()

    def count(self, counts: Mapping[str, Any]) -> None:
        """Counts go in batches, and no request waits for them."""
        if not self._counts:
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, self.flush)
        self._counts.update(counts)

    def flush(self) -> None:
        if self._counts:
            self._actor.count.remote(self._counts)
            self._counts = Counter()

    def follow(self, roles: Roles) -> None:
        """Keep `roles` as their keeper announces them."""

        async def follow() -> None:
            while True:
                with contextlib.suppress(RayError, TimeoutError):
                    if listing := await self.listing():
                        roles.update(listing)
                await asyncio.sleep(_FOLLOW_SECONDS)

        self._following = asyncio.create_task(follow())

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        async def call(*args: Any) -> Any:
            async with asyncio.timeout(self._seconds):
                return await getattr(self._actor, method).remote(*args)

        return call
