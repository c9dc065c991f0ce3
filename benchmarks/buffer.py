"""Puts the same episodes into our buffer and into TransferQueue, and takes them out again a step at a time.

Both run in Ray actors, with this machine's one client, and hold an episode in the same compact form.
Ours gets every turn as a record of its own, has it on disk before it acknowledges, and scores the groups.
TransferQueue holds everything in memory. In `turns` it too gets an entry for each turn, as it must to
stream them. In `episodes` it gets one for each finished episode.
"""

import asyncio
import pickle
import sys
import tempfile
import time
from dataclasses import asdict, replace
from itertools import batched
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks import harness
from benchmarks.episodes import Shape
from benchmarks.prose import prose
from elision.services import cluster
from elision.services.config.load import load
from elision.services.run_folder import RunFolder

CASES = ("turns", "episodes")
GROUPS, WARM_UP = 8, 2


def make_steps(count, stretch):
    groups = [Shape("omit", 151936, stretch).episodes(seed) for seed in range(count * GROUPS)]
    for episode in (episode for group in groups for episode in group):
        episode.turns = [
            replace(turn, text=prose(n, len(turn.sampled_ids)), observation=prose(n, 120 * stretch))
            for n, turn in enumerate(episode.turns)
        ]
    return list(batched(groups, GROUPS))


async def put_and_take(config, steps):
    from elision.services.buffer import records
    from elision.services.buffer.client import TurnWriter, groups_in, take
    from elision.services.buffer_keeper import BufferKeeper
    from elision.services.supervisor import supervise

    async with supervise(config) as supervisor:
        buffer, writer, sampled, starts = BufferKeeper(supervisor, "token"), TurnWriter(60), 0, []
        await buffer.open(0, [])
        await buffer.publish(0)
        await writer.connect(endpoint := buffer.crew.open[0].contact)
        for _ in range(len(steps) * GROUPS):
            await buffer.call("admit")
        for step, groups in enumerate(steps, 1):
            starts.append(time.perf_counter())
            for record in (r for group in groups for episode in group for r in records.of(episode)):
                await writer.write(record)
            await asyncio.gather(*(writer.close_group(group[0].group_id) for group in groups))
            await buffer.form(step)
            taken = groups_in(await take(endpoint, step, 60))
            sampled += sum(len(t.sampled_ids) for group in taken for episode in group for t in episode.turns)
        seconds = time.perf_counter() - starts[WARM_UP]
        await writer.connect(None)
    return seconds, sampled


def ours(steps):
    with tempfile.TemporaryDirectory(dir=harness.ROOT / "build") as folder:  # on a disk, as /tmp may not be
        keys = {"run.dir": folder, "algorithm.groups_per_step": GROUPS, "algorithm.max_staleness": 100}
        config = load("quickstart", [f"{key}={value}" for key, value in keys.items()])
        cluster.prepare(config, learner=False)
        with cluster.connect(config, learner=False), RunFolder(folder).claim(config):
            return asyncio.run(put_and_take(config, steps))


def race(steps, file, cases):
    seconds, sampled = ours(steps)
    python = harness.peer_python("transfer-queue", "TransferQueue")
    peer = harness.output_of(python, "-m", "benchmarks.transfer_queue_peer", file, str(WARM_UP), *cases)
    episodes, results = sum(len(group) for groups in steps[WARM_UP:] for group in groups), {}
    for case, (peer_seconds, peer_sampled) in peer.items():
        if sampled != peer_sampled:
            raise SystemExit(f"{case}: the sides gave back {sampled} and {peer_sampled} sampled tokens")
        results[case] = {
            "ratio": peer_seconds / seconds,
            "episodes_per_second": episodes / seconds,
            "peer_episodes_per_second": episodes / peer_seconds,
        }
    return results


def main():
    parser = harness.options(__doc__, CASES)
    parser.add_argument("--steps", type=int, default=20, help="of 64 episodes")
    parser.add_argument("--stretch", type=int, default=1, help="how many times longer every span is")
    arguments = parser.parse_args()
    steps = make_steps(WARM_UP + arguments.steps, arguments.stretch)
    with tempfile.NamedTemporaryFile() as file:
        pickle.dump([[[asdict(e) for e in group] for group in groups] for groups in steps], file)
        file.flush()
        runs = [race(steps, file.name, arguments.cases) for _ in range(arguments.repeats)]
    harness.report(harness.medians(runs), arguments.json)


if __name__ == "__main__":
    main()
