"""Runs the manual's commands as they are printed, in one folder, as a new user would."""

import json
import shlex
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

from tests import histories
from tests.docs.pages import PAGES, save_files
from tests.system.command import Command, lines

FIRST = "docs/environments.md"
STEPS, GROUP_SIZE = 2, 8
BRIEFLY = f"run.steps={STEPS} cold_start.steps=20 algorithm.groups_per_step=1 env.max_turns=4 eval.episodes=4"
# `Command` gives the script the path of `elision` as $0.
PRELUDE = f"""
PATH=$(dirname "$0"):$PATH
export HF_HUB_OFFLINE=1
elision() {{
    case "$*" in
        *--dry-run*) "$0" "$@" ;;
        train*) "$0" "$@" {BRIEFLY} ;;
        dashboard* | "env serve"*) "$0" "$@" --port 0 ;;
        *) "$0" "$@" ;;
    esac
}}
"""


def stays_here(words):
    is_local = words[0] in ("elision", "python", "cat", "cp", "export", "mkdir")
    return is_local and not any(
        "://" in word or word.startswith(("ray.address", "run.wandb")) for word in words
    )


def run(block, folder):
    for words in block.commands():
        assert stays_here(words), f"{block.place} may reach beyond its folder: mark it as not run"
    script = f"{PRELUDE}cd {shlex.quote(str(folder))}\n{block.text}"
    with Command(inside=("bash", "-eo", "pipefail", "-c", script)) as command:
        if greeting := block.marks.get("run until"):
            command.until(lambda: greeting in command.log() + command.printed(), seconds=60)
        else:
            command.finish()
    return command.stdout


def follow(page, folder):
    """What the page's commands print."""
    return "".join(run(block, folder) for block in PAGES[page].blocks() if block.runs)


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    """Has an agent's log, and has trained the first environment. That run stands in for the quickstart's."""
    folder = tmp_path_factory.mktemp("user")
    save_files(folder)
    (folder / "logs").mkdir()
    (folder / "logs/agent.json").write_text(json.dumps(histories.chat(30)))
    printed = follow(FIRST, folder)
    (folder / "runs/quickstart").symlink_to("countdown")
    return SimpleNamespace(folder=folder, printed=printed, run=folder / "runs/countdown")


def test_the_first_environment_passes_its_check_and_trains(user):
    assert "Solved in 5 turns" in user.printed
    assert "\nok       expert" in user.printed
    assert "\nwarning" not in user.printed
    assert [row["step"] for row in lines(user.run / "metrics.jsonl")] == list(range(1, STEPS + 1))
    assert "Countdown" in (user.run / "report.html").read_text()


def test_the_quickstart_shows_the_table_that_a_run_prints(user):
    [table] = [block.text for block in PAGES["docs/quickstart.md"].blocks() if "pass_at_1" in block.text]
    shown, printed = (
        [row.split("  ")[0] for row in text[text.index("\nepisodes") :].splitlines()]
        for text in (table, user.printed)
    )
    assert shown == printed[: len(shown)]


def test_the_quickstart_looks_at_the_run(user):
    follow("docs/quickstart.md", user.folder)
    assert pq.read_metadata(user.folder / "episodes.parquet").num_rows >= STEPS * GROUP_SIZE


def test_diet_shortens_a_log(user):
    assert json.loads(follow("docs/gateway.md", user.folder).splitlines()[-1])["input"] < 1
    assert "agent.json" in (user.folder / "before-and-after.html").read_text()


@pytest.mark.parametrize(
    "page",
    [
        name
        for name, page in PAGES.items()
        if name not in (FIRST, "docs/quickstart.md", "docs/gateway.md") and any(b.runs for b in page.blocks())
    ],
)
def test_another_pages_commands_succeed(page, user):
    assert follow(page, user.folder)
