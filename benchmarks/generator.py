"""Times the torch engine on multi-turn episodes, against the fastest way that transformers has.

Every side samples the same number of tokens in every turn, at temperature 1, with the same model and threads.
`generate` runs in lockstep, on all episodes. Where no context is edited it carries its
cache from turn to turn. Continuous batching shares prefixes, and starts a turn as soon as the last has ended.
"""

import asyncio
import contextlib
import itertools
import math
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, ContinuousBatchingConfig, DynamicCache, GenerationConfig

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks import harness, models
from benchmarks.episodes import TURNS, Shape
from elision.rollout.episode import tokens
from elision.rollout.generators.engine import EngineSettings, Sampling
from elision.rollout.generators.generator import Generator
from elision.rollout.generators.torch_engine import TorchEngine

CASES = ("omit", "keep")
SAMPLING = {"do_sample": True, "top_k": 0, "pad_token_id": 0}


async def play_all(sample, plays, turns=TURNS):
    """Returns how many tokens were sampled."""

    async def finish(play):
        sampled, count = None, 0
        for _ in range(turns):
            count += len(sampled := await sample(*play.send(sampled)[:2]))
        return count

    return sum(await asyncio.gather(*map(finish, plays)))


def sampler(generator):
    seeds = itertools.count()

    async def sample(context, length):
        return (await generator.generate(context, Sampling(length, 1.0, (), next(seeds) << 20))).ids

    return sample


def ours(folder, plays):
    return asyncio.run(play_all(sampler(Generator(TorchEngine(EngineSettings(folder)), folder)), plays))


def left_padded(rows):
    rows = [torch.from_numpy(row).long() for row in rows]
    return (pad_sequence(part, True, padding_side="left") for part in (rows, [*map(torch.ones_like, rows)]))


def generate(folder, plays, carries):
    model, count = AutoModelForCausalLM.from_pretrained(folder), 0
    sampled, known, cache = [None] * len(plays), [0] * len(plays), DynamicCache(config=model.config)
    ids = mask = torch.empty(len(plays), 0, dtype=torch.long)
    for _ in range(TURNS):
        contexts, lengths, _ = zip(
            *(play.send(s) for play, s in zip(plays, sampled, strict=True)), strict=True
        )
        new, live = left_padded(context[n:] for context, n in zip(contexts, known, strict=True))
        ids, mask = torch.cat([ids, new], 1), torch.cat([mask, live], 1)
        options = {"max_new_tokens": max(lengths), "cache": cache if carries else None}
        output = model.generate(ids, attention_mask=mask, **options, **SAMPLING)
        sampled = [tokens(row[ids.shape[1] :][:n]) for row, n in zip(output, lengths, strict=True)]
        count += sum(lengths)
        if carries:  # what a row sampled past its turn's end stays in the cache, masked
            known = [len(context) + n for context, n in zip(contexts, lengths, strict=True)]
            ids, mask = (
                output,
                torch.cat([mask, torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]], 1),
            )
        else:
            ids = mask = ids[:, :0]
    return count


def continuous(folder, plays, batch_tokens):
    model, count = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="sdpa"), 0
    settings = ContinuousBatchingConfig(page_size=64, num_blocks=4096, max_batch_tokens=batch_tokens)
    sampling = GenerationConfig(**SAMPLING, eos_token_id=-1)
    with model.continuous_batching_context_manager(sampling, continuous_batching_config=settings) as manager:

        def ask(number, turn, sampled):
            context, length, _ = plays[number].send(sampled)
            manager.add_request(context.tolist(), f"{number} {turn}", length)

        for number in range(len(plays)):
            ask(number, 1, None)
        for _ in range(TURNS * len(plays)):
            result = manager.get_result(timeout=600)
            number, turn = map(int, result.request_id.split())
            count += len(result.generated_tokens)
            if turn < TURNS:
                ask(number, turn + 1, tokens(result.generated_tokens))
    return count


def peers(case):
    return {
        "generate": partial(generate, carries=case == "keep"),
        "continuous batching": partial(continuous, batch_tokens=256),
    }


def until(deadline, play):
    sampled = None
    while time.perf_counter() < deadline:
        sampled = yield play.send(sampled)
    raise TimeoutError


def timed(side, folder, case, groups, seed, limit=math.inf):
    start = time.perf_counter()
    plays = [
        until(start + limit, play) for n in range(groups) for play in Shape(case).group(seed * groups + n)
    ]
    count = side(folder, plays)
    return time.perf_counter() - start, count


def race(folder, case, groups, repeats):
    """In the first run each way gets as long as the best before it took. The fastest goes on."""
    first, runs = (math.inf, 0), []
    for name, side in peers(case).items():
        with contextlib.suppress(TimeoutError):
            if (result := timed(side, folder, case, groups, 0, first[0])) < first:
                best, first = name, result
    for seed in range(repeats):
        own, count = timed(ours, folder, case, groups, seed)
        peer, peer_count = timed(peers(case)[best], folder, case, groups, seed) if seed else first
        if count != peer_count:
            raise SystemExit(f"{case}: the sides sampled {count} and {peer_count} tokens")
        runs.append(
            {"ratio": peer / own, "tokens_per_second": count / own, "peer_tokens_per_second": count / peer}
        )
    return harness.medians(runs) | {"peer": best}


def main():
    parser = harness.options(__doc__, CASES)
    parser.add_argument("--groups", type=int, default=2, help="of 8 episodes, all under way at once")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        models.save(folder, models.SMALL)
        results = {
            case: race(Path(folder), case, arguments.groups, arguments.repeats) for case in arguments.cases
        }
    harness.report(results, arguments.json, threads=torch.get_num_threads())


if __name__ == "__main__":
    main()
