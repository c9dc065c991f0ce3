"""Where a rollout worker's episodes wait for external agents, and where those agents' calls arrive."""

import asyncio
import contextlib
import secrets
import time
from dataclasses import dataclass, field
from typing import Any

from elision.rollout.dialogue import Completion, Request
from elision.rollout.external import ExternalEpisode, episode_over
from elision.services.waits import Changes, stall_deadline


@dataclass
class _Offer:
    play: ExternalEpisode
    about: dict[str, Any]
    taken: asyncio.Event = field(default_factory=asyncio.Event)
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class Desk:
    """Episodes are handed out oldest first. An id begins with its worker's number, and cannot be guessed."""

    def __init__(self, worker: int, episode_seconds: float, stall_seconds: float) -> None:
        self._worker, self._episode_seconds, self._stall_seconds = worker, episode_seconds, stall_seconds
        self._waiting: dict[str, _Offer] = {}
        self._taken: dict[str, _Offer] = {}
        self._changes = Changes()

    async def offer(self, play: ExternalEpisode, task: str) -> None:
        """Returns when the episode has its reward, or has failed for want of one."""
        episode, ticket = play.episode, f"{self._worker}-{secrets.token_hex(16)}"
        about = {"id": ticket, "env": episode.env, "task_id": episode.task_id, "task": task}
        offer = self._waiting[ticket] = _Offer(play, about | {"training": episode.group_id >= 0})
        self._changes.notify()
        try:
            async with stall_deadline(self._stall_seconds, "no agent asked for an episode"):
                await offer.taken.wait()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(offer.ended.wait(), self._episode_seconds)
        finally:
            self._waiting.pop(ticket, None)
            self._taken.pop(ticket, None)
        if episode.status == "running":
            episode.status = "failed"
            episode.error = (
                f"its agent gave no reward within gateway.episode_seconds ({self._episode_seconds:g})"
            )

    async def take(self, seconds: float) -> dict[str, Any] | None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changes.until(lambda: self._waiting)
        if not self._waiting:
            return None
        ticket = next(iter(self._waiting))
        offer = self._taken[ticket] = self._waiting.pop(ticket)
        offer.taken.set()
        return offer.about | {"deadline": time.time() + self._episode_seconds}

    async def complete(self, ticket: str, request: Request) -> Completion:
        return await self._open(ticket).play.complete(request)

    async def reward(self, ticket: str, reward: float, success: bool) -> None:
        offer = self._open(ticket)
        offer.play.end(reward, success)
        offer.ended.set()
        del self._taken[ticket]

    def _open(self, ticket: str) -> _Offer:
        if ticket not in self._taken:
            raise episode_over()
        return self._taken[ticket]
