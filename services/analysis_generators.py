"""Gives the learner's GPUs, which are idle during the analysis, to additional generators."""

import math

from elision.services import progress
from elision.services.config.schema import Config
from elision.services.crew import Crew
from elision.services.supervisor import Supervisor
from elision.services.waits import Changes

_EPSILON = 1e-9


def count_extra_generators(config: Config) -> int:
    """Return how many generators fit in the GPUs of the learner's ranks."""
    learner, generator_gpus = config.learner, config.generator.gpus
    if config.endpoint.url or not generator_gpus:
        return 0
    if generator_gpus < 1:  # Ray does not split a fraction across GPUs
        return learner.ranks * math.floor(learner.gpus / generator_gpus + _EPSILON)
    return learner.ranks * math.floor(learner.gpus) // int(generator_gpus)


def get_extra_resources(config: Config) -> dict[str, float] | None:
    """Return the learner's custom resources for one generator's GPUs, which select the learner's nodes."""
    if not config.ray.address:
        return None
    scale = config.generator.gpus / config.learner.gpus
    amounts = {name: amount * scale for name, amount in config.learner.resources.items()}
    # Ray accepts a fraction only below 1.
    return {name: amount if amount < 1 else math.floor(amount) for name, amount in amounts.items()}


def add_extra_generators(generators: Crew, supervisor: Supervisor, count: int) -> None:
    """Add `count` generators. Call this once one serves, so that the required ones are scheduled first.

    Nothing waits for an extra generator: without free resources it stays pending.
    """
    required_count = len(generators.staying)
    generators.resize(required_count + count)
    supervisor.spawn(_shrink_on_start_failures(generators, supervisor.changes, required_count))


async def _shrink_on_start_failures(generators: Crew, changes: Changes, required_count: int) -> None:
    """Cancel the replacement of a generator that never started, or it could exhaust `run.max_restarts`."""
    while len(members := generators.staying) > required_count:
        await changes.until(lambda: generators.staying != members)
        failures = sum(member.role.is_lost and not member.role.started for member in members)
        if failures:
            generators.resize(max(len(members) - failures, required_count))
            progress.say(f"A generator did not start, so the analysis uses {len(generators.staying)} at most")
