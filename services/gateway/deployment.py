"""Runs the gateway on Ray Serve."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray
from ray import serve
from ray.exceptions import RayError
from ray.serve.context import _get_global_client

from elision.rollout.errors import RunError, UsageError
from elision.services.cluster import role_cpus
from elision.services.config.schema import Config
from elision.services.crew import Crew
from elision.services.gateway.app import BURST, Replica
from elision.services.gateway.savings import Shared
from elision.services.listening import token_for

_NAME = "elision-gateway"
_CONCURRENT_CALLS = 100_000
_LOOK_BACK_SECONDS = 11
_QUIET = {"log_level": "ERROR", "enable_access_log": False}
"""A path may hold the token."""


def replicas_wanted(load: Any) -> tuple[float, dict[str, Any]]:
    """Requests come through Serve's proxies on a cluster, and straight to the replicas on one machine."""
    direct = sum(((load.aggregated_metrics or {}).get("open") or {}).values())
    return (load.total_num_requests + direct) / load.config.get_target_ongoing_requests(), {}


def shared_actor(config: Config, **options: Any) -> Any:
    return (
        ray.remote(Shared)
        .options(num_cpus=0, max_restarts=-1, max_concurrency=_CONCURRENT_CALLS, **options)
        .remote(config.gateway)
    )


async def announce(shared: Any, crew: Crew) -> None:
    """Tell the replicas who is in `crew`. Again and again, since the shared actor forgets if it restarts."""
    while True:
        with suppress(RayError):
            await shared.announce.remote(sent := crew.listing())
        await crew.changed(sent)


def replicas(config: Config, replica: type = Replica) -> Any:
    options = config.gateway
    return serve.deployment(
        replica,
        max_ongoing_requests=options.requests_per_replica * BURST,
        max_queued_requests=options.requests_per_replica * BURST,
        ray_actor_options={"num_cpus": role_cpus(config)},
        graceful_shutdown_wait_loop_s=0.2,
        graceful_shutdown_timeout_s=options.timeout_seconds,
        logging_config=_QUIET,
        autoscaling_config={
            "min_replicas": options.min_replicas,
            "max_replicas": options.max_replicas,
            "target_ongoing_requests": options.requests_per_replica,
            "policy": {"policy_function": f"{__name__}:replicas_wanted"},
            "look_back_period_s": _LOOK_BACK_SECONDS,
            "upscale_delay_s": options.scale_seconds,
            "downscale_delay_s": 10 * options.scale_seconds,
        },
    )


def _is_orphaned() -> bool:
    """Serve outlives a command that was killed, and the command's shared actor does not."""
    running = {name: set(about.deployments) for name, about in serve.status().applications.items()}
    owners = ray.util.list_named_actors(all_namespaces=True)
    return running == {_NAME: {Replica.__name__}} and {"name": _NAME, "namespace": _NAME} not in owners


@contextmanager
def running(config: Config, backend: str, *args: Any) -> Iterator[Any]:
    """Yields the shared actor. A cluster's proxies all have one address, so they must not be in use."""
    options = config.gateway
    if config.ray.address and _get_global_client(raise_if_no_controller_running=False):
        if not _is_orphaned():
            raise UsageError(
                "Ray Serve already runs on this cluster: end it with `serve shutdown` if it is unused"
            )
        serve.shutdown()
    shared = shared_actor(config, name=_NAME, namespace=_NAME)
    http = {"host": options.host, "port": options.port}
    if options.certificate:
        http |= {
            "ssl_certfile": options.certificate,
            "ssl_keyfile": options.key_file or options.certificate,
        }
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    try:
        try:
            proxies = "EveryNode" if config.ray.address else "Disabled"
            serve.start(proxies, http, logging_config=_QUIET)
            serve.run(
                replicas(config).bind(
                    config, token_for(options.host, "gateway.host"), shared, backend, *args
                ),
                name=_NAME,
            )
        except RuntimeError as error:
            raise RunError(f"the gateway did not start: {error}") from None
        yield shared
        with suppress(TimeoutError):
            serve.delete(_NAME)  # open requests have a minute to finish
    finally:
        if config.ray.address:  # on a private Ray, Serve ends with it
            serve.shutdown()
