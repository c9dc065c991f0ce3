"""Trained weights and optimizer state as a Distributed Checkpoint, which any number of ranks can load."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict, set_optimizer_state_dict

from elision.trainer.learner import Learner


class _Writer(dcp.FileSystemWriter):
    """torch reports a failed write as a mismatch of file positions, and its cause is lost between ranks."""

    def write_data(self, plan: Any, planner: Any) -> Any:
        try:
            return super().write_data(plan, planner)
        except RuntimeError as error:
            raise error.__context__ or error from None


@cache
def _background_group() -> Any:
    """The write has collectives of its own, which must not mix with those of training."""
    return dist.new_group(backend="gloo")


def _state(learner: Learner) -> dict[str, Any]:
    optimizer = get_optimizer_state_dict(learner.policy, learner.optimizer)
    trained = {name: weight for name, weight in learner.policy.named_parameters() if weight.requires_grad}
    return {"model": trained, "optimizer": {"state": optimizer["state"]}}


def _cause(error: dcp.CheckpointException) -> BaseException:
    return next(iter(error.failures.values()))[0]


def save(learner: Learner, folder: Path) -> Callable[[], None]:
    """Copy the state, and write that in the background. What this returns waits for the write."""
    group = _background_group()
    writing: Any = dcp.async_save(_state(learner), storage_writer=_Writer(folder), process_group=group)

    def wait() -> None:
        try:
            writing.result()
        except dcp.CheckpointException as error:
            raise _cause(error) from None

    return wait


def load(learner: Learner, folder: Path) -> None:
    """Restore in place. The optimiser's settings stay those of the present config."""
    state = _state(learner)
    try:
        dcp.load(state, checkpoint_id=folder)
    except dcp.CheckpointException as error:
        raise _cause(error) from None
    settings = get_optimizer_state_dict(learner.policy, learner.optimizer)["param_groups"]
    set_optimizer_state_dict(
        learner.policy, learner.optimizer, state["optimizer"] | {"param_groups": settings}
    )
