"""The gateway as an application in a Serve config, such as a RayService's, where no command stays running."""

import asyncio
from typing import Any

from ray import serve

from elision.rollout.errors import UsageError
from elision.services import listening
from elision.services.cli.serve import plan
from elision.services.config.schema import Config
from elision.services.gateway import backends, deployment
from elision.services.gateway.app import Replica
from elision.services.supervisor import supervise


def build(args: dict[str, Any]) -> Any:
    """`recipe` and `overrides` are as for `elision serve`. The Serve config says where its proxies listen."""
    if unknown := args.keys() - {"recipe", "overrides"}:
        raise UsageError(f"the gateway's args are `recipe` and `overrides`, not `{min(unknown)}`")
    config, *served = plan(args.get("recipe"), ["ray.address=auto", *args.get("overrides", ())])
    _token()
    keeper = serve.deployment(Keeper, ray_actor_options={"num_cpus": 0}).bind(config, *served)
    return deployment.replicas(config, KeptReplica).bind(config, keeper)


def _token() -> str:
    """Each process reads its own, so that it is in no stored config."""
    return listening.token_for("0.0.0.0", "Serve's host")


class Keeper:
    """Owns the generators and the shared actor. Serve replaces it, and then the replicas that used those."""

    async def __init__(self, config: Config, model: str, instructions: str) -> None:  # type: ignore[misc]
        self._parts: asyncio.Future[tuple[Any, ...]] = asyncio.Future()
        self._running = asyncio.create_task(self._run(config, model, instructions))
        either: list[asyncio.Future[Any]] = [self._parts, self._running]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        await self.check_health()

    async def _run(self, config: Config, model: str, instructions: str) -> None:
        async with supervise(config) as supervisor:
            backend, generators = await backends.start(supervisor, model, instructions)
            self._parts.set_result((shared := deployment.shared_actor(config), *backend))
            await (deployment.announce(shared, generators) if generators else asyncio.Future())

    async def parts(self) -> tuple[Any, ...]:
        return await self._parts

    async def check_health(self) -> None:
        if self._running.done():
            self._running.result()


class KeptReplica(Replica):
    async def __init__(self, config: Config, keeper: Any) -> None:  # type: ignore[misc]
        await super().__init__(config, _token(), *await keeper.parts.remote())

    async def check_health(self) -> None:
        await self._shared.totals()
