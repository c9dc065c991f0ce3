import pytest

from tests.once import once
from tests.system.command import ECHO, elision


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    def cold_start(folder):
        elision("sft", *ECHO, f"run.dir={folder}")
        return folder / "weights" / "0"

    return once(tmp_path_factory, "start", cold_start)


@pytest.fixture
def train(model, tmp_path):
    """The arguments of a run in `tmp_path / "run"`, from a model that knows the format."""
    return ["train", *ECHO, f"model.path={model}", "cold_start=null", f"run.dir={tmp_path}/run"]
