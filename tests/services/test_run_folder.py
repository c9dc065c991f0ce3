import json

import pytest

from elision.rollout.errors import UsageError
from elision.services import durable
from elision.services.config.load import load
from elision.services.run_folder import Checkpoint, RunFolder


@pytest.fixture
def config(tmp_path):
    return load("quickstart", [f"run.dir={tmp_path}", "env.options.api_key=hunter2"])


def save(folder, step, keep=2):
    folder.weights(step).mkdir(parents=True)
    with folder.new_checkpoint(Checkpoint(step, step)):
        pass
    return folder.prune(keep)


def test_a_second_run_cannot_share_the_folder_and_no_secret_is_stored(config, tmp_path):
    with RunFolder(tmp_path).claim(config), pytest.raises(UsageError, match="another run"):
        RunFolder(tmp_path).claim(config).__enter__()
    assert not RunFolder(tmp_path).is_in_use()
    assert "api_key: <hidden>" in (tmp_path / "config.yaml").read_text()


def test_steps_that_a_crash_rolled_back_leave_the_metrics(config, tmp_path):
    folder = RunFolder(tmp_path)
    with folder.claim(config):
        save(folder, 2)
        folder.metrics.write_text('{"step": 1}\n{"step": 2}\n{"step": 3}\n{"st')
    assert folder.roll_back(folder.last_checkpoint().step) == [{"step": 3}]
    assert durable.read_lines(folder.metrics) == [{"step": 1}, {"step": 2}]


def test_old_checkpoints_go_only_once_a_new_one_is_whole(tmp_path):
    folder = RunFolder(tmp_path)
    folder.weights(0).mkdir(parents=True)
    assert [save(folder, step, keep=1) for step in (8, 9, 10)] == [0, 8, 9]
    with pytest.raises(OSError, match="disk full"), folder.new_checkpoint(Checkpoint(11, 11)):
        raise OSError("disk full")
    assert folder.last_checkpoint() == Checkpoint(10, 10)
    assert {path.name for path in tmp_path.glob("checkpoints/*")} == {"9", "10"}
    assert {path.name for path in tmp_path.glob("weights/*")} == {"0", "10"}


def test_a_users_own_files_are_not_overwritten(config, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(UsageError, match="not a run folder"):
        RunFolder(tmp_path).check(config)


def test_a_later_format_is_refused(config, tmp_path):
    (tmp_path / "format.json").write_text('{"format": 2}')
    with pytest.raises(UsageError, match="has format 2"):
        RunFolder(tmp_path).check(config)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (None, "model.lora.rank=16"),
        (None, "model.revision=v1"),
        ("model.lora=null", "model.lora.rank=16"),
        ("model.lora.rank=16", "model.lora=null"),
        ("model.lora.rank=16", "model.lora.alpha=8"),
        ("model.revision=v1", "model.revision=v2"),
    ],
)
def test_lora_and_the_revision_are_fixed_on_resume(tmp_path, before, after):
    """`before` is None for a run of a release that had neither key."""
    run_directory = RunFolder(tmp_path)
    config = load("smol", [before] if before else [])
    with run_directory.claim(config):
        run_directory.weights(0).mkdir(parents=True)
    if not before:
        stored = run_directory.settings()
        del stored["model"]["lora"], stored["model"]["revision"]
        (tmp_path / "config.yaml").write_text(json.dumps(stored))
    run_directory.check(config)
    with pytest.raises(UsageError, match=r"cannot resume .* model\.(lora|revision)"):
        run_directory.check(load("smol", [after]))
