"""Compares the learner's memory estimate with the peak of one rank, at Qwen3-4B's and Qwen3-8B's shapes.

A fake process group stands in for the other ranks. With `--gpu` the tensors are real and the layers are
compiled. Without it the tensors are fake and the layers are not compiled. `ratio` is the estimate for those
layers over the peak, and `dry_run_ratio` that for compiled ones, which `--dry-run` prints. Neither includes
the estimate's `runtime` part, which is for memory that no tensor occupies.
"""

import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch
import torch.distributed as dist
from torch._subclasses import FakeTensorMode
from torch.distributed._tools.mem_tracker import MemTracker
from torch.testing._internal.distributed.fake_pg import FakeStore
from transformers import AutoModelForCausalLM

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks import episodes, harness, models
from elision.rollout.gpu_memory import GIB
from elision.rollout.model_shape import Shape
from elision.trainer import logprobs, memory
from elision.trainer.learner import Learner, create_mesh
from elision.trainer.lora import LoraSettings
from elision.trainer.packing import pack
from elision.trainer.rows import rows_by_episode
from elision.trainer.settings import LearnerSettings


class Case(NamedTuple):
    shape: dict
    rank_count: int
    token_count: int
    settings: dict


CHECKPOINTING, LORA = {"activation_checkpointing": True}, {"lora": LoraSettings()}
CASES = {
    "4b": Case(models.QWEN3_4B, 2, 32768, CHECKPOINTING),
    "4b_no_checkpointing": Case(models.QWEN3_4B, 4, 8192, {}),
    "4b_lora": Case(models.QWEN3_4B, 1, 32768, CHECKPOINTING | LORA),
    "8b": Case(models.QWEN3_8B, 4, 32768, CHECKPOINTING),
    "8b_hsdp": Case(models.QWEN3_8B, 16, 16384, CHECKPOINTING | {"shard_ranks": 8}),
}


def create_learner(case, settings, mesh):
    def create_model(path, attention, max_context, dtype):
        with torch.device("cuda" if settings.gpu else "cpu"):
            config = models.create_config(case.shape)
            return AutoModelForCausalLM.from_config(config, dtype="bfloat16", attn_implementation=attention)

    with (
        patch("elision.trainer.scorer.load_decoder", create_model),
        patch("elision.trainer.learner.create_mesh", lambda *_: mesh),
    ):
        return Learner("random", settings, reference=Path("random"))


def run_steps(learner, case):
    """Run two steps of two micro-batches, so that Adam's state and accumulated gradients exist."""
    sequences = episodes.create_sequences(np.random.default_rng(0), 1000, case.token_count, 1)
    batch = pack(rows_by_episode(sequences))
    for micro_batch_count in (1, 2):
        for index in range(micro_batch_count):
            learner.policy.set_requires_all_reduce(index == micro_batch_count - 1)
            learner._infer_reference(batch, 1.0)
            learner.policy(batch).sum().backward()
        learner.optimizer.step()
        learner.optimizer.zero_grad()


class PeakTracker(MemTracker):
    """Tracks storages only. The module hooks of its base class allow one forward pass."""

    def _pre_fw_hook(self, *_):
        pass

    _post_fw_hook = _pre_bw_hook = _post_bw_hook = _pre_fw_hook


@contextmanager
def track_peak(gpu):
    """Yield a function that returns the peak so far, in bytes."""
    if gpu:
        torch.cuda.reset_peak_memory_stats()
        yield torch.cuda.max_memory_allocated
        return
    with (
        patch.object(logprobs, "CHUNK_LOGITS", logprobs.GPU_CHUNK_LOGITS),
        # DTensor infers shapes on unsharded fake tensors, which the tracker skips only in another fake mode.
        patch("torch.distributed.tensor._sharding_prop.detect_fake_mode", lambda: None),
        # PEFT casts new adapters, which fails on fake tensors. They end up in float32 either way.
        patch("torch.utils.swap_tensors"),
        FakeTensorMode(allow_non_fake_inputs=True),
        PeakTracker() as tracker,
    ):
        yield lambda: tracker.get_tracker_snapshot("peak")[torch.device("cpu")]["Total"]


def measure_case(case, gpu):
    settings = LearnerSettings("bfloat16", gpu, case.token_count, case.token_count, **case.settings)
    shape = Shape.of(models.create_config(case.shape).to_dict(), "the model")
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=case.rank_count)
    mesh = create_mesh("cuda" if gpu else "cpu", settings.shard_ranks, dist.group.WORLD)
    with track_peak(gpu) as get_peak:
        learner = create_learner(case, settings, mesh)
        run_steps(learner, case)
        peak_bytes = get_peak()
    learner.close()
    dist.destroy_process_group()
    result = {"peak_gib": round(peak_bytes / GIB, 2)}
    for name, is_compiled in (("ratio", gpu), ("dry_run_ratio", True)):
        parts = memory.learner_rank(
            shape, replace(settings, gpu=is_compiled), case.rank_count, reference=True
        )
        result[name] = round((sum(parts.values()) - parts["runtime"]) / peak_bytes, 3)
    print(result, file=sys.stderr)
    return result


def main():
    parser = harness.options(__doc__, tuple(CASES))
    parser.add_argument("--gpu", action="store_true")
    arguments = parser.parse_args()
    results = {name: measure_case(CASES[name], arguments.gpu) for name in arguments.cases}
    harness.report(results, arguments.json, torch=torch.__version__)


if __name__ == "__main__":
    main()
