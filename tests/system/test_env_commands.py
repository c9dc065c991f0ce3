"""`elision env`, as a user types it."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.system.command import Command, elision

ECHO = "tests.environments:Echo"


def test_list_has_the_built_ins_and_an_installed_entry_point_that_then_works(tmp_path, monkeypatch):
    (package := tmp_path / "signs-1.0.dist-info").mkdir()
    (package / "METADATA").write_text("Name: signs\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text(f"[elision.environments]\nsigns = {ECHO}\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    names = [entry["name"] for entry in json.loads(elision("env", "list", "--json").stdout)["environments"]]
    assert names == ["babyai", "textcraft", "sciworld", "webshop", "deepsearch", "vault", "tasks", "signs"]
    assert "Solved in 4 turns" in elision("env", "play", "signs", "--expert").stdout


def test_a_person_plays_and_terminal_codes_stay_text():
    command = [
        Path(sys.executable).with_name("elision"),
        "env",
        "play",
        "textcraft",
        "--task",
        "stick",
        "--json",
    ]
    typed = "get 1 \x1b[2Jcake\nget 2 bamboo\ncraft 1 stick using 2 bamboo\nnever read\n"
    played = subprocess.run(command, input=typed, capture_output=True, text=True, check=True)
    result = json.loads(played.stdout)
    assert (result["success"], len(result["turns"])) == (True, 3)
    assert "Got 2 bamboo" in played.stderr
    assert "\x1b" not in played.stderr


def test_check_exits_1_for_a_broken_environment():
    assert (
        "Seed chance" in elision("env", "check", "tests.services.environments.broken:Unseeded", code=1).stdout
    )


def test_a_served_environment_is_played_by_its_url_and_leaves_nothing_behind():
    with Command("env", "serve", ECHO, "--port", "0") as server:
        server.until(lambda: "Serving" in server.log())
        url = re.search(r"grpc://127.0.0.1:\d+", server.log())[0]
        assert json.loads(elision("env", "play", url, "--expert", "--json").stdout)["reward"] == 1
        server.processes()
        server.process.send_signal(signal.SIGTERM)
        server.finish(130)
    assert "no environment answers at" in elision("env", "check", url, code=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("check textcarft", "did you mean 'textcraft'?"),
        ("check textcraft run.steps=1", "not a key of one environment"),
        ("check grcp://127.0.0.1:1", "did you mean 'grpc'?"),
        ("check json:JSONDecoder", "not a subclass"),
        ("check shop.py:Shop", "'shop:Shop'"),
        ("check 127.0.0.1:1", "'grpc://127.0.0.1:1'"),
        ("check tests.environments:Stuck env.options.at=init env.timeout_seconds=0.5", "did not return"),
        ("play textcraft --task stik", "did you mean 'stick'?"),
        ("play tests.environments:NoExpert --expert", "has no expert"),
    ],
)
def test_a_mistake_exits_2_with_one_line(arguments, message):
    [line] = elision("env", *arguments.split(), code=2).stderr.splitlines()
    assert message in line
