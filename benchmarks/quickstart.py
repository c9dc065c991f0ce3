"""Runs `elision train quickstart` on several seeds, and reports what it learnt, its time and its memory.

The control repeats a seed's RL from the same cold start with `algorithm.mu=0`.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import psutil


def memory(process):
    """Of a process and all below it, with each shared page counted once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total


def train(folder, *overrides):
    command = [
        Path(sys.executable).with_name("elision"),
        "train",
        "quickstart",
        f"run.dir={folder}",
        *overrides,
    ]
    start, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=sys.stderr) as process:
        while process.poll() is None:
            peak = max(peak, memory(process))
            with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.wait(5)
    seconds = time.perf_counter() - start
    stages = json.loads((folder / "summary.json").read_text())["stages"]
    before, after = stages["sft"]["tokens"], stages["rl"]["tokens"]
    ratios = {name: round(after[name] / before[name], 3) for name in before}
    return {"seconds": round(seconds), "peak_gb": round(peak / 1e9, 2), "token_ratios": ratios, **stages}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder for the runs")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--controls", type=int, nargs="*", default=[0], help="the seeds that get a control")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True)
    results = {}
    for seed in arguments.seeds:
        run = arguments.folder / f"seed-{seed}"
        results[run.name] = train(run, f"run.seed={seed}")
        if seed in arguments.controls:
            control = arguments.folder / f"seed-{seed}-mu-0"
            start = f"model.path={run}/weights/0", "cold_start=null"
            results[control.name] = train(control, f"run.seed={seed}", "algorithm.mu=0", *start)
    print(json.dumps(results, indent=None if arguments.json else 2))


if __name__ == "__main__":
    main()
