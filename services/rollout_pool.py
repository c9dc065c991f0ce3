"""The roles that make episodes: environment hosts, generators and rollout workers."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from elision.rollout.envs.instance import Demonstration
from elision.rollout.episode import Episode
from elision.rollout.errors import RunError
from elision.rollout.script import Script
from elision.services import listening, progress
from elision.services.cluster import needs
from elision.services.config.schema import Config, Env, environments
from elision.services.crew import Crew, Member
from elision.services.environments import runtime_env
from elision.services.environments.task_set import Task, TaskSet
from elision.services.generator_pool import GeneratorPool
from elision.services.peers import RESEND_SECONDS, Roster
from elision.services.roles import Role
from elision.services.rpc import Endpoint
from elision.services.supervisor import Supervisor, supervise
from elision.services.waits import first, together
from elision.trainer.cold_start import Scripts

_DEMONSTRATIONS_PER_HOST = 16


class RolloutPool:
    """All roles start side by side when this is made. Then call `find_tasks`, and `serve` before playing."""

    def __init__(self, supervisor: Supervisor, pushed: bool) -> None:
        self.supervisor, self._changes = supervisor, supervisor.changes
        self._config = config = supervisor.config
        self.token = secrets.token_urlsafe(32)
        self.buffer: Crew | None = None
        self._tasks: TaskSet | None = None
        self._roster = lru_cache(1)(self._roster_at)  # every worker asks after every change
        self.hosts = {label: self._host_crew(label, env) for label, env in environments(config.env).items()}
        self.generators = GeneratorPool(supervisor, pushed)
        # Made last and so stopped first, or their calls to the others would fail and be logged.
        self.workers = Crew(
            supervisor,
            "rollout worker {}",
            config.rollout.workers,
            lambda name: Role(name, "rollout_worker:RolloutWorker", config, **needs(config, config.rollout)),
            self._start_worker,
            self._inform,
        )
        self._needs_gateway = any(env.external for env in environments(config.env).values())

    @property
    def at_once(self) -> int:
        """How many episodes keep the generators busy."""
        config, generators = self._config, len(self.generators.crew.staying)
        return 2 * (
            config.endpoint.concurrency if config.endpoint.url else config.generator.max_batch * generators
        )

    @property
    def tasks(self) -> TaskSet:
        assert self._tasks
        return self._tasks

    async def find_tasks(self) -> None:
        if not self._tasks:
            descriptions = {label: await crew.call("describe") for label, crew in self.hosts.items()}
            self._tasks = TaskSet(self._config, descriptions)
            self._changes.notify()

    async def serve(self, model: str) -> None:
        await self.start_generators(model)
        self.open_gateway()

    async def start_generators(self, model: str) -> None:
        self.template = await self.generators.serve(model)

    def open_gateway(self) -> None:
        """Start the gateway for external agents, once. Call this when their episodes are about to begin."""
        if self._needs_gateway:
            self._needs_gateway = False
            self.supervisor.spawn(self._keep_gateway())

    def _host_crew(self, label: str, env: Env) -> Crew:
        config = self._config
        options: dict[str, Any] = needs(config, env) | {"runtime_env": runtime_env.uploaded(env.runtime_env)}

        async def start(member: Member) -> Endpoint:
            await member.role.build(config, label)
            endpoint: Endpoint = await member.role.call("start", self.token)
            return endpoint

        make = partial(Role, role="environments.role:HostRole", config=config, **options)
        return Crew(self.supervisor, f"host {{}} of {label}", env.hosts, make, start, closes=True)

    async def _start_worker(self, member: Member) -> Role:
        await member.role.build(self._config, member.number)
        tasks = await self._changes.until(lambda: self._tasks)
        await member.role.call("start", tasks, await self.generators.template())
        return member.role

    async def _inform(self, member: Member) -> None:
        while True:
            await member.role.call("update", sent := self._roster(self._changes.count))
            await first(
                asyncio.sleep(RESEND_SECONDS),
                self._changes.until(lambda: self._roster(self._changes.count) != sent),
            )

    def _roster_at(self, change: int) -> Roster:
        buffer = self.buffer.open[0].contact if self.buffer and self.buffer.open else None
        hosts = {label: crew.listing() for label, crew in self.hosts.items()}
        return Roster(self.generators.crew.listing(), hosts, buffer)

    async def _keep_gateway(self) -> None:
        from elision.services.gateway import deployment  # Serve is slow to import

        await self._changes.until(lambda: self.workers.open)
        options = self._config.gateway
        gateway = deployment.running(
            self._config, "episodes:Episodes", listening.token_for(options.host, "gateway.host")
        )
        shared = await asyncio.to_thread(self.supervisor.cleanup.enter_context, gateway)
        progress.say(f"Agents can ask for episodes at {listening.url(options)}")
        await deployment.announce(shared, self.workers)

    async def demonstrate(self, tasks: list[Task]) -> Scripts:
        """The experts' successes."""
        errors = list[str]()

        async def show(index: int) -> Demonstration | None:
            label, task_id = tasks[index]
            shown = await self.hosts[label].call(
                "demonstrate", task_id, self.tasks.max_turns(label), patient=True
            )
            if isinstance(shown, Demonstration):
                return shown
            errors.append(f"{label}: {shown}")
            return None

        hosts = sum(len(crew.staying) for crew in self.hosts.values())
        played = await self.each("expert", len(tasks), _DEMONSTRATIONS_PER_HOST * hosts, show)
        if errors:
            progress.say(f"{len(errors)} of the expert's episodes failed. The first, in {errors[0]}")
        successes = [
            (task.env, Script.of(shown))
            for task, shown in zip(tasks, played, strict=True)
            if shown and shown.success
        ]
        for label in {task.env for task in tasks}.difference(label for label, _ in successes):
            raise RunError(f"the expert of {label} solved no task within {self.tasks.max_turns(label)} turns")
        return successes

    async def play(self, title: str, tasks: list[Task], temperature: float) -> list[Episode]:
        """One episode of each task, outside training."""

        def play(index: int) -> Awaitable[Episode]:
            return self.workers.call("play_alone", index, tasks[index], temperature, patient=True)

        episodes = await self.each(title, len(tasks), self.at_once, play)
        if failed := [episode for episode in episodes if episode.status == "failed"]:
            env, error = failed[0].env, failed[0].error
            if len(failed) == len(episodes):
                raise RunError(f"the environment {env} keeps failing. {error}")
            progress.say(
                f"{len(failed)} episodes failed, and are left out. "
                f"Episode {failed[0].episode_id}, in {env}: {error}"
            )
        return episodes

    async def each[T](
        self, title: str, count: int, at_once: int, work: Callable[[int], Awaitable[T]], unit: str = "episode"
    ) -> list[T]:
        results: dict[int, T] = {}
        indices = iter(range(count))

        async def take_turns(bar: Any) -> None:
            for index in indices:
                results[index] = await work(index)
                self.supervisor.work_done += 1
                bar.update()

        with progress.bar(title, count, unit) as bar:
            await together(*(take_turns(bar) for _ in range(min(at_once, count))))
        return [results[index] for index in range(count)]


@contextlib.asynccontextmanager
async def rollout_pool(config: Config, events: Path | None = None) -> AsyncIterator[RolloutPool]:
    """With a file for its `events` it belongs to a run, whose learner pushes the weights."""
    async with supervise(config, events) as supervisor:
        yield RolloutPool(supervisor, pushed=bool(events))
