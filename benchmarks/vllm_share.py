"""The tokens a second that a generator on vLLM gives a rollout worker, over those of the bare engine.

Run it with a Python that has vLLM. Both sides play the same episodes with the same engine settings,
and ask for log-probs. The bare engine is called in this process, for final outputs only. Ours is a Ray actor.
"""

import asyncio
import itertools
import os
import sys
import tempfile
import time
import uuid
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks import harness, models
from benchmarks.episodes import Shape
from benchmarks.generator import play_all
from elision.rollout.episode import tokens
from elision.rollout.generators.engine import EngineSettings, Sampling
from elision.services import cluster
from elision.services.config.load import load
from elision.trainer.tiny_model import build_tokenizer

TURNS = 5


async def paces(sample, arguments):
    """Of each run but the first, which warms up."""
    runs = []
    for run in range(arguments.repeats + 1):
        seeds = range(run * arguments.groups, (run + 1) * arguments.groups)
        plays, start = [play for seed in seeds for play in Shape("omit").group(seed)], time.perf_counter()
        runs.append(await play_all(sample, plays, TURNS if run else 1) / (time.perf_counter() - start))
    return runs[1:]


async def bare(config, arguments):
    from vllm import SamplingParams
    from vllm.sampling_params import RequestOutputKind

    from elision.rollout.generators.vllm_engine import VllmEngine

    engine = VllmEngine(EngineSettings(config.model.path, max_context=config.rollout.max_context))
    options = {
        "detokenize": False,
        "ignore_eos": True,
        "logprobs": 0,
        "output_kind": RequestOutputKind.FINAL_ONLY,
    }
    seeds = itertools.count()

    async def sample(context, length):
        parameters = SamplingParams(max_tokens=length, seed=next(seeds), **options)
        outputs = engine._llm.generate({"prompt_token_ids": context.tolist()}, parameters, uuid.uuid4().hex)
        return tokens([output async for output in outputs][-1].outputs[0].token_ids)

    try:
        return await paces(sample, arguments)
    finally:
        engine.close()


async def ours(config, arguments):
    from elision.services.roles import Role

    role, seeds = Role("generator", "generator_role:GeneratorRole", config), itertools.count()
    await role.build(config)
    await role.call("start", config.model.path)

    async def sample(context, length):
        return (await role.outbox.call(context, Sampling(length, 1.0, (), next(seeds)))).ids

    try:
        return await paces(sample, arguments)
    finally:
        await role.call("close")


def main():
    parser = harness.options(__doc__)
    parser.add_argument("--groups", type=int, default=2, help="of 8 episodes, all under way at once")
    arguments = parser.parse_args()
    os.environ["VLLM_LOGGING_STREAM"] = "ext://sys.stderr"
    with tempfile.TemporaryDirectory() as folder:
        models.save(folder, models.SMALL)
        build_tokenizer([]).save_pretrained(folder)
        keys = (
            f"model.path={folder}",
            "generator.engine=vllm",
            "generator.max_batch=256",
            "rollout.max_context=4096",
        )
        config = load("quickstart", keys)
        cluster.prepare(config, learner=False)
        with cluster.connect(config, learner=False):
            own = asyncio.run(ours(config, arguments))
        os.environ.update(OMP_NUM_THREADS="1", GOMP_SPINCOUNT="10000")  # as a role has them
        peer = asyncio.run(bare(config, arguments))
    runs = [
        {"ratio": a / b, "tokens_per_second": a, "peer_tokens_per_second": b}
        for a, b in zip(own, peer, strict=True)
    ]
    harness.report({"omit": harness.medians(runs)}, arguments.json)


if __name__ == "__main__":
    main()
