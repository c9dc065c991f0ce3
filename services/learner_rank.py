"""The role that runs one rank of the learner. The controller makes every call on all ranks at once."""

import asyncio
import os
import random
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, Concatenate

import psutil
import ray
import torch
import torch.distributed as dist
from transformers import AutoTokenizer

from elision.rollout.chat import Chat, Template
from elision.rollout.context import POLICIES
from elision.rollout.episode import Episode
from elision.rollout.errors import UsageError
from elision.rollout.generators.weights import Manifest
from elision.rollout.model_shape import Shape
from elision.rollout.stillness import Stillness
from elision.services import durable
from elision.services.actor import Work
from elision.services.buffer.client import groups_in, take
from elision.services.cold_start_data import Data
from elision.services.config.schema import Config
from elision.services.environments.task_set import TaskSet
from elision.services.learner_settings import build_learner_settings
from elision.services.model_files import get_revision, resolve_model
from elision.services.preflight import model_settings
from elision.services.roles import thread_share
from elision.services.rpc import Endpoint
from elision.services.run_folder import RunFolder
from elision.services.sharding import choose_shard_ranks
from elision.services.stages import gpu_memory
from elision.trainer import checkpoint, tiny_model, weights
from elision.trainer.advantages import Advantages
from elision.trainer.broadcast import broadcast
from elision.trainer.cold_start import ExpertLessons, Lessons, Omissions
from elision.trainer.grpo import Grpo
from elision.trainer.learner import Learner
from elision.trainer.parity_check import check_parity
from elision.trainer.preference import Depo, ToolLight
from elision.trainer.samples import FileLessons
from elision.trainer.sampling_check import check_sampled_logprobs

_COLLECTIVE_ELEMENTS = 1 << 20
_OVERSUBSCRIPTION_LAYER_PARAMETERS = 1 << 20
"""From this size an operation outlasts a time slice, so extra threads cost little and use idle cores."""
_TRAINING_METHODS = frozenset({"reinforce", "_imitate", "take_snapshot"})


def _computes[**P, T](method: Callable[Concatenate[LearnerRank, P], T]) -> Callable[..., Awaitable[T]]:
    """Runs in the rank's one computing thread, so that a checkpoint can be written and reported meanwhile."""

    async def call(self: LearnerRank, *args: Any) -> T:
        self.calls += 1
        self.computing.append(method.__name__)
        try:
            return await asyncio.get_running_loop().run_in_executor(self.thread, partial(method, self, *args))
        finally:
            self.computing.remove(method.__name__)
            self.completed_methods.add(method.__name__)

    return call


