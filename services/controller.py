"""A training run: the cold start, asynchronous RL, and an evaluation after each."""

import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from elision.rollout.rewards import thought_lengths, written_thoughts
from elision.services import activity, durable, evaluation
from elision.services.buffer import records
from elision.services.buffer.segments import SegmentWriter
from elision.services.cold_start_data import Data
from elision.services.commits import Commits
from elision.services.config.schema import Config, Endpoint
from elision.services.learner_group import LearnerGroup, keep_learner
from elision.services.monitor import Monitor
from elision.services.reinforcement import Reinforcement
from elision.services.rollout_pool import RolloutPool, rollout_pool
from elision.services.run_folder import THOUGHT_LENGTHS, RunFolder
from elision.services.starting_model import build_tiny_model, gather_data, make_starting_model
from elision.services.startup_checks import StartupChecks, load_model
from elision.services.supervisor import supervise
from elision.services.trackers import tracking

_THOUGHT_EPISODES = 64


async def train(config: Config, data: Data, reinforce: bool, checks_passed: bool) -> None:
    config = replace(config, endpoint=Endpoint())  # only a local model can learn
    with tracking(config.run) as track:
        async with rollout_pool(config, RunFolder(config.run.dir).events) as pool:
            monitor = Monitor(pool, track)
            pool.supervisor.spawn(monitor.run())
            await Controller(config, pool, monitor, data, reinforce, checks_passed).run()


async def run_startup_checks(
    config: Config, data: Data, checks: StartupChecks, starting_weights: Path | None
) -> None:
    """Start the actors of a training run, and run only `checks`, on `starting_weights` if there are any."""
    async with supervise(config) as supervisor:
        pool = RolloutPool(supervisor, pushed=True)

        async def run_checks(learner: LearnerGroup) -> None:
            pool.generators.on_learner_scheduled()
            await pool.find_tasks()
            if not (model := starting_weights or config.model.path):
                has_expert = any(about.has_expert for about in pool.tasks.about.values())
                corpus = await gather_data(config, pool, data) if has_expert else data
                model = await build_tiny_model(RunFolder(config.run.dir), pool, learner, corpus)
            await checks.run(pool, learner, str(model), None)

        await keep_learner(supervisor, run_checks, pool.generators.forget_weights, lambda: None)


class Controller:
    """Takes the run on from wherever its folder says it stopped: at the start, and with each new learner."""

    def __init__(
        self,
        config: Config,
        pool: RolloutPool,
        monitor: Monitor,
        data: Data,
        reinforce: bool,
        checks_passed: bool,
    ) -> None:
        self._config, self._pool, self._data, self._reinforces = config, pool, data, reinforce
        self._folder = RunFolder(config.run.dir)
        self._monitor, self._rl = monitor, Reinforcement(pool, monitor)
        self._checks = StartupChecks(config, reinforce)
        self._checks.passed = checks_passed

    async def run(self) -> None:
        await keep_learner(self._pool.supervisor, self._take_on, self._rl.on_learner_end, self._rl.on_loss)

    async def _take_on(self, learner: LearnerGroup) -> None:
        config, folder, pool, rl = self._config, self._folder, self._pool, self._rl
        self._monitor.ranks = learner.ranks
        pool.generators.on_learner_scheduled()
        await pool.find_tasks()
        if not (start := folder.weights(0)).exists():
            await self._run_cold_start(learner)
        commits = Commits(pool.supervisor, learner, rl.buffer)
        resumed = await commits.newest_whole()
        reference = start if config.algorithm.needs_reference else None
        await self._load_model(learner, str(start), reference)
        pool.open_gateway()
        if resumed.step:
            await learner.call("load_checkpoint", folder.checkpoint(resumed.step))
        pool.generators.test_with(await learner.export_perturbed())
        await rl.resume(learner, resumed)
        if not resumed.step and "sft" not in folder.summary()["stages"]:
            await self._evaluate_stage("sft", 0)
        if not self._reinforces:
            return
        if resumed.step < config.run.steps:
            await rl.run(learner, commits, resumed, await self._thought_lengths())
        await self._evaluate_stage("rl", commits.step)

    async def _run_cold_start(self, learner: LearnerGroup) -> None:
        config, folder, pool = self._config, self._folder, self._pool
        with self._monitor.stage("cold start"):
            if not (model := config.model.path):  # the tiny model's tokenizer is trained on the data
                self._data = await gather_data(config, pool, self._data)
                model = await build_tiny_model(folder, pool, learner, self._data)
            await self._load_model(learner, model, None)
            self._data = await gather_data(config, pool, self._data)
            with self._monitor.learner.doing(activity.LEARNING):
                await make_starting_model(config, folder, pool, learner, model, self._data)

    async def _load_model(self, learner: LearnerGroup, model: str, reference: Path | None) -> None:
        """The first load of a command is part of the start-up checks."""
        await (load_model if self._checks.passed else self._checks.run)(self._pool, learner, model, reference)

    async def _evaluate_stage(self, stage: str, step: int) -> None:
        with self._monitor.stage("evaluation"):
            episodes = await evaluation.play(self._config, self._pool, f"evaluation ({stage})")
        with (
            durable.new_folder(self._folder.evaluation(stage)) as draft,
            closing(SegmentWriter(draft)) as log,
        ):
            for batch in records.encode_episodes(episodes):
                log.append(batch)
        self._monitor.record_stage(stage, {"step": step, **evaluation.report(self._config, episodes)})

    async def _thought_lengths(self) -> list[float]:
        """What the `paper` reward pays for an empty thought. Measured once if no cold start gave them."""
        config, file = self._config, self._folder.weights(0) / THOUGHT_LENGTHS
        if not file.exists():
            if config.algorithm.omission_reward != "paper":
                return []
            tasks = [self._pool.tasks.training_task(index) for index in range(_THOUGHT_EPISODES)]
            episodes = await self._pool.play("measuring thoughts", tasks, config.generator.temperature)
            durable.write_text(file, json.dumps(thought_lengths(written_thoughts(episodes))))
        return list(json.loads(file.read_bytes()))
