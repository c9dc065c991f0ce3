"""Any environment as a gRPC server of its own, with health checks and reflection."""

import asyncio
from typing import Any

from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from elision.protos import environment_pb2
from elision.protos.environment_pb2_grpc import add_EnvironmentServicer_to_server
from elision.rollout.errors import UsageError
from elision.services import rpc
from elision.services.environments.host import Host
from elision.services.environments.server import EnvironmentServicer

_SERVICE = environment_pb2.DESCRIPTOR.services_by_name["Environment"].full_name


async def start(
    host: Host, address: str, port: int, token: str, tls: rpc.Tls | None = None
) -> tuple[Any, rpc.Endpoint]:
    checks = health.aio.HealthServicer()
    await checks.set(_SERVICE, health_pb2.HealthCheckResponse.SERVING)

    def register(servicer: EnvironmentServicer, server: Any) -> None:
        add_EnvironmentServicer_to_server(servicer, server)
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        reflection.enable_server_reflection([_SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server)

    try:
        return await rpc.serve(register, EnvironmentServicer(host), address, token, port, tls)
    except RuntimeError:
        raise UsageError(f"cannot listen on port {port} of {address}: choose another --port") from None


async def close_abandoned(host: Host, idle_seconds: float) -> None:
    """A caller that dies closes nothing. This goes on until it is cancelled."""
    while True:
        await asyncio.sleep(idle_seconds / 4)
        host.close_idle(idle_seconds)
