"""`elision serve`."""

import asyncio
import os
import signal
from argparse import Namespace
from typing import Any

from elision.rollout import envs
from elision.rollout.errors import Interrupted, UsageError
from elision.services import cluster, listening, preflight, progress
from elision.services.cli.outcome import Outcome
from elision.services.config.load import load
from elision.services.config.schema import Config, Endpoint
from elision.services.model_files import get_revision
from elision.services.stages import models

_LAST_CALL_SECONDS = 3


def serve(arguments: Namespace) -> Outcome:
    recipe, overrides = arguments.recipe, arguments.overrides
    if recipe and "=" in recipe and not os.path.isfile(recipe):  # noqa: PTH113
        recipe, overrides = None, [recipe, *overrides]
    config, model, instructions = plan(recipe, overrides)
    preflight.check_gateway(config)
    cluster.prepare(config, learner=False)
    with cluster.connect(config, learner=False):
        totals = asyncio.run(_serve(config, model, instructions))
    return Outcome(totals, "{requests} requests, with {input:.3f} of their input tokens".format_map(totals))


async def _serve(config: Config, model: str, instructions: str) -> dict[str, Any]:
    from ray.exceptions import RayError  # slow to import, so it follows the checks

    from elision.services.gateway import backends, deployment
    from elision.services.supervisor import supervise

    async with supervise(config) as supervisor:
        backend, generators = await backends.start(supervisor, model, instructions)
        gateway = deployment.running(config, *backend)
        shared = await asyncio.to_thread(supervisor.cleanup.enter_context, gateway)
        if generators:
            supervisor.spawn(deployment.announce(shared, generators))
        await _until_a_signal(f"Serving at {listening.url(config.gateway)}. For OpenAI clients, add /v1")
        try:
            return dict(await asyncio.wait_for(shared.totals.remote(), _LAST_CALL_SECONDS))
        except RayError, TimeoutError:  # the signal went to Ray's processes too
            raise Interrupted from None


async def _until_a_signal(greeting: str) -> None:
    asked, loop = asyncio.Event(), asyncio.get_running_loop()
    numbers = (signal.SIGINT, signal.SIGTERM)
    usual = [signal.signal(number, lambda *_: loop.call_soon_threadsafe(asked.set)) for number in numbers]
    try:
        progress.say(greeting)
        while not asked.is_set():
            await asyncio.sleep(0.2)  # Python runs a handler only when its main thread wakes
    finally:
        for number, handler in zip(numbers, usual, strict=True):
            signal.signal(number, handler)


def plan(recipe: str | None, overrides: list[str]) -> tuple[Config, str, str]:
    """The config, the model if one is served, and what training said about its environment."""
    config, named = load(recipe, overrides, needs_model=False), models.names(overrides)
    config.endpoint = Endpoint()
    if config.gateway.upstream:
        config.generator.gpus = 0
        preflight.check_diet(config.diet)
        return config, "", ""
    if not (recipe or named & {"model.path", "run.dir"}):
        raise UsageError(
            "there is nothing to serve: set gateway.upstream to a provider's URL, or name a recipe"
        )
    if "run.dir" in named and "model.path" not in named:
        config.model.path = None
    model = models.choose(config, named)
    preflight.check_engine(config)
    preflight.check_model(model, config.rollout.max_context, get_revision(model, config.model))
    known = (recipe or "env.name" in named) and not (config.env.mix or config.env.runtime_env)
    return config, model, envs.resolve(config.env.name)[0].instructions if known else ""
