"""The generators, and the weights that each must hold before it serves."""

import asyncio
import os
from collections.abc import Callable
from typing import Any

from elision.rollout.chat import Template
from elision.rollout.errors import UsageError
from elision.rollout.generators.weights import Manifest, WeightPushError, WeightsGone
from elision.services.cluster import needs
from elision.services.crew import Crew, Member
from elision.services.roles import PULSE_SECONDS, Role
from elision.services.supervisor import Supervisor
from elision.services.waits import stall_deadline

KEY_VARIABLE = "ELISION_ENDPOINT_KEY"


class GeneratorPool:
    """Where weights are `pushed`, a new generator must match perturbed ones, and then the current ones."""

    def __init__(self, supervisor: Supervisor, pushed: bool = False) -> None:
        self._config = config = supervisor.config
        self._changes, self._pushed = supervisor.changes, pushed
        self.paused_seconds = 0.0
        """The longest that a generator stood still for the last push."""
        self._model = ""
        self._template: Template | None = None
        self._perturbed: Manifest | None = None
        self._current: Manifest | None = None
        self._holds: dict[Member, int] = {}
        self._cpu_sharers = config.generator.replicas
        if config.endpoint.url:
            size, role, options = 1, "endpoint_role:EndpointRole", needs(config, config.rollout)
        else:
            size, role = config.generator.replicas, "generator_role:GeneratorRole"
            options = needs(config, config.generator)
        self._gpu_gib: float | None = None
        self.extra_resources: dict[str, float] | None = None
        """The custom resources that generators beyond `generator.replicas` request, if those differ."""
        self._extra_names: set[str] = set()
        # Generators that were scheduled first could fill one GPU together, and leave a rank without one.
        self._follows_learner = bool(pushed and config.learner.gpus % 1)
        self.crew = Crew(
            supervisor,
            "generator {}",
            0 if self._follows_learner else size,
            lambda name: Role(name, role, config, **options | self._choose_placement(name)),
            self._start,
            self._follow,
            closes=True,
        )

    def _choose_placement(self, name: str) -> dict[str, Any]:
        """Return the actor options that override the usual ones for the new generator `name`."""
        if self.extra_resources is None:
            return {}
        regular_count = sum(member.role.name not in self._extra_names for member in self.crew.staying)
        if regular_count < self._config.generator.replicas:
            return {}
        self._extra_names.add(name)
        return {"resources": self.extra_resources}

    def on_learner_scheduled(self) -> None:
        """Start the generators that share the learner's GPUs."""
        if self._follows_learner:
            self.crew.resize(max(len(self.crew.staying), self._config.generator.replicas))

    async def wait_for_gpu_gib(self) -> float:
        """Return the total memory of a generator's GPU, which is known before it loads a model."""
        async with stall_deadline(self._config.run.stall_seconds, "no generator started"):
            return await self._changes.until(lambda: self._gpu_gib)

    async def serve(self, model: str) -> Template:
        self._model = model
        self._changes.notify()
        async with stall_deadline(self._config.run.stall_seconds, "no generator started"):
            return await self.template()

    async def template(self) -> Template:
        return await self._changes.until(lambda: self._template)

    def test_with(self, perturbed: Manifest) -> None:
        self._perturbed = perturbed
        self._changes.notify()

    def forget_weights(self) -> None:
        """They end with the learner that exported them. Generators keep what they hold."""
        self._perturbed = self._current = None

    async def push(self, manifest: Manifest) -> None:
        """Returns once every generator that serves holds this version, as all that join later will."""
        self._current, self.paused_seconds = manifest, 0.0
        self._changes.notify()
        await self._changes.until(
            lambda: all(held == manifest.version or m.role.is_lost for m, held in self._holds.items())
        )

    async def share_cpus(self, others: int) -> int:
        """With this many other roles. Returns how many that makes."""
        self._cpu_sharers = self._config.generator.replicas + others
        await self.crew.tell("share_cpus", self._cpu_sharers)
        return self._cpu_sharers

    async def _start(self, member: Member) -> Role:
        config, role = self._config, member.role
        await role.build(config, *([os.environ.get(KEY_VARIABLE, "")] if config.endpoint.url else []))
        if self._pushed and config.generator.gpus:
            self._gpu_gib = await role.call("get_gpu_gib")
            self._changes.notify()
        self._template = await role.call("start", await self._changes.until(lambda: self._model))
        self._changes.notify()
        if self._pushed:
            await self._load(role, lambda: self._perturbed)
            version = await self._load(role, lambda: self._current)
            # From here on a push waits for it, or it could chase the learner for ever.
            self._holds = {m: held for m, held in self._holds.items() if not m.role.is_lost} | {
                member: version
            }
            while True:
                await role.call("share_cpus", sharers := self._cpu_sharers)
                await self._changes.until(lambda: self._current)
                if sharers == self._cpu_sharers and not self._lags(member):
                    break
                await self._catch_up(member)
        return role

    async def _follow(self, member: Member) -> None:
        while True:
            await self._changes.until(lambda: self._lags(member))
            await self._catch_up(member)

    def _lags(self, member: Member) -> bool:
        return bool(self._current and self._holds.get(member) != self._current.version)

    async def _catch_up(self, member: Member) -> None:
        if self._lags(member):
            self._holds[member] = await self._load(member.role, lambda: self._current)
        self._changes.notify()

    async def _load(self, role: Role, newest: Callable[[], Manifest | None]) -> int:
        """Weights that went with a lost learner are replaced by its successor's."""
        failures = 0
        while True:
            manifest = await self._changes.until(newest)
            try:
                paused = await role.call("push", manifest)
            except WeightPushError as error:
                if role.started:
                    raise role.stop(f"failed: {error}") from None
                # The crew ends the run if no generator has ever started, and otherwise replaces this one.
                raise UsageError(f"{role.name} failed its first weight update: {error}") from None
            except WeightsGone as error:
                if (failures := failures + 1) * PULSE_SECONDS > 3 * self._config.run.silence_seconds:
                    raise role.stop(f"cannot fetch the weights: {error}") from None
                await asyncio.sleep(PULSE_SECONDS)
            else:
                if role.started:
                    self.paused_seconds = max(self.paused_seconds, paused)
                return manifest.version
