"""The RL loop. Episodes go on when a learner is lost, so this outlives each learner."""

import asyncio
import contextlib
import signal
import threading
import time
from collections.abc import Awaitable, Iterator
from typing import Any

from elision.rollout.errors import Interrupted
from elision.rollout.generators.weights import Manifest
from elision.services import activity, evaluation, progress
from elision.services.autoscaler import autoscale
from elision.services.buffer_keeper import BufferKeeper
from elision.services.commits import Commits
from elision.services.dispatcher import Dispatcher
from elision.services.learner_group import LearnerGroup, Regroup
from elision.services.monitor import Monitor
from elision.services.rollout_pool import RolloutPool
from elision.services.run_folder import Checkpoint, RunFolder
from elision.services.waits import first, task_group


class Reinforcement:
    """A new learner trains the logged batches again. Until it is back at the generators' step they keep their
    weights, since older ones would make the episodes in flight stale, and nothing new is admitted.
    """

    def __init__(self, pool: RolloutPool, monitor: Monitor) -> None:
        self._pool, self._supervisor = pool, pool.supervisor
        self._monitor, self._doing = monitor, monitor.learner.doing
        self._config = config = pool.supervisor.config
        self._folder = RunFolder(config.run.dir)
        self.buffer = BufferKeeper(pool.supervisor, pool.token)
        pool.buffer = self.buffer.crew
        self._dispatcher = Dispatcher(config, pool, self.buffer)
        self._pushed_step = self._furthest_step = 0
        self._evaluations: dict[int, Any] = {}
        self._waiting: bool | None = None
        self._has_run = self._stopping = False

    def on_learner_end(self) -> None:
        self._pool.generators.forget_weights()
        for crew in (self._pool.generators.crew, *self._pool.hosts.values(), self._pool.workers):
            crew.withdraw_requests()  # or they would take the room that the next learner needs

    def on_loss(self) -> None:
        if self._stopping:
            raise Interrupted
        self.buffer.roll_back(self._folder.last_checkpoint().step)  # while the new ranks start

    async def resume(self, learner: LearnerGroup, state: Checkpoint) -> None:
        self._evaluations |= {m["step"]: m["eval"] for m in self._folder.roll_back(state.step) if "eval" in m}
        self._monitor.step = state.step
        if state.step >= self._pushed_step:
            self._pushed_step = state.step
            await self._pool.generators.push(await learner.export(state.version))

    async def run(
        self, learner: LearnerGroup, commits: Commits, state: Checkpoint, thoughts: list[float]
    ) -> None:
        run, buffer, generators = self._config.run, self.buffer, self._pool.generators
        await buffer.open(state.step, thoughts)
        await learner.call("share_cpus", await generators.share_cpus(len(learner.ranks)))
        if not self._has_run:
            self._has_run = True
            self._supervisor.spawn(self._dispatcher.run())
            self._supervisor.spawn(autoscale(self._pool, buffer.crew, lambda: self._waiting))
        with self._stepping(), self._monitor.stage(activity.RL):
            async with task_group() as group:
                step = await self._steps(group, learner, commits, state)
        if self._stopping:
            progress.say(f"Saved step {step}")
            raise Interrupted
        if step < run.steps:
            raise Regroup
        await generators.share_cpus(0)

    async def _steps(
        self, group: asyncio.TaskGroup, learner: LearnerGroup, commits: Commits, state: Checkpoint
    ) -> int:
        """To the end, or a hand-over. Pushes and checkpoints go on in `group`, beside the next step."""
        run, every, step, version = self._config.run, self._config.eval.every, state.step, state.version
        push = group.create_task(self.buffer.publish(version if step == self._pushed_step else None))
        checkpointing = 0.0
        manifest: asyncio.Task[Manifest] | None = None
        with progress.bar("RL", run.steps, "step", step) as bar:
            while step < run.steps:
                began = time.perf_counter()
                if not (metrics := await self._learn(learner, step + 1)):
                    break
                step, version = metrics["step"], metrics["version"]
                saves = step % run.checkpoint_every == 0 or step == run.steps
                with self._doing(activity.PUSHING):
                    await push
                    metrics["paused_seconds"] = self._pool.generators.paused_seconds
                    export_start_time = time.perf_counter()
                    if saves or step >= self._pushed_step or run.keep_weights == "all":
                        await learner.call("take_snapshot", version)
                        manifest = group.create_task(learner.publish_snapshot())
                        push = group.create_task(self._push(commits, step, manifest))
                    metrics["export_seconds"] = time.perf_counter() - export_start_time
                metrics |= {"step_seconds": time.perf_counter() - began, "checkpoint_seconds": checkpointing}
                if every and step % every == 0:
                    with self._doing(activity.EVALUATING):
                        await push
                        metrics |= await first(self._evaluate(step), self._hand_over(learner)) or {}
                self._monitor.record_step(metrics)
                with self._doing(activity.SAVING):
                    checkpointing = (
                        await commits.begin(group, Checkpoint(step, version), manifest)
                        if saves and manifest
                        else 0.0
                    )
                tokens = round(metrics["tokens"]["transcript"])
                bar.set_postfix(success=metrics["pass_at_1"], transcript=tokens, refresh=False)
                bar.update()
        if step > commits.step:
            if manifest:
                await manifest
            await learner.call("take_snapshot", version)
            await commits.begin(
                group, Checkpoint(step, version), group.create_task(learner.publish_snapshot())
            )
        return step

    async def _learn(self, learner: LearnerGroup, step: int) -> dict[str, Any] | None:
        """One optimiser step, unless the learner must hand over before its batch is there."""
        buffer, began, replays = self.buffer, time.perf_counter(), step <= self._pushed_step
        self._waiting = None if replays else True
        with self._doing(activity.FOR_BATCH):
            if not (formed := await first(self._hand_over(learner), buffer.form(step))):
                return None
        batch, stale = formed
        self._dispatcher.abandon(stale)
        self._waiting = None if replays else False
        received, there = await buffer.call("received_tokens"), time.perf_counter()
        with self._doing(activity.LEARNING):
            await buffer.deliver(learner, step)
            learnt, *_ = await learner.call("reinforce", step)
        timing = {
            "wait_seconds": there - began,
            "learn_seconds": time.perf_counter() - there,
            "generated_during_step": max(await buffer.call("received_tokens") - received, 0),
        }
        self._supervisor.work_done += step > self._furthest_step
        self._furthest_step = max(step, self._furthest_step)
        return {"step": step, "version": await buffer.call("new_version", step), **batch, **learnt, **timing}

    async def _hand_over(self, learner: LearnerGroup) -> None:
        await self._supervisor.changes.until(lambda: self._stopping or learner.should_regroup)

    async def _push(self, commits: Commits, step: int, publication: Awaitable[Manifest]) -> None:
        manifest = await publication
        if self._config.run.keep_weights == "all":  # before they sample anything
            await commits.write_weights(manifest)
        if step >= self._pushed_step:
            self._pushed_step = step
            await self._pool.generators.push(manifest)
            await self.buffer.publish(manifest.version)

    async def _evaluate(self, step: int) -> dict[str, Any]:
        """In a replay the result from the first time stands, and the generators may be ahead."""
        if step in self._evaluations or step < self._pushed_step:
            return {"eval": self._evaluations[step]} if step in self._evaluations else {}
        self._waiting = None
        episodes = await evaluation.play(self._config, self._pool, f"evaluation at step {step}")
        return {"eval": evaluation.report(self._config, episodes)}

    @contextlib.contextmanager
    def _stepping(self) -> Iterator[None]:
        """Meanwhile SIGTERM asks for a checkpoint first. A second one ends the run at once."""
        loop = asyncio.get_running_loop()

        def stop(*_: Any) -> None:
            signal.signal(signal.SIGTERM, usual)
            self._stopping = True
            loop.call_soon_threadsafe(self._supervisor.changes.notify)

        with contextlib.ExitStack() as afterwards:
            if threading.current_thread() is threading.main_thread():  # no other may handle signals
                usual = signal.signal(signal.SIGTERM, stop)
                afterwards.callback(signal.signal, signal.SIGTERM, usual)
            try:
                yield
            finally:
                self._waiting = None
