"""A run on several nodes, with TLS: one is cut off, one joins, and one is drained."""

import json

from tests.certificates import write_certificate
from tests.recovery.cluster import Cluster, Network
from tests.recovery.watch import Watch

SECTIONS = ("learner", "generator", "rollout", "env")
STEPS = 72

# Asks each port that a role on this node has opened, with the node's certificate and without the run's token.
PROBE = """
import asyncio, json, grpc, psutil
from elision.services.rpc import Endpoint

async def ask(channel, method):
    try:
        await channel.unary_unary(method)(b"", timeout=5)
    except grpc.RpcError as error:
        return f"{error.code().name}: {error.details()}"

async def main():
    found = {}
    for role, pid in PIDS.items():
        for c in psutil.Process(pid).net_connections():
            if c.status == "LISTEN":
                address = f"{HOST}:{c.laddr.port}"
                channels = Endpoint(address, "").channel(), grpc.aio.insecure_channel(address)
                method = "/elision.v1.Buffer/Take" if role == "buffer" else "/elision.v1.Host/Exchange"
                found.setdefault(role, []).append([await ask(channel, method) for channel in channels])
    print(json.dumps(found))

asyncio.run(main())
"""


def test_a_run_outlasts_its_nodes(train, tmp_path):
    (slow := tmp_path / "slow").touch()
    certificate, key = map(str, write_certificate(tmp_path, *map(Network.address, range(1, 5))))
    tls = {"RAY_TLS_SERVER_CERT": certificate, "RAY_TLS_SERVER_KEY": key, "RAY_TLS_CA_CERT": certificate}
    keys = [f"{section}.resources.{section}=1" for section in (*SECTIONS, "buffer")]
    keys += ["learner.ranks=2", f"run.steps={STEPS}", "run.checkpoint_every=4", "run.keep_weights=1"]
    keys += ["env.options.delay=2", f"env.options.slow_while={slow}", "model.dtype=bfloat16"]
    run = Watch(tmp_path / "run")
    with Network() as network, Cluster(network.address(1), RAY_USE_TLS="1", **tls) as cluster:
        hosts = {number: network.host(number) for number in range(1, 5)}

        def node(number, *resources):
            offer = f"--resources={json.dumps(dict.fromkeys(resources, 1))}"
            return cluster.start_node(network.address(number), offer, inside=hosts[number])

        cluster.start_head(f"--resources={json.dumps({'learner': 1})}", inside=hosts[1])
        node(2, *SECTIONS, "buffer")
        with cluster.elision(*train, *keys, inside=hosts[1]) as command:
            run.more_steps(command, 5)
            pids = {role: run.process(role).pid for role in ("buffer", "host")}
            probe = f"PIDS, HOST = {pids}, '{network.address(2)}'{PROBE}"
            for answers in json.loads(cluster.python(probe, hosts[2])).values():
                assert "UNAUTHENTICATED: this call needs the server's token" in [
                    secure for secure, _ in answers
                ]
                assert all(plain.startswith("UNAVAILABLE") for _, plain in answers)

            spare = node(3, *SECTIONS[1:], "buffer")
            network.cut_off(2)  # with every role on it, but for one rank
            command.until(lambda: "goes on with 1 of its 2 ranks" in command.log())
            command.until(lambda: len(run.events("started", "generator")) == 2)
            run.more_steps(command, 5)
            lost = [event["role"] for event in run.events("lost")]
            assert {role.split()[0] for role in lost} >= {"learner", "generator", "rollout", "host"}

            node(4, *SECTIONS, "buffer")
            command.until(lambda: len(run.events("started", "learner")) == 5)
            run.more_steps(command, 1)
            dropped = run.books()["dropped"]
            ended = len(run.events("ended"))
            spare.process.terminate()  # which Ray takes as a notice to drain the node
            command.until(lambda: len(run.events("ended")) >= ended + 4)
            slow.unlink()
            command.finish()
    assert [event["role"] for event in run.events("lost")] == lost
    assert run.books()["dropped"] == dropped
    run.assert_complete(STEPS)
