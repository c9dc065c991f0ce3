"""Where a server of ours may listen, and with what token."""

import ipaddress
import os
import socket
import ssl

from elision.rollout.errors import UsageError
from elision.services.config.schema import Gateway

TOKEN_VARIABLE = "ELISION_TOKEN"


def token_for(address: str, option: str) -> str:
    try:
        local = ipaddress.ip_address(address).is_loopback
    except ValueError:
        raise UsageError(f"{option} must be an IP address, such as 127.0.0.1, not '{address}'") from None
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token or local):
        raise UsageError(f"a server on {address} needs a token: put one in the variable {TOKEN_VARIABLE}")
    return token


def check_certificate(certificate: str | None, key: str | None, option: str) -> None:
    if key and not certificate:
        raise UsageError(f"a private key needs its certificate: set {option}")
    try:
        if certificate:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise UsageError(
            f"{option} {certificate} is not a PEM certificate with its unencrypted key: {error}"
        ) from None


def listen(address: str, port: int, shared: bool = False) -> socket.socket:
    if not 0 <= port < 2**16:
        raise UsageError(f"a port must be from 0 to 65535, not {port}")
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        return socket.create_server((address, port), family=family, reuse_port=shared)
    except OSError as error:
        raise UsageError(
            f"cannot listen on port {port} of {address}: {os.strerror(error.errno or 0)}"
        ) from None


def url(options: Gateway) -> str:
    host = f"[{options.host}]" if ":" in options.host else options.host
    return f"{'https' if options.certificate else 'http'}://{host}:{options.port}"
