"""Records how a run is going: in its folder, for Prometheus and for the trackers."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from statistics import fmean
from typing import Any

from elision.services import activity, diagnosis, durable, progress
from elision.services.actor import Work
from elision.services.gauges import Gauges
from elision.services.roles import Role
from elision.services.rollout_pool import RolloutPool
from elision.services.run_folder import RunFolder
from elision.services.side_work import SideWork
from elision.services.stopwatch import Stopwatch

_WINDOW_SECONDS = 2.0


class Monitor:
    """The learner's ranks do what the controller tells them, so the controller times them, on `learner`."""

    def __init__(self, pool: RolloutPool, track: Callable[[int, Mapping[str, Any]], None]) -> None:
        self.learner = Stopwatch()
        self.ranks: list[Role] = []
        self.step = 0
        self._pool, self._track = pool, track
        self._folder = RunFolder(pool.supervisor.config.run.dir)
        self._stage, self._stepped = "starting", time.monotonic()
        self._steps: deque[dict[str, Any]] = deque(maxlen=diagnosis.RECENT_STEPS)
        self._faults = diagnosis.learning_faults([])
        self._pass_at_1: float | None = None

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """A stage that fails stays, since a new learner takes it up again."""
        if name != self._stage:
            self._stage, self._stepped = name, time.monotonic()
        yield
        self._stage = "starting"

    def record_step(self, metrics: dict[str, Any]) -> None:
        durable.append_line(self._folder.metrics, metrics | {"time": round(time.time(), 3)})
        self.step, self._stepped = metrics["step"], time.monotonic()
        self._pass_at_1 = metrics["eval"]["pass_at_1"] if "eval" in metrics else self._pass_at_1
        self._track(self.step, metrics)
        self._steps.append(metrics)
        if len(self._steps) == diagnosis.RECENT_STEPS:
            before, self._faults = self._faults, diagnosis.learning_faults(self._steps)
            for kind, text in self._faults.items():
                if text and not before[kind]:
                    progress.say(text)

    def record_stage(self, stage: str, result: dict[str, Any]) -> None:
        self._folder.record_stage(stage, result)
        self._pass_at_1 = result["pass_at_1"]
        self._track(result["step"], {"eval": result})

    async def run(self) -> None:
        gauges, began = Gauges(str(self._folder.path.resolve())), time.monotonic()
        showing, writing = SideWork("set the Prometheus metrics"), SideWork(f"write {self._folder.activity}")
        while True:
            await asyncio.sleep(_WINDOW_SECONDS)
            now = time.monotonic()
            window = self._window(now - began)
            with showing.attempt():
                gauges.show(
                    window,
                    self._steps[-1] if self._steps else {},
                    self._faults,
                    seconds_since_step=now - self._stepped if self._stage == activity.RL else 0,
                    steps=self._pool.supervisor.config.run.steps,
                    lost_roles=self._pool.supervisor.losses,
                    eval_pass_at_1=self._pass_at_1,
                )
            with writing.attempt():
                await asyncio.to_thread(durable.append_line, self._folder.activity, window)
            began = now

    def _window(self, seconds: float) -> activity.Window:
        pool, ranks = self._pool, sum(rank.started and not rank.is_lost for rank in self.ranks)
        roles = {activity.LEARNER: _kind(ranks, [Work(doing=self.learner.lap())])}
        for crew in filter(None, (pool.generators.crew, pool.workers, *pool.hosts.values(), pool.buffer)):
            pulses = [member.role.pulse for member in crew.working]
            roles[crew.title] = _kind(len(pulses), [pulse.work for pulse in pulses if pulse])
        return activity.Window(
            time=round(time.time(), 3),
            seconds=round(seconds, 3),
            step=self.step,
            stage=self._stage,
            roles=roles,
        )


def _kind(size: int, works: list[Work]) -> activity.Kind:
    shares = activity.mean_shares((work.doing, 1) for work in works)
    kind = activity.Kind(size=size, doing={name: round(share, 3) for name, share in shares.items()})
    if cpus := [work.cpu for work in works if work.cpu is not None]:
        kind["cpu"] = round(fmean(cpus), 2)
    return kind
