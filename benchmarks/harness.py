"""What the benchmarks share: their options, their peers' environments, and how they report."""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ELISION = Path(sys.executable).with_name("elision")
GLIBC_TUNABLES = "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184"
"""Makes malloc reuse the memory of large tensors. Page faults otherwise halve the speed of CPU training."""


def options(description, cases=()):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--repeats", type=int, default=3, help="each figure is the median of this many runs")
    if cases:
        parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    return parser


def peer_python(name, *requirements):
    """The interpreter of an environment that holds a peer, installed on first use."""
    folder = ROOT / "build" / "peers" / name
    python, done = folder / "bin" / "python", folder / ".installed"
    if not done.exists():
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, folder], check=True)
        subprocess.run([*uv, "pip", "install", "--python", python, *requirements], check=True)
        done.touch()
    return python


def output_of(*command):
    """The JSON on the last line that a command prints."""
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{command[:3]} failed:\n{done.stderr[-4000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def medians(runs):
    """Of each figure in a list of like objects."""
    if isinstance(runs[0], dict):
        return {name: medians([run[name] for run in runs]) for name in runs[0]}
    return float(f"{statistics.median(runs):.4g}")


def report(by_case, as_json, **setting):
    """Each figure as a mapping by case."""
    names = dict.fromkeys(name for figures in by_case.values() for name in figures)
    figures = {
        name: {case: by_case[case][name] for case in by_case if name in by_case[case]} for name in names
    }
    print(json.dumps(figures | setting) if as_json else json.dumps(by_case | setting, indent=2))
