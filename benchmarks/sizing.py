"""What one turn and one gigabyte of weights cost each role, and what that adds up to for Qwen3-8B.

Costs are CPU time on this machine. The GPUs' speed is an assumption, which the options change.
"""

import argparse
import asyncio
import json
import os
import random
import tempfile
import time
import zlib
from itertools import batched
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers import AutoTokenizer
from transformers.utils import cached_file

from elision.rollout import context
from elision.rollout.agent import Agent, Limits
from elision.rollout.chat import Chat, Template
from elision.rollout.envs import Step
from elision.rollout.episode import Episode
from elision.rollout.generators.weight_delta import patch_file
from elision.rollout.rewards import Rewards
from elision.rollout.script import written
from elision.services.buffer import records
from elision.services.buffer.buffer import Buffer, BufferSettings
from elision.services.buffer.staleness import Staleness
from elision.trainer.bucket_mirror import BucketMirror
from elision.trainer.memory import sharded_state
from elision.trainer.packing import plan
from elision.trainer.rows import rows_by_episode

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TURNS, GROUP_SIZE, GROUPS = 10, 8, 16
SAMPLED_TOKENS, OBSERVED_TOKENS = 500, 600
RECORDS_PER_BATCH = 16
PARAMETERS, LEARNING_RATE = 8.19e9, 5e-7
MEDIAN_WEIGHT = 0.015
"""A large model's weights are smaller than this one's, and so change more often. An assumption."""
A100_FLOPS, GPUS_PER_NODE = 312e12, 8


class Costs(dict):
    def time(self, name, per, work):
        began = time.process_time()
        result = work()
        self[name] = (time.process_time() - began) / per
        return result


class Pages:
    """An environment and a model that cost nothing. Every fourth turn omits an observation."""

    def __init__(self, chat, seed):
        words, rng = Path(random.__file__).read_text().split(), random.Random(seed)

        def text(length):
            return chat.decode(chat.encode(" ".join(rng.choices(words, k=length)))[:length])

        self.pages = [text(OBSERVED_TOKENS) for _ in range(TURNS + 1)]
        omits = [f"<omit_tool_response_{turn - 1}>" * (turn % 4 == 3) for turn in range(TURNS)]
        self.turns = [
            chat.reply(f"<think>{text(SAMPLED_TOKENS)}</think>{omit}<tool_call>go</tool_call>")
            for omit in omits
        ]

    async def reset(self, task_id):
        return self.pages.pop()

    async def step(self, action, is_answer):
        return Step(self.pages.pop(), 1.0, not self.pages)

    async def sample(self, prompt, budget):
        return written(self.turns.pop(0))


