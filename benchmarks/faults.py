"""Kills and pauses the roles of a real run at random, and checks that nothing was lost or trained twice.

There is one generator, one worker and one host, so that every loss stops the flow until it is replaced.
Run it from the repository's root.
"""

import argparse
import contextlib
import json
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import psutil
from safetensors.numpy import load_file

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks import codebook
from elision.services import durable
from elision.services.buffer import journal, records, segments
from tests.system.command import Command, elision, exported, lines

ROLES = ("generator", "rollout worker", "host", "buffer", "learner rank")
FAULTS = [
    *((role, "kill") for role in ROLES),
    ("driver", "kill"),
    *((role, "freeze") for role in ROLES),
    ("everything", "kill"),
    *((role, "pause") for role in (*ROLES, "driver")),
    ("driver", "terminate"),
]
"""A pause ends after a few seconds. A frozen process wakes only once it has been replaced."""
MOMENTS = ("any", "commit", "push")
STEPS_PER_FAULT = 6
HANG_SECONDS = 180


class Run:
    """The run under test, seen only through its folder and its processes."""

    def __init__(self, path, arguments, scratch):
        self.path, self.scratch = path, scratch
        self.arguments = ["train", *arguments, f"run.dir={path}"]
        self.logs, self.acknowledged, self.outlived = [], set(), []
        self._segment = 0
        self.start()

    def start(self):
        self.command = Command(*self.arguments, env={"TMPDIR": str(self.scratch)})

    def end(self, code):
        self.outlived += self.command.wait(code)
        with self.command:
            self.logs.append(self.command.log())

    def until(self, condition, every=0.05):
        self.command.until(condition, HANG_SECONDS, every)

    def last_step(self):
        """A version is never used twice, so it tells a step that was trained again from the first time."""
        with (
            contextlib.suppress(OSError, IndexError, ValueError),
            (self.path / "metrics.jsonl").open("rb") as file,
        ):
            file.seek(max(file.seek(0, 2) - 8192, 0))
            line = json.loads(file.read().split(b"\n")[-2])
            return line["step"], line["version"]
        return 0, 0

    def process_of(self, role, rng):
        if role in ("driver", "everything"):
            return psutil.Process(self.command.process.pid)
        started = {e["pid"] for e in self.events() if e["event"] == "started" and e["role"].startswith(role)}
        return rng.choice(
            [p for p in sorted(self.command.processes(), key=lambda p: p.pid) if p.pid in started]
        )

    def events(self):
        return durable.read_lines(self.path / "events.jsonl")

    def wait_for(self, moment, rng):
        if moment == "commit":
            self.until(lambda: any(self.path.glob("checkpoints/.*.*.draft")), 0.002)
            time.sleep(rng.uniform(0, 0.1))
        elif moment == "push":  # the generator has begun to write the new weights
            began = time.time()
            self.until(
                lambda: any(f.stat().st_mtime > began for f in self.scratch.glob("*/0.safetensors")), 0.002
            )
        else:
            time.sleep(rng.uniform(0, 0.4))

    def note_acknowledged(self):
        """Every episode that was acknowledged so far is among those on disk."""
        buffer = self.path / "buffer"
        self.acknowledged |= {e.episode_id for e in records.episodes(segments.read(buffer, self._segment))}
        self._segment = max(segments.numbered(buffer))


def disturb(run, role, how, moment, rng):
    """Returns the longest time without a step, until the run is whole again and past where it was."""
    process, others = run.process_of(role, rng), run.command.processes()
    events = len(run.events())
    run.wait_for(moment, rng)
    (furthest, version), stepped = run.last_step(), time.monotonic()
    if how in ("pause", "freeze"):
        process.suspend()
    for victim in others if role == "everything" else [process] * (how == "kill"):
        with contextlib.suppress(psutil.NoSuchProcess):
            victim.kill()
    if how == "terminate":
        process.terminate()
    if how == "pause":
        time.sleep(rng.uniform(1, 15 if role == "driver" else 5))  # no role may be blamed for the driver's
        process.resume()
        stepped = time.monotonic()
    elif role in ("driver", "everything"):
        run.end(130 if how == "terminate" else -9)
        run.start()
    run.note_acknowledged()
    longest, whole = 0.0, how == "pause"

    def recovered():
        nonlocal longest, stepped, version, whole
        was_whole, (step, newest) = whole, run.last_step()
        whole = whole or any(
            e["event"] == "started" and e["role"].startswith(role if role in ROLES else "learner")
            for e in run.events()[events:]
        )
        if newest <= version:
            return False
        longest, stepped, version = max(longest, time.monotonic() - stepped), time.monotonic(), newest
        return was_whole and step > furthest

    run.until(recovered)
    if how == "freeze":
        with contextlib.suppress(psutil.NoSuchProcess):
            process.resume()
    return longest


