"""Turns a second through the real roles, when the generator and the environment cost nothing.

Two rollout workers, the environment's host, the generator's shell and the durable buffer are Ray actors, as
in a run. This process is the controller, and takes each batch in the learner's place. Three steps' groups
of 8 are under way at once. `long` has ten times the turns of `usual`, and `wide` ten times the episodes.
"""

import asyncio
import contextlib
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks import harness, prose
from elision.services import cluster
from elision.services.config.load import load
from elision.services.run_folder import RunFolder

CASES = {"short": (8, 10, 16), "usual": (120, 10, 16), "long": (120, 100, 16), "wide": (120, 10, 160)}
"""Words in an observation, turns in an episode, and groups in a step."""
TIMED_TURNS = 38400


async def carry(config, model):
    from elision.services import generator_pool
    from elision.services.buffer.client import groups_in, take
    from elision.services.buffer_keeper import BufferKeeper
    from elision.services.dispatcher import Dispatcher
    from elision.services.roles import Role
    from elision.services.rollout_pool import rollout_pool

    class Free(Role):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self._role = "benchmarks.free:FreeGenerator"

    generator_pool.Role = Free
    async with rollout_pool(config) as pool:
        buffer = BufferKeeper(pool.supervisor, pool.token)
        pool.buffer = buffer.crew
        await pool.find_tasks()
        await pool.serve(model)
        await buffer.open(0, [])
        await pool.workers.idlest()
        pool.supervisor.spawn(Dispatcher(config, pool, buffer).run())
        await buffer.publish(0)
        roles = {
            crew.title.split()[-1]: psutil.Process(crew.members[0].role.pulse.pid)
            for crew in (pool.workers, pool.generators.crew, buffer.crew)
        }
        turns, start = 0, time.perf_counter()
        for step in range(1, config.run.steps + 1):
            await buffer.form(step)
            groups = groups_in(await take(buffer.crew.open[0].contact, step, 60))
            turns += sum(len(episode.turns) for group in groups for episode in group)
            await pool.generators.crew.tell("become", version := await buffer.call("new_version", step))
            await buffer.publish(version)
        return {
            "turns_per_second": turns / (time.perf_counter() - start),
            "megabytes": {name: process.memory_info().rss / 1e6 for name, process in roles.items()},
        }


def measure(model, words, turns, groups):
    with tempfile.TemporaryDirectory() as folder:
        keys = {
            "run.dir": folder,
            "run.steps": TIMED_TURNS // (turns * groups * 8),
            "env.name": "benchmarks.prose:Talker",
            "env.options.words": words,
            "rollout.workers": 2,
            "env.max_turns": turns,
            "algorithm.groups_per_step": groups,
            "algorithm.max_staleness": 2,
            "rollout.max_turn_tokens": 2048,
            "rollout.max_context": 32768,
        }
        config = load("quickstart", [f"{key}={value}" for key, value in keys.items()])
        with RunFolder(folder).claim(config):
            return asyncio.run(carry(config, model))


def main():
    arguments = harness.options(__doc__, CASES).parse_args()
    config = load("quickstart")
    cluster.prepare(config, learner=False)
    from elision.trainer.tiny_model import build_tokenizer

    with (
        contextlib.chdir(harness.ROOT),
        tempfile.TemporaryDirectory() as model,
        cluster.connect(config, False),
    ):
        build_tokenizer(prose.observations(120)).save_pretrained(model)
        results = {
            case: harness.medians([measure(model, *CASES[case]) for _ in range(arguments.repeats)])
            for case in arguments.cases
        }
    harness.report(results, arguments.json)


if __name__ == "__main__":
    main()
