"""Measures the learner on one GPU, at Qwen3-4B's shape in bfloat16, with random weights.

`mfu` trains all weights on the `omit` workload, and `lora_mfu` trains adapters on it with a reference pass.
`lora` trains adapters on sequences of 16,384 tokens, and `long` on one of 131,072. Every timed step has
micro-batches that the learner has not seen. The learner may use at most 80 GiB of a larger GPU.
"""

import math
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks import episodes, harness, models
from benchmarks.flops import count_forward_flops
from elision.trainer.advantages import Advantages
from elision.trainer.grpo import Grpo
from elision.trainer.learner import Learner
from elision.trainer.lora import LoraSettings
from elision.trainer.rows import rows_by_episode
from elision.trainer.settings import LearnerSettings

CASES = ("mfu", "lora_mfu", "lora", "long")
H100_FLOPS = 989.4e12
"""The dense bfloat16 peak of an H100 SXM, and of an H200."""
MEMORY_BYTES, MEMORY_TARGET = 80 << 30, 0.95
SEQUENCE_TOKENS, LONG_TOKENS = 16384, 131072


def create_groups(case, shape, seed):
    if case.endswith("mfu"):
        return [episodes.Shape("omit", shape["vocab_size"], stretch=5).episodes(seed)]
    token_count, sequence_count = (LONG_TOKENS, 1) if case == "long" else (SEQUENCE_TOKENS, 4)
    rng = np.random.default_rng(seed)
    return [episodes.create_sequences(rng, shape["vocab_size"], token_count, sequence_count)]


def create_learner(case, model_directory):
    gpu_fraction = min(MEMORY_BYTES / torch.cuda.mem_get_info()[1], 1.0)
    settings = LearnerSettings(
        "bfloat16",
        gpu=True,
        max_context=LONG_TOKENS,
        activation_offload=case == "long",
        gpu_fraction=gpu_fraction,
    )
    settings = replace(
        settings,
        activation_checkpointing=True,
        memory_target=MEMORY_TARGET,
        lora=None if case == "mfu" else LoraSettings(),
    )
    return Learner(model_directory, settings, model_directory if case == "lora_mfu" else None)


def time_step(case, learner, groups, shape):
    torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    if len(groups[0]) == 1:  # GRPO skips a group of one episode
        metrics = learner.imitate(groups[0])
    else:
        metrics = learner.reinforce(groups, Advantages(), Grpo())
    gradient_norm = learner.update(1e-6)
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    if not 0 < gradient_norm < math.inf:
        raise SystemExit(f"{case}: the gradient norm is {gradient_norm}")
    forward = count_forward_flops(rows_by_episode([episode for group in groups for episode in group]), shape)
    flops = forward.count_training(is_frozen=case != "mfu") + (case == "lora_mfu") * forward.total
    return {
        "seconds": seconds,
        "tokens_per_second": metrics["tree_tokens"] / seconds,
        "mfu": flops / seconds / H100_FLOPS,
        "peak_gib": torch.cuda.max_memory_allocated() / 2**30,
    }


def measure_case(case, model_directory, shape, repeats):
    learner = create_learner(case, model_directory)
    warm_up = create_groups("lora_mfu" if case.endswith("mfu") else "lora", shape, seed=0)
    time_step(case, learner, warm_up, shape)
    steps = []
    for seed in range(1, 2 if case == "long" else repeats + 1):
        steps.append(time_step(case, learner, create_groups(case, shape, seed), shape))
        print(case, steps[-1], file=sys.stderr)
    learner.close()
    return harness.medians(steps)


def main():
    arguments = harness.options(__doc__, CASES).parse_args()
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    with tempfile.TemporaryDirectory() as directory:
        models.save(directory, models.QWEN3_4B, "bfloat16", "cuda")
        results = {
            case: measure_case(case, Path(directory), models.QWEN3_4B, arguments.repeats)
            for case in arguments.cases
        }
    dist.destroy_process_group()
    harness.report(results, arguments.json, device=torch.cuda.get_device_name(), torch=torch.__version__)


if __name__ == "__main__":
    main()