def disturbed_run(path, arguments, count, seed):
    rng, gaps = random.Random(seed), defaultdict(list)
    plan = [(*FAULTS[i % len(FAULTS)], MOMENTS[(i + i // len(FAULTS)) % len(MOMENTS)]) for i in range(count)]
    rng.shuffle(plan)
    with tempfile.TemporaryDirectory() as scratch:
        run = Run(path, arguments, Path(scratch))
        try:
            for number, (role, how, moment) in enumerate(plan):
                run.until(lambda due=number * STEPS_PER_FAULT: run.last_step()[0] > due)
                gaps[f"{how} {role}"].append(gap := disturb(run, role, how, moment, rng))
                print(
                    f"{number + 1}: {how} {role} at {moment}, step {run.last_step()[0]}: {gap:.1f} s",
                    file=sys.stderr,
                )
            run.end(0)
        finally:
            run.command.kill()
    return run, gaps


def audit(run, steps):
    """Each entry is a check that must hold."""
    books = json.loads(elision("status", run.path, "--json").stdout)
    episodes, metrics = exported(run.path), lines(run.path / "metrics.jsonl")
    events = journal.read(run.path / "buffer")
    tasks = [event["task"] for event in events if event["event"] == "admit"]
    fates = Counter(group for event in events if event["event"] == "batch" for group in event["groups"])
    fates.update(event["group"] for event in events if event["event"] == "drop")
    tokens = Counter()
    for episode in episodes:
        tokens[episode["trained_at_step"]] += sum(len(turn["sampled_ids"]) for turn in episode["turns"])
    trained = [episode for episode in episodes if episode["trained_at_step"]]
    names = [episode["episode_id"] for episode in episodes]
    return books, {
        "books_balance": books["admitted"] == len(trained) + sum(books["dropped"].values()) >= len(episodes)
        and (books["trained"], books["waiting"], books["in_flight"]) == (len(trained), 0, 0),
        "acknowledged_episodes_remain": run.acknowledged <= set(names) and len(set(names)) == len(names),
        "each_group_has_one_fate": fates == Counter(range(len(tasks))),
        "no_task_skipped_or_repeated": tasks == list(range(len(tasks))),
        "groups_are_whole": set(Counter(episode["group_id"] for episode in trained).values()) == {6},
        "each_step_once": [(m["step"], m["sampled_tokens"]) for m in metrics]
        == [(step, tokens[step]) for step in range(1, steps + 1)],
        "no_process_outlived_its_run": not run.outlived,
        "same_weights_as_a_calm_replay": replay_gap(run) == 0,
    }


def replay_gap(run):
    """Without its checkpoints, a run trains every logged batch once more from the start."""
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(run.path, Path(folder, "run"), ignore=shutil.ignore_patterns("checkpoints"))
        elision(*run.arguments, f"run.dir={copy}", "run.checkpoint_every=1000000")
        ours, theirs = (
            load_file(path / f"weights/{lines(path / 'metrics.jsonl')[-1]['version']}/model.safetensors")
            for path in (run.path, copy)
        )
    return max(float(abs(ours[name] - theirs[name]).max()) for name in ours)


def rewards(path):
    return {
        name: stage["task_reward"]
        for name, stage in json.loads((path / "summary.json").read_text())["stages"].items()
    }


def measure(folder, count, seed, calm_runs, overrides):
    steps = (count + 2) * STEPS_PER_FAULT
    elision("sft", *codebook.RECIPE, *overrides, f"run.dir={folder}/start")
    arguments = codebook.from_model(folder / "start/weights/0", overrides)
    arguments += [f"run.steps={steps}", "run.checkpoint_every=3", "learner.ranks=2"]
    shutil.rmtree(folder / "disturbed", ignore_errors=True)
    began = time.monotonic()
    run, gaps = disturbed_run(folder / "disturbed", [*arguments, f"run.seed={seed}"], count, seed)
    minutes = (time.monotonic() - began) / 60
    (folder / "disturbed.log").write_text("\n".join(run.logs))
    books, checks = audit(run, steps)
    for calm in range(calm_runs):
        elision("train", *arguments, f"run.seed={seed + calm}", f"run.dir={folder}/calm-{seed + calm}")
    return {
        "faults": sum(map(len, gaps.values())),
        "steps": steps,
        "minutes": round(minutes, 1),
        "passed": all(checks.values()),
        "checks": checks,
        "books": books,
        "seconds_without_a_step": {
            fault: {
                "count": len(seen),
                "median": round(statistics.median(seen), 1),
                "most": round(max(seen), 1),
            }
            for fault, seen in sorted(gaps.items())
        },
        "reward": rewards(run.path)
        | {"calm": [rewards(folder / f"calm-{seed + n}")["rl"] for n in range(calm_runs)]},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--calm-runs", type=int, default=3, help="undisturbed runs, each with its own seed")
    parser.add_argument("--dir", type=Path, help="keep the runs here")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        result = measure(
            (options.dir or Path(folder)).resolve(),
            options.faults,
            options.seed,
            options.calm_runs,
            options.overrides,
        )
    print(json.dumps(result, indent=None if options.json else 2))
    return 0 if result["passed"] else 1


if __name__ == "__main__":
    sys.exit(main())
