"""Starts what stands behind a gateway that is not a run's."""

import asyncio
import os
from typing import Any

from elision.services.crew import Crew
from elision.services.diet.reflector import KEY_VARIABLE
from elision.services.generator_pool import GeneratorPool
from elision.services.supervisor import Supervisor

_SOUND_SECONDS = 60


async def start(supervisor: Supervisor, model: str, instructions: str) -> tuple[tuple[Any, ...], Crew | None]:
    """The name and the arguments of the replicas' backend, and its generators if it has any."""
    if not model:
        return ("proxy:Proxy", os.environ.get(KEY_VARIABLE, "").strip()), None
    generators = GeneratorPool(supervisor)
    template = await generators.serve(model)
    supervisor.spawn(_count_time_as_work(supervisor))
    return ("model:Model", template, instructions), generators.crew


async def _count_time_as_work(supervisor: Supervisor) -> None:
    """A generator that has lasted a while is not one that keeps dying."""
    while True:
        await asyncio.sleep(_SOUND_SECONDS)
        supervisor.work_done += 1