class LearnerRank:
    def __init__(self, config: Config, rank: int, ranks: int) -> None:
        self._config, self._rank, self._ranks = config, rank, ranks
        self._folder = RunFolder(config.run.dir)
        self._taken: list[bytes] = []
        self.thread, self.calls, self.computing = ThreadPoolExecutor(1), 0, list[str]()
        self.completed_methods: set[str] = set()
        """The computing methods that have returned since the model was loaded."""
        self._stillness = Stillness()

    def work(self) -> Work:
        """Loading, and on a GPU each method's first call, which compiles, have only their call's timeout."""
        monitored_methods = _TRAINING_METHODS.intersection(self.computing)
        if self._config.learner.gpus:
            monitored_methods &= self.completed_methods
        if not monitored_methods:
            return Work(stuck_seconds=self._stillness.seconds(False, None))
        return Work(stuck_seconds=self._stillness.seconds(True, (self.calls, self._learner.passes)))

    @_computes
    def start(self, meeting: str, node_ids: list[str]) -> None:
        """`node_ids` has the node of each rank."""
        self._node_ids = node_ids
        config, address = self._config, ray.util.get_node_ip_address()
        for name, entries in psutil.net_if_addrs().items():  # torch would go by the host's name
            if any(entry.address == address for entry in entries):
                os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
                if not config.ray.address:
                    os.environ.update(GLOO_SOCKET_IFNAME=name, NCCL_SOCKET_IFNAME=name)
        if config.learner.gpus:
            torch.cuda.set_device(0)  # Ray shows a rank only its own GPU
        dist.init_process_group(
            "cpu:gloo,cuda:nccl" if config.learner.gpus else "gloo",
            store=dist.FileStore(str(self._folder.shared().scratch / meeting), self._ranks),
            rank=self._rank,
            world_size=self._ranks,
            timeout=timedelta(seconds=config.run.stall_seconds),
        )
        torch.set_num_threads(thread_share(self._ranks))
        if config.learner.gpus:  # all ranks must choose the same sharding
            dist.all_reduce(
                gpu_gib := torch.tensor(gpu_memory.get_gpu_gib(), dtype=torch.float64), dist.ReduceOp.MIN
            )
            self._gpu_gib = gpu_gib.item()

    @_computes
    def share_cpus(self, roles: int) -> None:
        """Reduce the thread count to leave cores to the other roles, if the model is small and on a CPU.

        On a GPU, torch.compile guards on the thread count and would compile again.
        """
        layer_parameters = Shape.from_model(self._learner.policy.model).layer_parameters
        if not self._config.learner.gpus and layer_parameters < _OVERSUBSCRIPTION_LAYER_PARAMETERS:
            torch.set_num_threads(thread_share(roles))

    @_computes
    def build_tiny(self, folder: Path, tasks: TaskSet, data: Data) -> None:
        config = self._config
        assert config.model.tiny
        texts = [about.instructions for about in tasks.about.values()]
        for policy in (tasks.policy, *(kind() for kind in POLICIES.values())):  # none is then spelt out
            texts += policy.phrases
        for _, script in data.scripts:
            texts += [script.task, *script.replies, *(step.observation for step in script.steps)]
            texts.append(script.note(len(script.replies)))
        for conversation in data.conversations:
            texts += [conversation.system or "", *conversation.texts]
        tiny_model.build(folder, texts, config.model.tiny.width, config.model.tiny.layers, config.run.seed)

    @_computes
    def check_memory(self, model: str, generator_gpu_gib: float | None, reinforce: bool) -> str:
        """`generator_gpu_gib` is the total memory of a generator's GPU, if it has one."""
        gpu_gib = {"learner rank": self._gpu_gib} if self._config.learner.gpus else {}
        gpu_gib |= {"generator": generator_gpu_gib} if generator_gpu_gib else {}
        return gpu_memory.check_memory(
            self._resolve_sharding(model), self._read_shape(model), gpu_gib, reinforce
        )

    def _read_shape(self, model: str) -> Shape:
        return Shape.of(model_settings(model, get_revision(model, self._config.model)), model)

    def _resolve_sharding(self, model: str) -> Config:
        """Return the config with the `learner.ranks` and `learner.shard_ranks` of the present ranks."""
        config = self._config

        def build_config(shard_ranks: int | None) -> Config:
            return replace(
                config, learner=replace(config.learner, ranks=self._ranks, shard_ranks=shard_ranks)
            )

        def fits_memory(shard_ranks: int) -> bool:
            if not config.learner.gpus:
                return True
            budget = gpu_memory.Budget(self._read_shape(model), self._gpu_gib)
            return bool(
                budget.estimate_role("learner rank", build_config(shard_ranks), reinforce=True)["fits"]
            )

        return build_config(choose_shard_ranks(self._node_ids, config.learner.shard_ranks, fits_memory))

    @_computes
    def check_collective(self) -> str:
        """Run an all-reduce on the device that training uses, and return the name of its backend."""
        device, backend = ("cuda", "NCCL") if self._config.learner.gpus else ("cpu", "Gloo")
        values = torch.full((_COLLECTIVE_ELEMENTS,), self._rank + 1.0, device=device)
        dist.all_reduce(values)
        if not (values == (expected := self._ranks * (self._ranks + 1) // 2)).all():
            raise UsageError(
                f"an all-reduce over {backend} gave rank {self._rank} values from {values.min():g} to "
                f"{values.max():g}, and the expected sum is {expected}"
            )
        return backend

    @_computes
    def check_parity(self) -> str:
        """Return a summary on rank 0, and an empty string on the other ranks."""
        if not (comparisons := check_parity(self._learner, self._model_path)):
            return ""
        logprobs, *others = comparisons
        worst_other = max(others, key=lambda entry: entry.error / entry.tolerance)
        return "Errors against stock transformers: " + ", ".join(
            f"{quantity} {error:.2g} (tolerance {tolerance:.2g})"
            for quantity, error, tolerance in (logprobs, worst_other)
        )

    @_computes
    def check_sampled_logprobs(self, episodes: list[Episode]) -> float:
        return check_sampled_logprobs(self._learner, episodes, self._config.generator.temperature)

    @_computes
    def load(self, model: str, reference: Path | None) -> None:
        self._model_path = model = resolve_model(model, self._config.model)
        self.completed_methods.clear()
        vars(self).pop("_exporter", None)
        if previous_learner := vars(self).pop("_learner", None):
            previous_learner.close()
        self._learner = Learner(model, build_learner_settings(self._resolve_sharding(model)), reference)
        self._exporter = weights.Exporter(self._learner, ray.put, lambda handle: handle.future().result())
        self._tokenizer = AutoTokenizer.from_pretrained(model, trust_remote_code=False)
        self._template = Template.of(self._tokenizer)

    @_computes
    def load_checkpoint(self, directory: Path) -> None:
        checkpoint.load(self._learner, directory)

    async def begin_cold_start(self, tasks: TaskSet, data: Data) -> None:
        config, options = self._config, self._config.cold_start
        assert options
        rng, omissions = (
            random.Random(config.run.seed),
            Omissions(options.omit_thoughts, options.omit_observations),
        )
        self._lessons: Lessons = (
            ExpertLessons(
                data.scripts,
                tasks.agents(self._template),
                omissions,
                rng,
                options.max_repeats,
                options.plain_steps,
            )
            if data.scripts
            else FileLessons(
                data.conversations, Chat(self._template), tasks.policy.rules, config.rollout.max_context, rng
            )
        )

    async def skip_batches(self, batch_count: int) -> None:
        """Advance the cold start's data order past the batches that a checkpoint was trained on."""
        assert self._config.cold_start
        for _ in range(batch_count):
            await self._lessons.batch(self._config.cold_start.batch_size)
            await asyncio.sleep(0)  # a blocked event loop counts toward run.stuck_seconds

    async def imitate(self, learning_rate: float) -> dict[str, float]:
        assert self._config.cold_start
        return await self._imitate(
            await self._lessons.batch(self._config.cold_start.batch_size), learning_rate
        )

    @_computes
    def _imitate(self, episodes: list[Episode], learning_rate: float) -> dict[str, float]:
        return self._learner.imitate(episodes) | {"grad_norm": self._learner.update(learning_rate)}

    async def thought_lengths(self) -> tuple[float, ...]:
        return await self._lessons.thought_lengths()

    async def take(self, buffer: Endpoint, step: int) -> None:
        """Rank 0 alone does this, before the step, so that a buffer that is lost breaks no collective."""
        self._taken = await take(buffer, step, self._config.run.stall_seconds)

    @_computes
    def reinforce(self, step: int) -> dict[str, float]:
        config, algorithm = self._config, self._config.algorithm
        groups, temperature = groups_in(broadcast(self._taken)), config.generator.temperature
        if algorithm.method == "grpo":
            advantages = Advantages(algorithm.sampling, algorithm.advantage, algorithm.min_spread)
            metrics = self._learner.reinforce(
                groups, advantages, Grpo(algorithm.clip, algorithm.beta, temperature)
            )
        else:
            method = Depo(alpha=algorithm.depo_alpha) if algorithm.method == "depo" else ToolLight()
            beta = algorithm.preference_beta or method.beta
            metrics = self._learner.prefer(groups, replace(method, beta=beta), temperature)
        rate = config.learner.learning_rate * (1 - config.learner.anneal * (step - 1) / config.run.steps)
        return metrics | {"grad_norm": self._learner.update(rate), "learning_rate": rate}

    @_computes
    def take_snapshot(self, version: int) -> None:
        self._exporter.take_snapshot(version)

    async def publish_snapshot(self) -> Manifest:
        """Store the last snapshot. Training may continue meanwhile, but the next snapshot must wait."""
        return await asyncio.to_thread(self._exporter.publish_snapshot)

    @_computes
    def export_perturbed(self) -> Manifest:
        return self._exporter.export_perturbed()

    @_computes
    def export_checked_delta(self) -> Manifest:
        return self._exporter.export_checked_delta()

    async def write_model(self, manifest: Manifest, folder: Path) -> None:
        await asyncio.to_thread(self._exporter.write, manifest, self._tokenizer, folder)

    @_computes
    def begin_checkpoint(self, folder: Path) -> None:
        self._written = checkpoint.save(self._learner, folder)

    async def finish_checkpoint(self, folder: Path) -> dict[str, int]:
        await asyncio.to_thread(self._written)
        del self._written  # and the copy of the state with it
        return await self.checksums(folder, sorted(file.name for file in folder.iterdir()))

    async def checksums(self, folder: Path, names: list[str]) -> dict[str, int]:
        """Of this rank's share of these files."""
        return await asyncio.to_thread(
            durable.checksums, [folder / n for n in names[self._rank :: self._ranks]]
        )
