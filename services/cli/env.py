"""The `elision env` commands, each as its result and the text that shows it."""

import asyncio
import re
import sys
import textwrap
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from elision.rollout import envs
from elision.rollout.envs.environment import EnvironmentFault, Move, Step
from elision.rollout.envs.instance import Demonstration
from elision.rollout.errors import RunError, UsageError, nearest
from elision.services import listening, progress
from elision.services.cli.outcome import Outcome
from elision.services.config.schema import Env, Run
from elision.services.environments import serving
from elision.services.environments.host import Host
from elision.services.rpc import Tls
from elision.services.stages import environment

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_ANSWER = "answer:"


def listing(_: Namespace) -> Outcome:
    found = [
        {"name": name, "class": path, "built_in": name in envs.BUILT_IN}
        for name, path in envs.named().items()
    ]
    rows = [
        f"{name:<16}{envs.BUILT_IN[name][1] if name in envs.BUILT_IN else path}"
        for name, path in envs.named().items()
    ]
    others = "A name can also be module:Class, gym://ID, or a server's URL: grpc://, agentgym+http://, openenv+http://"
    return Outcome({"environments": found}, "\n".join([*rows, "", others]))


def check(arguments: Namespace) -> Outcome:
    result = environment.check(arguments.name, arguments.overrides, arguments.action)
    rows = (
        f"{row['verdict']:<9}{row['check']:<15}{textwrap.indent(row['message'], ' ' * 24).lstrip()}"
        for row in result["checks"]
    )
    return Outcome(result, _shown("\n".join(rows)), code=0 if result["passed"] else 1)


def serve(arguments: Namespace) -> Outcome:
    token = listening.token_for(arguments.host, "--host")
    env = environment.open_environment(arguments.name, arguments.overrides)
    if not (0 <= arguments.port < 2**16 and arguments.idle_seconds > 0):
        raise UsageError("--port must be from 0 to 65535, and --idle-seconds above 0")
    certificate, key = arguments.certificate, arguments.key_file
    listening.check_certificate(certificate, key, "--certificate")
    tls = Tls(Path(certificate).read_bytes(), Path(key or certificate).read_bytes()) if certificate else None

    async def run() -> Any:
        async with Host.running(env, Run.stall_seconds) as host:
            server, endpoint = await serving.start(host, arguments.host, arguments.port, token, tls)
            progress.say(f"Serving {env.name} at {'grpcs' if tls else 'grpc'}://{endpoint.address}")
            try:
                await serving.close_abandoned(host, arguments.idle_seconds)
            finally:
                await server.stop(None)

    return asyncio.run(run())  # type: ignore[no-any-return]


def play(arguments: Namespace) -> Outcome:
    env = environment.open_environment(arguments.name, arguments.overrides)
    with asyncio.Runner() as runner:  # the loop rests while a person types

        def call(function: Any, *args: Any) -> Any:
            async def inside() -> Any:
                return await function(*args)

            return runner.run(inside())

        host = call(_started, env)
        try:
            about = host.description
            task_id, turns = arguments.task or about.test[0], env.max_turns or about.max_turns
            if task_id not in (known := about.test + about.train):
                close = nearest(task_id, known[:10_000], cutoff=0.6)
                hint = f"did you mean '{close}'?" if close else f"ids look like '{known[0]}'"
                raise UsageError(f"unknown task '{task_id}': {hint}")
            heading = f"{about.instructions}\n\nTask {task_id}:"
            if arguments.expert:
                if not about.has_expert:
                    raise UsageError(f"{env.name} has no expert")
                shown = call(host.demonstrate, task_id, turns)
                return _watched(heading, shown)
            shown = Demonstration(task_id, call(host.reset, "played", task_id), [], [])
            progress.say(
                _shown(f"{heading}\n{shown.task}\n\nType an action, or '{_ANSWER} TEXT'. Ctrl-D ends.")
            )
            for number, move in zip(range(1, turns + 1), _typed(), strict=False):
                shown.moves.append(move)
                shown.steps.append(step := call(host.step, "played", number, move.action, move.is_answer))
                progress.say(_shown(_seen(step)))
                if step.done:
                    break
            return _ending(shown)
        except EnvironmentFault as fault:
            raise RunError(_shown(f"the environment {env.name} failed: {fault}")) from None
        finally:
            call(host.stop)


async def _started(env: Env) -> Host:
    await (host := Host(env, Run.stall_seconds)).start()
    return host


def _typed() -> Iterator[Move]:
    while True:
        print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            return
        is_answer = line.lower().startswith(_ANSWER)
        yield Move("", line[len(_ANSWER) * is_answer :].strip(), is_answer)


def _seen(step: Step) -> str:
    return f"{step.observation}\n[reward {step.reward:.3g}]".strip() if step.reward else step.observation


def _watched(heading: str, shown: Demonstration) -> Outcome:
    turns = (
        f"({move.thought})\n> {f'{_ANSWER} ' * move.is_answer}{move.action}\n{_seen(step)}"
        for move, step in zip(shown.moves, shown.steps, strict=True)
    )
    result, ending, _ = _ending(shown)
    return Outcome(result, _shown("\n\n".join([f"{heading}\n{shown.task}", *turns, ending])))


def _ending(shown: Demonstration) -> Outcome:
    turns = [asdict(move) | asdict(step) for move, step in zip(shown.moves, shown.steps, strict=True)]
    reward = shown.steps[-1].reward if turns else 0.0
    result = {"task_id": shown.task_id, "task": shown.task, "reward": reward, "success": shown.success}
    text = f"{'Solved' if shown.success else 'Not solved'} in {len(turns)} turns. Reward: {reward:.3g}"
    return Outcome(result | {"turns": turns}, text)


def _shown(text: str) -> str:
    """An environment's text must not steer the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)
