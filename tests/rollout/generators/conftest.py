import pytest

from tests.rollout.generators.contract import Versions


@pytest.fixture(scope="package")
def versions(tmp_path_factory, one_rank):
    return Versions(tmp_path_factory.mktemp("versions"))
