import pytest

from elision.rollout.rewards import Rewards
from elision.services.buffer.buffer import Buffer, BufferSettings
from elision.services.buffer.staleness import Staleness


@pytest.fixture
def open_buffer(tmp_path):
    """Opens a buffer on the test's folder. Opening it again is what happens after a crash."""
    opened = []

    def open_buffer(
        trained=0, serving=0, groups=1, staleness=1, capacity=10**6, patience=60.0, playing=(), **more
    ):
        settings = BufferSettings(Staleness(groups, staleness), Rewards(), 2, 100, capacity, patience, **more)
        opened.append(Buffer(tmp_path, settings, trained, playing))
        opened[-1].publish(serving)
        return opened[-1]

    yield open_buffer
    for buffer in opened:
        buffer.close()
