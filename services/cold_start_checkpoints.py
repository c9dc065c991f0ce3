"""Checkpoints of the cold start, from which a new learner or a new command resumes it."""

import asyncio
import hashlib
import json
import shutil
import time
from pathlib import Path

from elision.services import durable
from elision.services.cold_start_data import Data
from elision.services.learner_group import LearnerGroup
from elision.services.run_folder import RunFolder
from elision.services.supervisor import Supervisor

_TRAINING_TO_STALL_RATIO = 50
"""Between two checkpoints the learner trains at least this many times as long as the first one stalled it."""
_MIN_INTERVAL_SECONDS = 10
_STATE_FILE = "state.json"


class ColdStartCheckpoints:
    """Keeps the newest checkpoint. It is used only with the settings and the data that it was trained on."""

    def __init__(self, supervisor: Supervisor, data: Data, learner: LearnerGroup) -> None:
        self._supervisor, config = supervisor, supervisor.config
        self._learner, self._interval_steps = learner, config.run.checkpoint_every
        self._directory = RunFolder(config.run.dir).cold_start_checkpoints
        inputs = config.model, config.cold_start, config.context, config.run.seed, data
        self._fingerprint = hashlib.sha256(repr(inputs).encode()).hexdigest()
        self._next_save_time = 0.0
        self._write_task: asyncio.Task[None] | None = None

    async def restore_newest(self) -> int:
        """Load the newest usable checkpoint into the learner, and return its step, or 0 if there is none."""
        for directory in sorted(self._directory.glob("[0-9]*"), key=lambda path: -int(path.name)):
            try:
                state = json.loads((directory / _STATE_FILE).read_bytes())
            except FileNotFoundError, ValueError:
                continue
            if state["fingerprint"] == self._fingerprint and await self._learner.verify_checksums(
                directory, state["checksums"]
            ):
                await self._learner.call("load_checkpoint", directory)
                return int(directory.name)
        return 0

    async def save_if_due(self, tasks: asyncio.TaskGroup, step: int) -> None:
        """Return once the ranks have copied their state. A task in `tasks` writes it."""
        start_time, is_writing = time.monotonic(), self._write_task and not self._write_task.done()
        if step % self._interval_steps or start_time < self._next_save_time or is_writing:
            return
        copied = asyncio.Event()
        self._write_task = tasks.create_task(self._write_checkpoint(self._directory / str(step), copied))
        await copied.wait()
        stall_seconds = time.monotonic() - start_time
        self._next_save_time = start_time + max(
            _TRAINING_TO_STALL_RATIO * stall_seconds, _MIN_INTERVAL_SECONDS
        )

    async def _write_checkpoint(self, directory: Path, copied: asyncio.Event) -> None:
        with durable.new_folder(directory) as draft:
            checksums = await self._learner.save_checkpoint(draft, copied)
            (draft / _STATE_FILE).write_text(
                json.dumps({"fingerprint": self._fingerprint, "checksums": checksums})
            )
        self._supervisor.work_done += 1  # so that a later loss does not count toward run.max_restarts
        for obsolete in set(self._directory.iterdir()) - {directory}:
            await asyncio.to_thread(shutil.rmtree, obsolete, ignore_errors=True)
