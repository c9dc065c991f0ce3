import contextlib
from types import SimpleNamespace

import pytest

from elision.protos.host_pb2_grpc import add_HostServicer_to_server
from elision.services import rpc
from elision.services.config.schema import Env
from elision.services.environments.client import HostClient
from elision.services.environments.host import Host
from elision.services.environments.server import HostServicer


@pytest.fixture
async def hosted(tmp_path):
    """Starts a host with its real worker process, and a client that reaches it over gRPC."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(name="Moody", options=None, stall=120, **keys):
            options = ({"folder": str(tmp_path)} if name == "Moody" else {}) | (options or {})
            env = Env(name if ":" in name else f"tests.environments:{name}", options, **keys)
            host = await stack.enter_async_context(Host.running(env, 60))
            server, endpoint = await rpc.serve(
                add_HostServicer_to_server, HostServicer(host), "127.0.0.1", "t"
            )
            stack.push_async_callback(server.stop, None)
            stack.push_async_callback((client := HostClient(endpoint, stall)).close)

            async def play(task_id, *actions):
                async with client.session(task_id) as session:
                    await session.reset(task_id)
                    return [await session.step(action, False) for action in actions]

            return SimpleNamespace(host=host, client=client, endpoint=endpoint, play=play)

        yield start


@pytest.fixture
def events(tmp_path):
    return lambda: (tmp_path / "events").read_text().splitlines()
