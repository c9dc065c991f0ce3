import pytest
import torch


@pytest.fixture(scope="package", autouse=True)
def gpu(request):
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    request.getfixturevalue("one_rank")
