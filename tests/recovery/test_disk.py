"""Full disks, damaged checkpoints, and folders that earlier releases wrote."""

import shutil
import subprocess

import pytest

from tests.recovery.watch import Watch
from tests.system.command import Command, elision, lines


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "run").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", folder]).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk, leaving):
    (disk / "ballast").write_bytes(b"")
    (disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).free - leaving))


def test_a_full_disk_and_a_damaged_checkpoint_lose_nothing_and_say_so(train, small_disk):
    run, train = (
        Watch(small_disk),
        [*train, "run.keep_weights=1", "run.checkpoint_every=3", "learner.anneal=false"],
    )
    elision(*train, "run.steps=6")
    fill(small_disk, 600_000)  # room for turns, and not for a checkpoint
    with Command(*train, "run.steps=12") as command:
        command.finish(1)
    assert "elision: a disk is full" in command.stderr
    assert run.step() >= 9
    assert sorted(path.name for path in (small_disk / "checkpoints").iterdir()) == ["3", "6"]
    before = lines(small_disk / "metrics.jsonl")

    (small_disk / "ballast").unlink()
    data = bytearray((file := small_disk / "checkpoints/6/__0_0.distcp").read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    assert "The checkpoint of step 6 is damaged" in elision(*train, "run.steps=12").stderr
    run.assert_complete(12)
    after = lines(small_disk / "metrics.jsonl")
    assert after[3]["version"] > before[-1]["version"]
    assert [line["grad_norm"] for line in after[:9]] == [line["grad_norm"] for line in before[:9]]


def test_the_stored_run_resumes(tmp_path):
    run = Watch(shutil.copytree("tests/stored/run-1", tmp_path / "run"))
    before = lines(run.path / "metrics.jsonl")
    elision("train", run.path / "config.yaml", f"run.dir={run.path}")
    run.assert_complete(12)
    for old, new in zip(before, lines(run.path / "metrics.jsonl"), strict=False):
        assert new["grad_norm"] == pytest.approx(old["grad_norm"], rel=1e-3)
