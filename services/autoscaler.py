"""Resizes the crews during RL. A role that waits for room is the demand that Ray's own autoscaler sees."""

import asyncio
from collections.abc import Callable
from statistics import fmean

from elision.services import progress
from elision.services.config.schema import environments
from elision.services.crew import Crew
from elision.services.roles import PULSE_SECONDS
from elision.services.rollout_pool import RolloutPool
from elision.services.scaling import Sizer, Window

_LOOKS_PER_PULSE = 10


async def autoscale(pool: RolloutPool, buffer: Crew, is_waiting: Callable[[], bool | None]) -> None:
    """`is_waiting` says whether the learner waits for a batch, or None while that tells nothing."""
    config = pool.supervisor.config
    bounds = {
        pool.hosts[label]: (env.hosts, env.max_hosts) for label, env in environments(config.env).items()
    }
    bounds[pool.generators.crew] = config.generator.replicas, config.generator.max_replicas
    bounds[pool.workers] = config.rollout.workers, config.rollout.max_workers
    sizers = {crew: Sizer(least, most) for crew, (least, most) in bounds.items() if most and most > least}
    while sizers:
        looks: dict[Crew, list[Window]] = {crew: [] for crew in sizers}
        for _ in range(round(config.run.scale_seconds / PULSE_SECONDS * _LOOKS_PER_PULSE)):
            await asyncio.sleep(PULSE_SECONDS / _LOOKS_PER_PULSE)
            while (waiting := is_waiting()) is None:
                await asyncio.sleep(PULSE_SECONDS)
            for crew, seen in looks.items():
                seen.append(Window(waiting, _load(buffer), _load(crew)))
        for crew, seen in looks.items():
            size, window = len(crew.staying), Window(*map(fmean, zip(*seen, strict=True)))
            wanted = sizers[crew].decide(size, window)
            # Until the last that were asked for are at work, more would be a guess.
            if wanted < size or (wanted > size and all(member.role.started for member in crew.staying)):
                progress.say(f"Going from {size} to {wanted}: {crew.title}")
                pool.supervisor.log(
                    "scaled", crew.title, size=wanted, **{k: round(v, 3) for k, v in window._asdict().items()}
                )
                crew.resize(wanted)


def _load(crew: Crew) -> float:
    return fmean([min(member.role.pulse.work.load, 1) for member in crew.open if member.role.pulse] or [0])