def turn_costs(costs):
    chat = Chat(Template.of(AutoTokenizer.from_pretrained(MODEL)))
    agent = Agent(chat, context.create("omit", {}), "Go.", Limits(TURNS, 2048, 32768, 32768))
    episodes = [Episode(str(n), n // GROUP_SIZE, "pages", "0") for n in range(GROUPS * GROUP_SIZE)]
    worlds, turns = [Pages(chat, n) for n in range(len(episodes))], TURNS * len(episodes)

    async def play():
        for episode, world in zip(episodes, worlds, strict=True):
            async for _ in agent.play(episode, world, world.sample):
                pass
        stream = [(episode, index) for index in (*range(TURNS), None) for episode in episodes]
        return [records.to_bytes(records.encode(part)) for part in batched(stream, RECORDS_PER_BATCH)]

    async def store(folder):
        buffer = Buffer(folder, BufferSettings(Staleness(GROUPS, 0), Rewards(), GROUP_SIZE, 1, 10**9, 600))
        buffer.publish(0)
        for _ in range(GROUPS):
            await buffer.admit()
        for data in sent:
            buffer.append(records.from_bytes(data))
        for group_id in range(GROUPS):
            buffer.close_groups(group_id)
        await buffer.form(1)
        buffer.close()
        return list(map(records.to_bytes, records.encode_episodes(buffer.take(1))))

    sent = costs.time("worker_seconds", turns, lambda: asyncio.run(play()))
    with tempfile.TemporaryDirectory() as folder:
        taken = costs.time("buffer_seconds", turns, lambda: asyncio.run(store(Path(folder))))
        costs["stored_bytes"] = sum(file.stat().st_size for file in Path(folder).iterdir()) / turns
    rows = costs.time(
        "rank_seconds", turns, lambda: rows_by_episode(list(records.episodes(map(records.from_bytes, taken))))
    )
    costs.time("planning_seconds", turns, lambda: plan(rows, 16384, 1))
    costs["rank_seconds"] += costs.pop("planning_seconds")
    costs["batch_bytes"] = sum(map(len, taken)) / turns
    costs["tree_tokens"] = (
        sum(len(t.prompt_ids) + len(t.sampled_ids) for e in episodes for t in e.turns) / turns
    )
    costs["context_bytes"] = sum(4 * t.context_length for e in episodes for t in e.turns) / turns


def weight_costs(costs):
    """Real weights, each anywhere between two 16-bit values, and each moved by one learning rate."""
    torch.manual_seed(0)
    loaded = load_file(cached_file(MODEL, "model.safetensors"))
    scale = MEDIAN_WEIGHT / loaded["model.layers.15.mlp.up_proj.weight"].float().abs().median()
    master = {name: w.float() * scale * (1 + (torch.rand(w.shape) - 0.5) / 64) for name, w in loaded.items()}
    stored = {name: weight.bfloat16() for name, weight in master.items()}
    moved = {name: (w + LEARNING_RATE * torch.randn(w.shape).sign()).bfloat16() for name, w in master.items()}
    mirror = BucketMirror(stored)
    mirror.capture_weights(stored)
    mirror.commit_capture()
    old = mirror.data.copy()
    mirror.capture_weights(moved)  # the learner's device does this part

    def publish():
        return mirror.commit_capture(), zlib.crc32(mirror.data)

    changes, checksum = costs.time("publish_seconds_per_gb", old.size / 1e9, publish)
    assert checksum == costs.time(
        "staging_seconds_per_gb", old.size / 1e9, lambda: patch_file(old, changes) or zlib.crc32(old)
    )
    costs["changed_share"] = changes.size / old.size


def project(costs, gpus, mfu):
    """Half of the GPUs learn, with 16 episodes each in a step, and the generators keep up."""
    ranks = gpus // 2
    turns, weights = 16 * ranks * TURNS, 2 * PARAMETERS / 1e9
    shard_ranks = min(ranks, GPUS_PER_NODE)  # HSDP: each node holds one replica
    state = sharded_state(PARAMETERS, "bfloat16", shard_ranks, reference=True)
    # The policy's forward and backward, its recomputation, and the reference's forward.
    step = turns * costs["tree_tokens"] * 10 * PARAMETERS / (ranks * A100_FLOPS * mfu)
    return {
        "turns_per_step": turns,
        "step_seconds": step,
        "turns_per_second": turns / step,
        "rank_gpu_gb": sum(state.values()) / 1e9,
        "rank_checkpoint_copy_gb": (state["master_weights"] + state["adam"]) / 1e9,
        "rank_pinned_gb": weights / min(ranks, 64),
        # A ring all-reduce of the rank's shard of the gradient, with the other replicas.
        "rank_cross_node_gb": 2 * (1 - shard_ranks / ranks) * state["gradients"] / 1e9,
        "object_store_gb_per_rank": 4 * weights / min(ranks, 64),
        "publish_seconds": weights * costs["publish_seconds_per_gb"] / min(ranks, 64),
        "worker_cores": turns / step * costs["worker_seconds"],
        "buffer_cores": turns / step * costs["buffer_seconds"],
        "log_gb_per_day": turns / step * costs["stored_bytes"] * 86400 / 1e9,
        "batch_gb": turns * costs["batch_bytes"] / 1e9,
        "rank_reading_seconds": turns * costs["rank_seconds"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--mfu", type=float, default=0.4, help="the share of an A100's peak that the learner reaches"
    )
    parser.add_argument("--json", action="store_true")
    options, costs = parser.parse_args(), Costs()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    turn_costs(costs)
    weight_costs(costs)
    result = {"costs": costs} | {gpus: project(costs, gpus, options.mfu) for gpus in (8, 64, 512)}
    rounded = {
        part: {name: float(f"{value:.3g}") for name, value in figures.items()}
        for part, figures in result.items()
    }
    print(json.dumps(rounded, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
