"""The role that plays episodes: it talks to environments and generators, and streams turns to the buffer."""

import random
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from itertools import count
from typing import Any

import psutil

from elision.rollout.agent import Sampler, Session
from elision.rollout.chat import Template
from elision.rollout.context.history import Prompt
from elision.rollout.envs.environment import EnvironmentFault
from elision.rollout.episode import Episode, Turn
from elision.rollout.external import ExternalEpisode
from elision.rollout.generators.engine import Sample, Sampling
from elision.rollout.generators.routing import Router
from elision.rollout.script import Script
from elision.services import activity
from elision.services.actor import Work
from elision.services.buffer.client import TurnWriter
from elision.services.buffer.records import Record
from elision.services.config.checks import prices
from elision.services.config.schema import Config, environments
from elision.services.desk import Desk
from elision.services.dialogues import dialogue_for
from elision.services.environments.client import HostClient, HostLost
from elision.services.environments.task_set import Task, TaskSet
from elision.services.peers import Hosts, Roles, Roster
from elision.services.stopwatch import Stopwatch
from elision.services.waits import together
from elision.trainer import analysis, synthesis
from elision.trainer.analysis import Finding, UnparsedEpisode
from elision.trainer.forks import Forks
from elision.trainer.trials import Trials, TrialSettings

ATTEMPTS = 3
"""An episode that a fault ends is replaced by a new one, until its place has had this many."""


async def _discard(record: Record) -> None:
    pass


