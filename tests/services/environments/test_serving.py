import asyncio

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from elision.protos.environment_pb2_grpc import add_EnvironmentServicer_to_server
from elision.rollout import envs
from elision.rollout.envs.environment import ActionFault, Busy, EnvironmentFault
from elision.rollout.errors import UsageError
from elision.services import listening, rpc
from elision.services.config.schema import Env
from elision.services.environments import serving
from elision.services.environments.check import check
from elision.services.environments.server import EnvironmentServicer
from tests.certificates import write_certificate


@pytest.fixture
async def served(hosted):
    servers = []

    async def start(name, token="", servicer=None, options=None):
        host = (await hosted(name, options)).host
        if servicer:
            started = await rpc.serve(add_EnvironmentServicer_to_server, servicer(host), "127.0.0.1", token)
        else:
            started = await serving.start(host, "127.0.0.1", 0, token)
        servers.append(started[0])
        return started[1].address

    yield start
    for server in servers:
        await server.stop(None)


async def test_a_served_environment_passes_every_check_by_its_url(served):
    findings = await check(Env(f"grpc://{await served('Echo', 'secret')}", {"token": "secret"}), [], 60)
    assert {finding.verdict for finding in findings} == {"ok"}
    assert findings[-1].check == "protocol"


async def test_health_needs_no_token_and_the_rest_does(served):
    address = await served("Echo", "secret")
    [finding] = await check(Env(f"grpc://{address}"), [], 60)
    assert "UNAUTHENTICATED" in finding.message
    async with grpc.aio.insecure_channel(address) as channel:
        request = health_pb2.HealthCheckRequest(service="elision.v1.Environment")
        reply = await health_pb2_grpc.HealthStub(channel).Check(request)
    assert reply.status == health_pb2.HealthCheckResponse.SERVING


async def test_reflection_describes_the_service(served):
    with grpc.insecure_channel(await served("Echo")) as channel:
        find = ProtoReflectionDescriptorDatabase(channel).FindFileContainingSymbol
        file = await asyncio.to_thread(find, "elision.v1.Environment")
    assert "Step" in [method.name for method in file.service[0].method]


async def test_a_step_whose_reply_is_lost_is_sent_again_and_applied_once(served, hosted, events):
    class Lossy(EnvironmentServicer):
        lost = False

        async def Step(self, request, context):
            reply = await super().Step(request, context)
            self.lost = not self.lost
            if self.lost:
                await context.abort(grpc.StatusCode.UNAVAILABLE, "lost")
            return reply

    steps = await (await hosted(f"grpc://{await served('Moody', servicer=Lossy)}")).play("train-0", "a", "b")
    assert steps[-1].observation == "train-0 step 2"
    assert events()[:3] == ["reset train-0", "a train-0", "b train-0"]


async def test_the_check_finds_a_server_that_ignores_step_numbers(served):
    class Careless(EnvironmentServicer):
        async def Step(self, request, context):
            request.number = self._host._episodes[request.episode_id].number + 1
            return await super().Step(request, context)

    findings = await check(Env(f"grpc://{await served('Echo', servicer=Careless)}"), [], 60)
    assert [finding.check for finding in findings if finding.verdict != "ok"] == ["protocol"]


async def test_blame_crosses_the_wire(served, hosted):
    remote = await hosted(f"grpc://{await served('Moody')}")
    async with remote.client.session("sound") as session:
        await session.reset("train-0")
        await session.step("a", False)
    await remote.play("train-1", *"abcd")
    with pytest.raises(ActionFault, match="ZeroDivisionError"):
        await remote.play("train-2", "raise")
    with pytest.raises(EnvironmentFault, match="not nan") as caught:
        await remote.play("train-3", "nan")
    assert caught.type is EnvironmentFault


async def test_a_full_server_says_so_and_its_callers_wait_their_turn(served, hosted):
    url = f"grpc://{await served('Moody', options={'capacity': 1})}"
    first, second = await hosted(url), await hosted(url)
    async with first.client.session("held") as held:
        await held.reset("train-0")
        with pytest.raises(Busy):
            await asyncio.to_thread(lambda: envs.create(url, {}).reset("train-1"))
        waiting = asyncio.create_task(second.play("train-1", "a"))
    assert (await waiting)[0].observation == "train-1 step 1"


def test_any_address_but_loopback_needs_a_token(monkeypatch):
    monkeypatch.delenv("ELISION_TOKEN", raising=False)
    assert listening.token_for("127.0.0.1", "--host") == listening.token_for("::1", "--host") == ""
    with pytest.raises(UsageError, match="needs a token"):
        listening.token_for("0.0.0.0", "--host")
    monkeypatch.setenv("ELISION_TOKEN", "secret")
    assert listening.token_for("0.0.0.0", "--host") == "secret"


async def test_tls_needs_a_certificate_that_the_client_trusts(hosted, tmp_path):
    certificate, key = write_certificate(tmp_path)
    tls = rpc.Tls(certificate.read_bytes(), key.read_bytes())
    server, endpoint = await serving.start((await hosted("Echo")).host, "127.0.0.1", 0, "", tls)

    async def describe(scheme, **options):
        return (await asyncio.to_thread(envs.create, f"{scheme}://{endpoint.address}", options)).instructions

    assert await describe("grpcs", authority=str(certificate)) == "Say the word."
    with pytest.raises(UsageError, match="no environment answers"):
        await describe("grpcs")
    await server.stop(None)
    with pytest.raises(UsageError, match="not a PEM certificate with its unencrypted key"):
        listening.check_certificate(str(certificate), None, "--certificate")
