"""Checkpoints: each is written behind the learner's back, and checked before it is trusted."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable

from elision.rollout.generators.weights import Manifest
from elision.services import durable, progress
from elision.services.buffer_keeper import BufferKeeper
from elision.services.learner_group import LearnerGroup
from elision.services.run_folder import THOUGHT_LENGTHS, Checkpoint, RunFolder
from elision.services.supervisor import Supervisor


class Commits:
    """A checkpoint's step is all that ties it to the buffer, whose journal has the batches and the tasks.

    Nothing else has a state to save: the learner draws no random numbers, and an episode's come from the
    run's seed and its own name.
    """

    def __init__(self, supervisor: Supervisor, learner: LearnerGroup, buffer: BufferKeeper) -> None:
        self._supervisor, self._learner, self._buffer = supervisor, learner, buffer
        self._options = supervisor.config.run
        self._folder = RunFolder(self._options.dir)
        self._writing: asyncio.Task[None] | None = None
        self._one_at_a_time = asyncio.Lock()
        self.step = 0
        """Of the last one that was begun."""

    async def newest_whole(self) -> Checkpoint:
        for state in reversed(self._folder.checkpoints()):
            directory = self._folder.checkpoint(state.step)
            if state.version >= 0 and await self._learner.verify_checksums(directory, state.checksums):
                self.step = state.step
                return state
            moved = self._folder.set_aside(state.step)
            self._supervisor.log("damaged", "checkpoint", step=state.step)
            progress.say(
                f"The checkpoint of step {state.step} is damaged, so its steps are trained again. "
                f"It is now {moved}"
            )
        return Checkpoint()

    async def begin(
        self, group: asyncio.TaskGroup, state: Checkpoint, manifest: Awaitable[Manifest]
    ) -> float:
        """Returns the seconds until the ranks had a copy of their state, and may change it."""
        began = time.perf_counter()
        if self._writing:
            await self._writing
        self.step, copied = state.step, asyncio.Event()
        self._writing = group.create_task(self._write(state, manifest, copied))
        await copied.wait()
        return time.perf_counter() - began

    async def write_weights(self, manifest: Manifest) -> None:
        async with self._one_at_a_time:
            if (folder := self._folder.weights(manifest.version)).exists():
                return
            with durable.new_folder(folder) as draft:
                await self._learner.call("write_model", manifest, draft)
                with contextlib.suppress(FileNotFoundError):
                    (self._folder.weights(0) / THOUGHT_LENGTHS).copy_into(draft)

    async def _write(self, state: Checkpoint, manifest: Awaitable[Manifest], copied: asyncio.Event) -> None:
        with self._folder.new_checkpoint(state) as draft:
            state.checksums.update(await self._learner.save_checkpoint(draft, copied))
            await self.write_weights(await manifest)
        self._supervisor.log("committed", "checkpoint", step=state.step)
        await self._buffer.call(
            "retain", await asyncio.to_thread(self._folder.prune, self._options.keep_weights)
        )
