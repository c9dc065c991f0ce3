"""Times a GRPO step on packed trees against the same step on merged rows, and against the paper's recipe.

Against merged rows both sides make a reference pass, an update pass and an optimiser step, and must arrive
at the same gradient. With `--gpu` the model has Qwen3-4B's shape, every span is five times as long, and the
sides take turns on the device.
"""

import gc
import math
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import torch
import torch.distributed as dist

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks import episodes, harness, models
from benchmarks.flops import count_forward_flops
from benchmarks.row_learners import LEARNING_RATE, MergedRows, PapersRecipe
from elision.trainer.advantages import Advantages
from elision.trainer.grpo import Grpo
from elision.trainer.learner import Learner, LearnerSettings
from elision.trainer.rows import rows_by_episode

CASES = (*episodes.CASES, "paper")
ON_A_GPU = LearnerSettings("bfloat16", gpu=True, pack_tokens=32768, activation_checkpointing=True)


class Trees:
    def __init__(self, path, settings):
        self.learner = Learner(path, settings, reference=path)

    def step(self, group):
        metrics = self.learner.reinforce([group], Advantages(), Grpo())
        return self.learner.update(LEARNING_RATE), metrics["tree_tokens"]


def timed(side, group):
    if gpu := torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    norm, size = side.step(group)
    if gpu:
        torch.cuda.synchronize()
    peak = torch.cuda.max_memory_allocated() if gpu else 0
    return {"seconds": time.perf_counter() - start, "norm": norm, "tokens": size, "peak": peak}


def steps(kind, path, settings, groups):
    """A side's steps, after two short ones that warm it up."""
    side = kind(path, settings)
    for part in (groups[0][:2], groups[0][1:4]):
        timed(side, part)
    for group in groups:
        print(kind.__name__, step := timed(side, group), file=sys.stderr)
        yield step


def race(peer, path, settings, groups):
    sides = (steps(kind, path, settings, groups) for kind in (Trees, peer))
    if settings.gpu:
        sides = [(list(side), gc.collect())[0] for side in sides]
    return list(zip(*sides, strict=True))


def operations(rows, shape):
    """For each distinct token, once: the reference's forward pass, and the policy's forward and backward."""
    return 4 * count_forward_flops(rows, shape).total


def compare(case, group, shape, ours, peer):
    if case != "paper" and not math.isclose(
        ours["norm"], peer["norm"], rel_tol=2e-2 if ours["peak"] else 1e-3
    ):
        raise SystemExit(f"{case}: the gradient norms differ, {ours['norm']} and {peer['norm']}")
    rows = rows_by_episode(group)
    least, as_rows = operations(rows, shape), sum(operations([row], shape) for row in rows)
    return ({} if case == "paper" else {"arithmetic_ratio": as_rows / least}) | {
        "ratio": peer["seconds"] / ours["seconds"],
        "token_ratio": peer["tokens"] / ours["tokens"],
        "seconds": ours["seconds"],
        "teraflops": least / ours["seconds"] / 1e12,
    }


def real_groups(run, count):
    """The last that the run has whole."""
    from elision.services.buffer import records, segments

    groups = defaultdict(list)
    for episode in records.episodes(segments.read(run / "buffer")):
        groups[episode.group_id].append(replace(episode, reward=len(groups[episode.group_id]) % 2))
    size = max(map(len, groups.values()))
    return [group for group in groups.values() if len(group) == size][-count:]


def measure(arguments, path, shape):
    settings = ON_A_GPU if arguments.gpu else LearnerSettings()
    stretch, runs = 5 if arguments.gpu else 1, defaultdict(list)
    work = [
        (case, episodes.Shape(case.replace("paper", "omit"), shape["vocab_size"], stretch).episodes(seed))
        for case in arguments.cases
        for seed in range(arguments.seed, arguments.seed + arguments.repeats)
    ]
    if arguments.run:
        work += [("real", group) for group in real_groups(arguments.run, arguments.repeats)]
    for peer in (MergedRows, PapersRecipe):
        if own := [(case, group) for case, group in work if (case == "paper") == (peer is PapersRecipe)]:
            for (case, group), sides in zip(
                own, race(peer, path, settings, [g for _, g in own]), strict=True
            ):
                runs[case].append(compare(case, group, shape, *sides))
    return {case: harness.medians(runs[case]) for case in runs}


def main():
    parser = harness.options(__doc__, CASES)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--layers", type=int, help="fewer layers, for a smaller GPU or a shorter run")
    parser.add_argument("--run", type=Path, help="adds the case `real`, on a quickstart run's last groups")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    gpu, shape = arguments.gpu, models.QWEN3_4B if arguments.gpu else models.SMALL
    shape = shape | {"num_hidden_layers": arguments.layers or shape["num_hidden_layers"]}
    dist.init_process_group("nccl" if gpu else "gloo", store=dist.HashStore(), rank=0, world_size=1)
    with tempfile.TemporaryDirectory() as folder:
        models.save(folder, shape, *(("bfloat16", "cuda") if gpu else ()))
        results = measure(arguments, Path(folder), shape)
    dist.destroy_process_group()
    device = torch.cuda.get_device_name() if gpu else f"{torch.get_num_threads()} threads"
    harness.report(
        results, arguments.json, device=device, layers=shape["num_hidden_layers"], torch=torch.__version__
    )


if __name__ == "__main__":
    main()
