"""Compiles functions for a GPU, where each elementwise step would otherwise be a pass over memory."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

_VARIANTS = 64
"""Of one function: by size, with and without gradients, and for each method behind a shared decorator."""


def compiled(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    kernel = torch.compile(function, **options)

    def call(*args: Any, **kwargs: Any) -> Any:
        with torch._dynamo.config.patch(recompile_limit=_VARIANTS):  # torch keeps it for each thread and task
            return kernel(*args, **kwargs)

    return call


@cache
def fused(function: Callable[..., Any], device: str) -> Callable[..., Any]:
    """For any number of tokens. On a CPU, compiling would take minutes and a C++ compiler."""
    return function if device == "cpu" else compiled(function, dynamic=True)
