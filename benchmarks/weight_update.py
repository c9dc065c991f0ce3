"""Times weight updates from a learner to the torch engine, at Qwen3-4B's size in bfloat16.

`stall_seconds` is the learner's snapshot and `pause_seconds` the generator's swap and probe. Publishing and
staging run beside training and sampling. Files stand in for Ray's object store, and the two sides run in
turn, so that the `lora` case fits 24 GiB on a CPU.
"""

import asyncio
import itertools
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks import episodes, harness, models
from elision.rollout.generators.engine import EngineSettings
from elision.rollout.generators.generator import Generator
from elision.rollout.generators.torch_engine import TorchEngine
from elision.trainer.learner import Learner
from elision.trainer.lora import LoraSettings
from elision.trainer.settings import LearnerSettings
from elision.trainer.weights import Exporter

LEARNING_RATES = {"full": 5e-7, "lora": 5e-6}
WARM_UP_VERSIONS = 2
"""The first version travels whole, and the second allocates the buffers for deltas."""
read_bytes = partial(np.memmap, dtype=np.uint8, mode="r")


@torch.no_grad()
def simulate_earlier_training(learner):
    """Move trained weights off the bfloat16 grid, where a small step would change almost nothing."""
    for name, parameter in learner.policy.named_parameters():
        local = parameter.to_local()
        if "lora_B" in name:
            local.normal_(std=1e-3)
        elif parameter.requires_grad:
            local.mul_(1 + (torch.rand_like(local) - 0.5) / 64)


def export_versions(case, model_directory, store_directory, gpu, version_count):
    """Return the manifest and the timings of each version."""
    files = (store_directory / str(number) for number in itertools.count())

    def store(data):
        data.tofile(file := next(files))
        return file

    lora = LoraSettings() if case == "lora" else None
    learner = Learner(model_directory, LearnerSettings("bfloat16", gpu, lora=lora))
    simulate_earlier_training(learner)
    exporter, rng, versions = Exporter(learner, store, read_bytes), np.random.default_rng(0), []
    for version in range(version_count):
        learner.imitate(episodes.create_sequences(rng, models.QWEN3_4B["vocab_size"], 64, 1))
        learner.update(LEARNING_RATES[case])
        if gpu:
            torch.cuda.synchronize()
        start = time.perf_counter()
        exporter.take_snapshot(version)
        stall_seconds = time.perf_counter() - start
        manifest = exporter.publish_snapshot()
        publish_seconds = time.perf_counter() - start - stall_seconds
        if version:  # the generator follows by deltas
            for bucket in manifest.buckets:
                if bucket.changes:
                    bucket.whole.unlink(missing_ok=True)
        versions.append((manifest, {"stall_seconds": stall_seconds, "publish_seconds": publish_seconds}))
    learner.close()
    return versions


async def push_versions(versions, model_directory, staging_directory, gpu):
    generator = Generator(TorchEngine(EngineSettings(model_directory, "bfloat16", gpu)), staging_directory)
    fetched_sizes, results = [], []

    async def fetch(file):
        fetched_sizes.append(file.stat().st_size)
        return read_bytes(file)

    for manifest, timings in versions:
        fetched_sizes.clear()
        start = time.perf_counter()
        pause_seconds = await generator.push(manifest, fetch)
        results.append(
            timings
            | {
                "stage_seconds": time.perf_counter() - start - pause_seconds,
                "pause_seconds": pause_seconds,
                "stall_and_pause_seconds": timings["stall_seconds"] + pause_seconds,
                "transferred_gb": sum(fetched_sizes) / 1e9,
            }
        )
        print(results[-1], file=sys.stderr)
    return results


def measure_case(case, model_directory, gpu, repeats):
    with tempfile.TemporaryDirectory() as store, tempfile.TemporaryDirectory() as staging:
        versions = export_versions(case, model_directory, Path(store), gpu, WARM_UP_VERSIONS + repeats)
        results = asyncio.run(push_versions(versions, model_directory, Path(staging), gpu))
    return harness.medians(results[WARM_UP_VERSIONS:])


def main():
    parser = harness.options(__doc__, tuple(LEARNING_RATES))
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--layers", type=int, default=models.QWEN3_4B["num_hidden_layers"])
    arguments = parser.parse_args()
    gpu, shape = arguments.gpu, models.QWEN3_4B | {"num_hidden_layers": arguments.layers}
    dist.init_process_group("nccl" if gpu else "gloo", store=dist.HashStore(), rank=0, world_size=1)
    with tempfile.TemporaryDirectory() as directory:
        models.save(directory, shape, "bfloat16", "cuda" if gpu else "cpu")
        results = {
            case: measure_case(case, Path(directory), gpu, arguments.repeats) for case in arguments.cases
        }
    dist.destroy_process_group()
    device = torch.cuda.get_device_name() if gpu else f"{torch.get_num_threads()} threads"
    harness.report(results, arguments.json, device=device, layers=arguments.layers, torch=torch.__version__)


if __name__ == "__main__":
    main()
