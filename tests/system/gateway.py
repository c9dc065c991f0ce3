import contextlib
import json
import urllib.request

from tests.provider import free_port
from tests.system.command import Command

TOKEN = "gateway-token-7c1"


@contextlib.contextmanager
def serving(*arguments):
    port = free_port()
    with Command("serve", *arguments, f"gateway.port={port}", "--json") as command:
        command.until(lambda: "Serving at" in command.log())
        command.url = f"http://127.0.0.1:{port}"
        yield command
        command.process.terminate()
        command.finish()


def call(url, body=None, headers=(), timeout=60):
    """On a new connection, which any replica may take. Returns the status, the headers and the bytes."""
    data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
    try:
        response = urllib.request.urlopen(urllib.request.Request(url, data, dict(headers)), timeout=timeout)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.headers, response.read()
