"""The role that hosts an environment."""

from elision.protos.host_pb2_grpc import add_HostServicer_to_server
from elision.rollout.envs.environment import EnvironmentFault
from elision.rollout.envs.instance import Demonstration, Description
from elision.services import rpc
from elision.services.actor import Work
from elision.services.config.schema import Config, environments
from elision.services.environments.host import Host
from elision.services.environments.server import HostServicer


class HostRole:
    def __init__(self, config: Config, label: str) -> None:
        self._env, self._seconds = environments(config.env)[label], config.run.stall_seconds
        self._host: Host | None = None

    async def start(self, token: str) -> rpc.Endpoint:
        await (host := Host(self._env, self._seconds)).start()
        self._host = host
        self._server, endpoint = await rpc.serve_role(add_HostServicer_to_server, HostServicer(host), token)
        return endpoint

    def work(self) -> Work:
        if not (host := self._host):
            return Work()
        return Work(host.episodes, host.is_awaited, doing=host.stopwatch.lap(), cpu=host.cpu())

    async def describe(self) -> Description:
        assert self._host
        return self._host.description

    async def demonstrate(self, task_id: str, max_turns: int) -> Demonstration | str:
        """The expert's episode, or else what went wrong."""
        assert self._host
        try:
            return await self._host.demonstrate(task_id, max_turns)
        except EnvironmentFault as fault:
            return str(fault)

    async def close(self) -> None:
        if self._host:
            await self._host.stop()
