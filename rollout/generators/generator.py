"""A generator: an engine whose weights change while turns are in flight."""

import asyncio
import time
from pathlib import Path

import numpy as np

from elision.rollout.episode import Tokens, tokens
from elision.rollout.generators.engine import Draft, Engine, Sample, Sampling
from elision.rollout.generators.staging import Fetch, Staging
from elision.rollout.generators.weights import Manifest, WeightsGone
from elision.rollout.stillness import Stillness


class Generator:
    """Samples turns, and labels every token with the version of the weights that gave it.

    A push interrupts the turns in flight, swaps the weights and checks them. Each turn then goes on from
    its last token with what is left of its budget, on a cache made by the new weights alone. After a
    failed push the generator serves nothing.
    """

    def __init__(self, engine: Engine, folder: Path, version: int = 0) -> None:
        """`folder` is for a copy of the weights."""
        self.engine = engine
        self.version = version
        self._staging = Staging(folder)
        self._open = asyncio.Event()
        self._open.set()
        self._pushing = asyncio.Lock()
        self._in_flight: dict[asyncio.Task[None], Draft] = {}
        self._failure: Exception | None = None
        self._ended = 0
        self._stillness = Stillness()

    @property
    def turns(self) -> int:
        return len(self._in_flight)

    def stuck_seconds(self) -> float:
        """How long turns or a swap of weights have been under way with no new token."""
        drafts = list(self._in_flight.values())
        mark = self.version, self._ended, sum(len(draft.ids) for draft in drafts)
        return self._stillness.seconds(bool(drafts) or not self._open.is_set(), mark)

    async def generate(self, context: Tokens, sampling: Sampling) -> Sample:
        draft = Draft()
        versions: list[int] = []
        while len(draft.ids) < sampling.max_tokens and not (draft.ids and draft.ids[-1] in sampling.stop_ids):
            while not self._open.is_set():
                await self._open.wait()
            if self._failure:
                raise self._failure
            done, version = len(draft.ids), self.version
            rest = sampling._replace(max_tokens=sampling.max_tokens - done, seed=sampling.seed + done)
            prompt = np.concatenate([context, tokens(draft.ids)]) if done else context
            task = asyncio.create_task(self.engine.sample(prompt, rest, draft))
            self._in_flight[task] = draft
            try:
                await asyncio.wait([task])
            finally:
                del self._in_flight[task]
                self._ended += 1
                task.cancel()
            if not task.cancelled():
                task.result()
            versions += [version] * (len(draft.ids) - done)
        return Sample(tokens(draft.ids), np.asarray(draft.logprobs, dtype=np.float32), tokens(versions))

    async def push(self, manifest: Manifest, fetch: Fetch) -> float:
        """Stage a version while generation goes on, then swap it in. Returns the swap's seconds."""
        async with self._pushing:
            try:
                files, changes = await self._staging.update(manifest.buckets, fetch)
                began = time.perf_counter()
                self._open.clear()
                for task in self._in_flight:
                    task.cancel()
                await asyncio.gather(*self._in_flight, return_exceptions=True)
                await self.engine.load(files, changes)
                self._staging.mark_loaded()
                manifest.verify(await self.engine.score(manifest.probe_ids))
                self.version = manifest.version
                return time.perf_counter() - began
            except WeightsGone:
                raise  # the engine is as it was
            except Exception as error:
                self._failure = error
                raise
            finally:
                self._open.set()