class RolloutWorker:
    sturdy = True  # an external agent's request must not be able to end it

    def __init__(self, config: Config, index: int) -> None:
        self._config, self._index = config, index
        self._process, self._stopwatch = psutil.Process(), Stopwatch()
        self.desk = Desk(index, config.gateway.episode_seconds, config.run.stall_seconds)

    async def start(self, tasks: TaskSet, template: Template) -> None:
        seconds = self._config.run.stall_seconds
        self._agents, self._about = tasks.agents(template), tasks.about
        self._router = Router(first=self._index)
        self._hosts = {label: Hosts(label, about.replays, seconds) for label, about in tasks.about.items()}
        self._generators = Roles("generator", seconds)
        self._writer = TurnWriter(seconds)
        self._dialogues = {
            label: dialogue_for(self._config, template, tasks.about[label].instructions)
            for label, env in environments(self._config.env).items()
            if env.external
        }

    async def update(self, roster: Roster) -> None:
        self._generators.update(roster.generators)
        await self._writer.connect(roster.buffer)
        for label, listing in roster.hosts.items():
            await self._hosts[label].update(listing)

    def work(self) -> Work:
        cpu = self._process.cpu_percent() / 100
        return Work(load=cpu, doing=self._stopwatch.lap(), cpu=cpu)

    async def play_group(
        self, group_id: int, task: Task, places: range
    ) -> tuple[dict[str, str], dict[str, str]]:
        """Play a training group into the buffer.

        Returns errors by episode: of the places that stayed empty, and of those that broke the environment.
        """
        temperature, write = self._config.generator.temperature, self._writer.write
        names = (f"{group_id}-{place}" for place in places)
        try:
            episodes = await together(*(self._fill(p, group_id, task, temperature, write) for p in names))
        finally:
            self._router.forget(group_id)
        with self._stopwatch.doing(activity.FOR_BUFFER):
            await self._writer.close_group(group_id)
        failed = {episode.episode_id: episode.error for episode in episodes if episode.status == "failed"}
        return failed, {
            episode.episode_id: episode.error for episode in episodes if episode.broke_environment
        }

    async def play_alone(self, number: int, task: Task, temperature: float) -> Episode:
        """Play an episode that is not for training. It has no way into the buffer."""
        try:
            return await self._fill(f"eval-{number}", -1 - number, task, temperature, _discard)
        finally:
            self._router.forget(-1 - number)

    async def analyze(
        self, number: int, task: Task, script: Script | None, skip_unparsed: bool
    ) -> Finding | UnparsedEpisode | str:
        """Analyse an expert's `script`, or else the model's own episode. A string describes a fault.

        With `skip_unparsed`, an episode whose replies mostly do not parse is returned before any trial.
        """

        async def analyze(trials: Trials) -> Finding | UnparsedEpisode | str:
            try:
                await (trials.follow(script) if script else trials.play(task.task_id))
            except EnvironmentFault as fault:
                return str(fault)
            if skip_unparsed and (unparsed := analysis.detect_unparsed_episode(trials)):
                return unparsed
            return await analysis.analyze(trials, number, self._config.analysis.turn_stride)

        return await self._on_one_host("analysis", number, task, analyze)

    async def synthesize(self, number: int, finding: Finding) -> dict[str, Any]:
        task = Task(finding.env, finding.script.task_id)
        return await self._on_one_host("synthesis", number, task, lambda t: synthesis.synthesize(t, finding))

    async def _on_one_host[T](
        self, stage: str, number: int, task: Task, work: Callable[[Trials], Awaitable[T]]
    ) -> T:
        """Trials that the loss of a host cut short would skew the result, so all of them start again."""
        while True:
            host = await self._hosts[task.env].next()
            with suppress(HostLost):
                async with self._trials(stage, number, task, host) as trials:
                    result = await work(trials)
                if not host.failure:
                    return result

    async def _fill(
        self,
        place: str,
        group_id: int,
        task: Task,
        temperature: float,
        write: Callable[[Record], Awaitable[None]],
    ) -> Episode:
        for attempt in range(ATTEMPTS):
            episode = Episode(f"{place}-{attempt}", group_id, *task)
            await self._play(episode, temperature, write)
            if episode.status != "failed":
                break
        return episode

    async def _play(
        self, episode: Episode, temperature: float, write: Callable[[Record], Awaitable[None]]
    ) -> None:
        seeds = random.Random(f"{self._config.run.seed}/{episode.episode_id}")
        play, awaited = self._agents[episode.env].play, activity.FOR_ENVIRONMENT + episode.env
        if episode.env in self._dialogues:
            play, awaited = self._offer, activity.FOR_AGENT
        sample = self._sampler(episode.env, episode.group_id, temperature, seeds)
        sample = self._stopwatch.timed(sample, activity.FOR_GENERATOR, instead_of=awaited)
        write = self._stopwatch.timed(write, activity.FOR_BUFFER, instead_of=awaited)
        with self._stopwatch.doing(awaited):
            async with self._hosts[episode.env].session() as session:
                try:
                    indices = count()
                    async for _ in play(episode, session, sample):
                        await write((episode, next(indices)))
                finally:
                    if episode.status == "running":
                        episode.status, episode.error = "failed", "the episode was abandoned"
                    await write((episode, None))

    async def _offer(self, episode: Episode, session: Session, sample: Sampler) -> AsyncIterator[Turn]:
        """An external agent plays it. A turn is complete only once the calls after it have been seen."""
        play = ExternalEpisode(
            episode, self._dialogues[episode.env], self._agents[episode.env].limits, sample
        )
        try:
            await self.desk.offer(play, await session.reset(episode.task_id))
        except EnvironmentFault as fault:
            episode.status, episode.error = "failed", str(fault)
        for turn in episode.turns:
            yield turn

    @asynccontextmanager
    async def _trials(self, stage: str, number: int, task: Task, host: HostClient) -> AsyncIterator[Trials]:
        """One host holds all of a task's forks, and one generator its prefixes."""
        config, options = self._config, self._config.analysis
        about = self._about[task.env]
        # Copies wait for room while their sources hold it, so under a capacity they could wait for ever.
        forks = Forks(lambda: host.session(uuid.uuid4().hex), about.copies and not about.capacity)
        settings = TrialSettings(
            options.samples, options.max_turn, options.tolerance, options.tokens, prices(config.eval.prices)
        )
        sampler = partial(self._sampler, task.env, -1 - number, options.temperature)
        try:
            async with aclosing(forks):
                yield Trials(
                    task.env,
                    self._agents[task.env],
                    forks,
                    sampler,
                    settings,
                    f"{config.run.seed}/{stage}/{task}",
                )
        finally:
            self._router.forget(-1 - number)

    def _sampler(self, env: str, group_id: int, temperature: float, seeds: random.Random) -> Sampler:
        async def sample(prompt: Prompt, max_tokens: int) -> Sample:
            sampling = Sampling(
                max_tokens, temperature, self._agents[env].chat.stop_ids, seeds.getrandbits(48)
            )
            route = partial(self._router.route, group_id)
            sampled: Sample | str = await (
                self._generators.call(route, "complete", prompt, sampling)
                if self._config.endpoint.url
                else self._generators.use(route, lambda role: role.outbox.call(prompt.ids, sampling))
            )
            if isinstance(sampled, str):
                raise EnvironmentFault(sampled)
            return sampled

        return sample
