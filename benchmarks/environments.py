"""Times one environment host: on a trivial environment, and on TextCraft beside AgentGym's server.

Both TextCraft sides play whole episodes of 20 steps, from their start to their close, with the same number
at once and the same rule for choosing actions. Each server has a process of its own, and the one client
process shares the machine with it. AgentGym runs as its launcher runs it, in one uvicorn worker, here with
uvloop and httptools and without logs. It is timed at several concurrencies, and the best counts.
"""

import asyncio
import contextlib
import json
import multiprocessing
import os
import re
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path

import aiohttp
import psutil

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks import harness
from elision.protos.host_pb2_grpc import add_HostServicer_to_server
from elision.rollout.envs import Environment, Step
from elision.services import rpc
from elision.services.config.schema import Env
from elision.services.environments.client import HostClient
from elision.services.environments.host import Host
from elision.services.environments.server import HostServicer

AGENTGYM = "https://github.com/WooooDyy/AgentGym"
STEPS = 20
CONCURRENCIES = (16, 64, 256)


class Trivial(Environment):
    def tasks(self, split):
        return [split]

    def reset(self, task_id):
        return task_id

    def step(self, action):
        return Step(action)


def serve_ours(name, pipe):
    async def run():
        async with Host.running(Env(name), 60) as host:
            _server, endpoint = await rpc.serve(
                add_HostServicer_to_server, HostServicer(host), "127.0.0.1", "token"
            )
            pipe.send((endpoint, host.description.train))
            await asyncio.to_thread(pipe.recv)

    asyncio.run(run())


@contextlib.asynccontextmanager
async def ours(name):
    """Gives a function that opens episode N, and the server's process."""
    context = multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe()
    (process := context.Process(target=serve_ours, args=(name, theirs))).start()
    endpoint, tasks = pipe.recv()
    client = HostClient(endpoint, 60)

    @contextlib.asynccontextmanager
    async def episode(number):
        async with client.session(os.urandom(8).hex()) as session:

            async def step(action):
                return (await session.step(action, False)).observation

            yield await session.reset(tasks[number % len(tasks)]), step

    try:
        yield episode, psutil.Process(process.pid)
    finally:
        await client.close()
        pipe.send(None)
        process.join()


def install_peer(source):
    python = harness.peer_python("agentgym", "fastapi", "uvicorn[standard]", "gymnasium")
    if not source and not (source := harness.ROOT / "build/peers/agentgym-source").exists():
        subprocess.run(["git", "clone", "--quiet", "--depth=1", AGENTGYM, source], check=True)
    return python, source / "agentenv-textcraft"


@contextlib.asynccontextmanager
async def agentgym(python, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --log-level warning --timeout-keep-alive 600"
    command = [python, "-m", "uvicorn", "agentenv_textcraft:app", *options.split()]
    server = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    url, connector = f"http://127.0.0.1:{port}", aiohttp.TCPConnector(limit=0)
    try:
        async with aiohttp.ClientSession(url, connector=connector) as http:

            async def post(path, **body):
                async with http.post(path, json=body) as reply:
                    return await reply.json()

            @contextlib.asynccontextmanager
            async def episode(number):
                async def step(action):
                    return (await post("/step", id=created, action=action))["observation"]

                created = (await post("/create"))["id"]
                yield (await post("/reset", id=created, data_idx=number))["observation"], step
                await post("/close", id=created)

            while server.poll() is None:
                with contextlib.suppress(aiohttp.ClientConnectionError):
                    await post("/create")
                    break
                await asyncio.sleep(0.2)
            yield episode, url
    finally:
        server.terminate()
        server.wait()


def crafting(task):
    """Gets ingredients, tries commands and looks in the inventory, but never crafts the goal."""
    goal = task.rpartition("Goal: craft ")[2].rstrip(".")
    commands = [line for line in task.splitlines() if line.startswith("craft ")]
    actions = []
    for command in commands:
        actions += [f"get {part}" for part in command.partition(" using ")[2].split(", ")]
        actions += (
            ["inventory"]
            if re.match(rf"craft \d+ {re.escape(goal)} using", command)
            else [command, "inventory"]
        )
    return (actions * STEPS)[:STEPS]


async def steps_per_second(episode, at_once, episodes, choose, gather=None):
    numbers = iter(range(episodes))

    async def play():
        for number in numbers:
            async with episode(number) as (task, step):
                if gather:
                    await gather()
                for action in choose(task):
                    if not await step(action):
                        raise SystemExit(f"no observation for {action}")

    start = time.perf_counter()
    await asyncio.gather(*(play() for _ in range(at_once)))
    return episodes * STEPS / (time.perf_counter() - start)


async def trivial(episodes, repeats):
    """No episode steps until all are open."""
    async with ours(f"{Path(__file__).stem}:Trivial") as (episode, process):
        everyone, memory = asyncio.Barrier(episodes), []

        async def gather():
            if not await everyone.wait():
                memory.append(sum(p.memory_info().rss for p in (process, *process.children())))

        rates = [
            await steps_per_second(episode, episodes, episodes, lambda _: ["act"] * STEPS, gather)
            for _ in range(1 + repeats)
        ]
    rate, megabytes = round(statistics.median(rates[1:])), round(max(memory) / 1e6)
    return {"concurrent_episodes": episodes, "steps_per_second": rate, "host_megabytes": megabytes}


async def textcraft(source, repeats):
    async with ours("textcraft") as (our_episode, _), agentgym(*install_peer(source)) as (peer_episode, url):
        check = [Path(sys.executable).with_name("elision"), "env", "play", f"agentgym+{url}", "--json"]
        played = subprocess.run(check, input="inventory\n", capture_output=True, text=True, check=True)
        if "Inventory" not in json.loads(played.stdout)["turns"][0]["observation"]:
            raise SystemExit("the adapter did not reach AgentGym's server")
        runs = [
            [
                max([await steps_per_second(episode, count, 256, crafting) for count in CONCURRENCIES])
                for episode in (our_episode, peer_episode)
            ]
            for _ in range(repeats)
        ]
    our_rate, peer_rate = (round(statistics.median(column)) for column in zip(*runs, strict=True))
    ratio = round(statistics.median(one / other for one, other in runs), 2)
    return {"ratio": ratio, "steps_per_second": our_rate, "peer_steps_per_second": peer_rate}


def main():
    parser = harness.options(__doc__)
    parser.add_argument("--agentgym", type=Path, help="a clone of AgentGym. By default one is made")
    parser.add_argument("--episodes", type=int, default=1000, help="at once, on the trivial environment")
    arguments = parser.parse_args()
    result = asyncio.run(textcraft(arguments.agentgym, arguments.repeats))
    result["trivial"] = asyncio.run(trivial(arguments.episodes, arguments.repeats))
    print(json.dumps(result, indent=None if arguments.json else 2))


if __name__ == "__main__":
    main()
