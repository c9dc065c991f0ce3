"""Makes version 0: the model that RL starts from, and the reference of its KL term."""

import asyncio
import json
import shutil
from pathlib import Path

from elision.services import durable, progress
from elision.services.cold_start_checkpoints import ColdStartCheckpoints
from elision.services.cold_start_data import Data
from elision.services.config.schema import ColdStart, Config
from elision.services.learner_group import LearnerGroup
from elision.services.rollout_pool import RolloutPool
from elision.services.run_folder import THOUGHT_LENGTHS, RunFolder
from elision.services.waits import task_group
from elision.trainer.cold_start import learning_rate


async def gather_data(config: Config, pool: RolloutPool, data: Data) -> Data:
    """The expert's episodes, unless the cold start has its data already."""
    if not config.cold_start or data.conversations or data.scripts:
        return data
    return Data(
        scripts=await pool.demonstrate(pool.tasks.distinct_tasks(config.cold_start.episodes, for_expert=True))
    )


async def build_tiny_model(folder: RunFolder, pool: RolloutPool, learner: LearnerGroup, data: Data) -> str:
    await learner.ranks[0].call("build_tiny", directory := folder.scratch / "tiny", pool.tasks, data)
    return str(directory)


async def make_starting_model(
    config: Config, folder: RunFolder, pool: RolloutPool, learner: LearnerGroup, model: str, data: Data
) -> None:
    """`learner` has loaded `model`."""
    options = config.cold_start
    if options:
        await learner.call("begin_cold_start", pool.tasks, data)
        await _train_cold_start(options, learner, ColdStartCheckpoints(pool.supervisor, data, learner))
    with durable.new_folder(folder.weights(0)) as draft:
        await learner.call("write_model", await learner.export(0), draft)
        if options:
            (draft / THOUGHT_LENGTHS).write_text(json.dumps(await learner.ranks[0].call("thought_lengths")))
        elif (lengths := Path(model) / THOUGHT_LENGTHS).exists():
            lengths.copy_into(draft)
    await asyncio.to_thread(shutil.rmtree, folder.cold_start_checkpoints, ignore_errors=True)


async def _train_cold_start(
    options: ColdStart, learner: LearnerGroup, checkpoints: ColdStartCheckpoints
) -> None:
    if first_step := await checkpoints.restore_newest():
        progress.say(f"The cold start resumes from step {first_step}")
        await learner.call("skip_batches", first_step)
    with progress.bar("cold start", options.steps, "step", first_step) as bar:
        async with task_group() as tasks:
            for step in range(first_step, options.steps):
                if step > first_step:
                    await checkpoints.save_if_due(tasks, step)
                rate = learning_rate(options.learning_rate, step, options.steps)
                metrics, *_ = await learner.call("imitate", rate)
                bar.set_postfix(loss=metrics["loss"], refresh=False)
                bar.update()
