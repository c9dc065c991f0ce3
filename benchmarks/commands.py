"""Times the commands that read a lot, with their peak memory, on an input and on one ten times as large.

The run folders hold synthetic episodes of the quickstart's size, and the logs a coding agent's runs.
"""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import urllib3
from playwright.sync_api import sync_playwright

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks import harness
from benchmarks.episodes import EPISODES, Shape
from benchmarks.prose import prose
from elision.trainer.tiny_model import build_tokenizer
from tests import browser, histories
from tests.services.dashboard import runs

CASES = ("help", "status", "export", "report", "diet")
GROUPS = 10
STEP_SECONDS = 480
"""So that 100,000 episodes take a week, with 300,000 lines in `activity.jsonl`."""
SETTLING_SECONDS = 4
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""  # a process starts with its parent's peak, so that must be a small one


def write_run(path, episodes):
    shape = Shape("omit", stretch=0.4, turns=6)
    groups = [shape.episodes(seed) for seed in range(GROUPS)]
    for episode in (episode for group in groups for episode in group):
        episode.turns = [
            replace(t, text=prose(0, len(t.sampled_ids)), observation=prose(1, 48)) for t in episode.turns
        ]
    tokenizer = build_tokenizer(map("".join, product("etaoinshr", repeat=4)))  # a text for every token
    runs.write_run(path, tokenizer, [groups] * (episodes // (GROUPS * EPISODES)), step_seconds=STEP_SECONDS)


def write_log(path, megabytes):
    run = json.dumps(histories.chat(60))
    with path.open("w") as file:
        while file.tell() < megabytes * 1e6:  # no two alike, or a cache would have the answer
            print(run.replace("part", f"part{file.tell()}", 60), file=file)


def timed(*arguments):
    start = time.perf_counter()
    kilobytes = harness.output_of(sys.executable, "-S", "-c", LAUNCHER, harness.ELISION, *arguments)
    figures = {"seconds": time.perf_counter() - start, "megabytes": kilobytes / 1024}
    return figures | opened(arguments[-1]) if arguments[0] == "report" else figures


def opened(report):
    """In a running Chromium that has not seen it, until the plots of the first screen are drawn, and all.

    Playwright attaches only afterwards, since a debugger makes Chromium parse Plotly three more times.
    """
    profile = Path(tempfile.mkdtemp(dir=report.parent))
    options = "--headless --no-sandbox --no-first-run --window-size=1440,1040 --remote-debugging-port=0"
    command = [
        browser.CHROMIUM,
        *browser.OFFLINE,
        *options.split(),
        f"--user-data-dir={profile}",
        "about:blank",
    ]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as chromium, sync_playwright() as playwright:
        try:
            time.sleep(SETTLING_SECONDS)
            address = f"http://127.0.0.1:{(profile / 'DevToolsActivePort').read_text().split()[0]}"
            urllib3.request("PUT", f"{address}/json/new?{report.as_uri()}")
            time.sleep(SETTLING_SECONDS)
            pages = playwright.chromium.connect_over_cdp(address).contexts[0].pages
            [page] = (page for page in pages if page.url == report.as_uri())
            browser.drawn(page)
            last = "name => performance.getEntriesByName(name).at(-1).startTime / 1000"
            first_screen, whole = (page.evaluate(last, name) for name in ("drawn in view", "drawn"))
        finally:
            chromium.terminate()
    size = report.stat().st_size / 1e6
    return {"file_megabytes": size, "first_screen_seconds": first_screen, "all_plots_seconds": whole}


def commands(folder, cases, episodes, megabytes):
    run, log = folder / "run", folder / "log.jsonl"
    if {"status", "export", "report"} & set(cases):
        write_run(run, episodes)
    if "status" in cases:
        yield f"status, {episodes} episodes", ("status", run)
    for suffix in ("jsonl", "parquet") * ("export" in cases):
        yield f"export to {suffix}, {episodes} episodes", ("export", run, "--out", folder / f"out.{suffix}")
    if "report" in cases:
        yield f"report, {episodes} episodes", ("report", run, "--out", folder / "report.html")
    if "diet" in cases:
        write_log(log, megabytes)
        yield f"diet, {megabytes} MB", ("diet", log)


def main():
    parser = harness.options(__doc__, CASES)
    parser.add_argument("--episodes", type=int, default=100_000, help="in the larger run")
    parser.add_argument("--megabytes", type=int, default=1000, help="of the larger log")
    arguments = parser.parse_args()
    results = {}

    def measure(name, command):
        results[name] = harness.medians([timed(*command) for _ in range(arguments.repeats)])

    if "help" in arguments.cases:
        measure("--help", ["--help"])
    for part in (10, 1):
        with tempfile.TemporaryDirectory(dir=harness.ROOT / "build") as folder:
            sizes = arguments.episodes // part, arguments.megabytes // part
            for name, command in commands(Path(folder), arguments.cases, *sizes):
                measure(name, command)
    harness.report(results, arguments.json)


if __name__ == "__main__":
    main()
