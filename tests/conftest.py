import os

os.environ.setdefault("GOMP_SPINCOUNT", "2000")  # before torch loads: tests share their cores with real roles

import pytest
import torch
import torch.distributed as dist
from hypothesis import settings
from transformers import AutoTokenizer

from elision.rollout.chat import Chat, Template
from tests.models import save_random_model

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def model_path(tmp_path_factory):
    return save_random_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def chat(model_path):
    return Chat(Template.of(AutoTokenizer.from_pretrained(model_path)))


@pytest.fixture(scope="session")
def one_rank():
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def pytest_collection_modifyitems(items):
    """The slow ones first, so that both workers finish at about the same time."""
    items.sort(key=lambda item: item.path.parent.name not in ("system", "docs"))
