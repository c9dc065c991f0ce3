"""gRPC servers and channels between roles, with a token, a limit on message size, and TLS."""

import hmac
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import grpc

MAX_MESSAGE_BYTES = 256 << 20
_HEALTH_CHECK = "/grpc.health.v1.Health/Check"  # Kubernetes probes carry no token
_OPTIONS = [
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.enable_http_proxy", 0),  # roles reach each other directly
    ("grpc.so_reuseport", 0),
    # Every episode in flight may call at once, and by default a server cancels calls past 1,000 waiting.
    ("grpc.server.max_pending_requests", 1 << 16),
    ("grpc.server.max_pending_requests_hard_limit", 1 << 16),
    # A peer that is cut off never hangs up. gRPC's own threads answer these, however busy Python is.
    ("grpc.keepalive_time_ms", 5_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 1_000),
]


class Tls(NamedTuple):
    """In PEM. With an `authority`, a server admits only clients whose certificates that has signed."""

    certificate: bytes
    key: bytes
    authority: bytes | None = None


def _cluster_tls() -> Tls | None:
    """Roles encrypt whenever Ray does, with their node's certificate."""
    if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
        return None
    names = ("RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY", "RAY_TLS_CA_CERT")
    return Tls(*(Path(os.environ[name]).read_bytes() for name in names))


@dataclass(frozen=True)
class Endpoint:
    address: str
    token: str = field(repr=False)

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return (("authorization", f"Bearer {self.token}"),) if self.token else ()

    def channel(self) -> Any:
        if tls := _cluster_tls():
            credentials = grpc.ssl_channel_credentials(tls.authority, tls.key, tls.certificate)
            return grpc.aio.secure_channel(self.address, credentials, _OPTIONS)
        return grpc.aio.insecure_channel(self.address, _OPTIONS)


class _RequireToken(grpc.aio.ServerInterceptor):  # type: ignore[misc]
    def __init__(self, token: str) -> None:
        self._expected = f"Bearer {token}".encode()

    async def intercept_service(self, continuation: Any, details: Any) -> Any:
        given = dict(details.invocation_metadata).get("authorization", "")
        if hmac.compare_digest(given.encode(), self._expected) or details.method == _HEALTH_CHECK:
            return await continuation(details)

        async def refuse(requests: Any, context: Any) -> None:
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "this call needs the server's token")

        return grpc.stream_stream_rpc_method_handler(refuse)


async def serve(
    register: Callable[[Any, Any], None],
    servicer: Any,
    host: str,
    token: str,
    port: int = 0,
    tls: Tls | None = None,
) -> tuple[Any, Endpoint]:
    """Start a server, by default on a free port of `host`."""
    server = grpc.aio.server(interceptors=[_RequireToken(token)] if token else [], options=_OPTIONS)
    register(servicer, server)
    host = f"[{host}]" if ":" in host else host
    if tls:
        credentials = grpc.ssl_server_credentials(
            [(tls.key, tls.certificate)], tls.authority, bool(tls.authority)
        )
        port = server.add_secure_port(f"{host}:{port}", credentials)
    else:
        port = server.add_insecure_port(f"{host}:{port}")
    await server.start()
    return server, Endpoint(f"{host}:{port}", token)


async def serve_role(register: Callable[[Any, Any], None], servicer: Any, token: str) -> tuple[Any, Endpoint]:
    from ray.util import get_node_ip_address  # environments' processes use this module, and need no Ray

    return await serve(register, servicer, get_node_ip_address(), token, tls=_cluster_tls())
