import shutil
import sys

import pytest

from elision.rollout.errors import UsageError
from elision.services import trackers
from elision.services.config.schema import Run


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_tracker_that_breaks_is_told_of_once_and_ends_nothing(tmp_path, capsys):
    pytest.importorskip("tensorboard")
    with trackers.tracking(Run(dir=str(tmp_path), tensorboard=True)) as track:
        shutil.rmtree(tmp_path / "tensorboard")
        for step in range(50):
            track(step, {"reward": 1.0, "tokens": {"billed": 3}})
    assert capsys.readouterr().err.count("Could not write to TensorBoard") == 1


def test_the_failure_of_the_run_passes_through_a_tracker(tmp_path, capsys):
    pytest.importorskip("tensorboard")
    with pytest.raises(ZeroDivisionError), trackers.tracking(Run(dir=str(tmp_path), tensorboard=True)):
        raise ZeroDivisionError
    assert not capsys.readouterr().err


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    trackers.check(Run())
    with pytest.raises(UsageError, match="`wandb` extra"):
        trackers.check(Run(wandb_project="mine"))
