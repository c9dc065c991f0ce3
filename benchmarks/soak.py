"""A long run, with each role's memory, file descriptors and threads, and the run folder's size, over time.

A figure is the median of a sixth of the run: the second sixth, once caches have filled, and the last.
"""

import argparse
import contextlib
import json
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks import codebook
from tests.system.command import Command, elision, lines

KEEP_MB = 4
LOOK_SECONDS = 5


def megabytes(files):
    total = 0
    for file in files:
        with contextlib.suppress(FileNotFoundError):
            total += file.stat().st_size
    return total / 1e6


def look(command, run):
    roles = {
        event["role"]: event["pid"] for event in lines(run / "events.jsonl") if event["event"] == "started"
    }
    roles["controller"] = command.process.pid
    roles |= {p.name(): p.pid for p in command.processes() if p.name() in ("raylet", "gcs_server")}
    figures = {}
    for role, pid in roles.items():
        process = psutil.Process(pid)
        memory = process.memory_info()
        figures[role, "private_mb"] = (memory.rss - memory.shared) / 1e6
        figures[role, "shared_mb"] = memory.shared / 1e6  # with what it has touched of the object store
        figures[role, "descriptors"], figures[role, "threads"] = process.num_fds(), process.num_threads()
    for name, pattern in {
        "turns": "buffer/*.arrows",
        "checkpoints": "checkpoints/[0-9]*/*",
        "weights": "weights/[0-9]*/*",
        "books and metrics": "**/*.jsonl",
    }.items():
        with contextlib.suppress(FileNotFoundError):
            figures[name, "disk_mb"] = megabytes(run.glob(pattern))
    return figures


def measure(folder, minutes, overrides):
    elision("sft", *codebook.RECIPE, *overrides, f"run.dir={folder}/start")
    run, seen = folder / "soak", defaultdict(list)
    keys = [f"run.dir={run}", "run.steps=1000000", "model.dtype=bfloat16", f"buffer.keep_gb={KEEP_MB / 1000}"]
    with Command("train", *codebook.from_model(folder / "start/weights/0", overrides), *keys) as command:
        command.until(lambda: lines(run / "metrics.jsonl"))
        end = time.monotonic() + 60 * minutes
        while time.monotonic() < end:
            for name, value in look(command, run).items():
                seen[name].append(value)
            time.sleep(LOOK_SECONDS)
        command.process.terminate()
        command.finish(130)
    result = defaultdict(dict)
    for (role, figure), values in seen.items():
        sixth = len(values) // 6
        parts = {
            "early": statistics.median(values[sixth : 2 * sixth]),
            "late": statistics.median(values[-sixth:]),
            "most": max(values),
        }
        result[role][figure] = {name: round(value, 1) for name, value in parts.items()}
    return {"minutes": minutes, "books": json.loads(elision("status", run, "--json").stdout), **result}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--dir", type=Path, help="keep the run here")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        result = measure((options.dir or Path(folder)).resolve(), options.minutes, options.overrides)
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
