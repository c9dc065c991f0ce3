"""The role that runs one generator."""

import asyncio
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Any

import torch
from ray.exceptions import RayError
from transformers import AutoTokenizer

from elision.rollout.chat import Template
from elision.rollout.episode import Tokens
from elision.rollout.errors import RoleLost, UsageError
from elision.rollout.generators.engine import Engine, Sample, Sampling
from elision.rollout.generators.generator import Generator
from elision.rollout.generators.torch_engine import TorchEngine
from elision.rollout.generators.weights import Bytes, Manifest, WeightPushError, WeightsGone
from elision.services.actor import Work
from elision.services.batching import Inbox
from elision.services.config.schema import Config
from elision.services.engine_settings import build_engine_settings
from elision.services.model_files import resolve_model
from elision.services.preflight import uses_vllm
from elision.services.roles import thread_share
from elision.services.scratch import scratch_folder
from elision.services.stages.gpu_memory import get_gpu_gib
from elision.services.stopwatch import Stopwatch


class GeneratorRole:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._generator: Generator | None = None
        self._cleanup, self._stopwatch = ExitStack(), Stopwatch()
        self.inbox = Inbox(self.generate, 2 * config.run.stall_seconds)

    async def get_gpu_gib(self) -> float:
        return get_gpu_gib()

    async def start(self, model: str) -> Template:
        config, options = self._config, self._config.generator
        model = await asyncio.to_thread(resolve_model, model, config.model)
        await self.share_cpus(options.replicas)
        settings = build_engine_settings(config, model)
        engine: Engine
        if not uses_vllm(config):
            engine = TorchEngine(settings)
        elif find_spec("vllm"):
            from elision.rollout.generators.vllm_engine import VllmEngine

            engine = VllmEngine(settings)
        else:
            raise UsageError("generator.engine=vllm, or several generator.gpus, needs the `vllm` extra here")
        self._generator = Generator(engine, self._cleanup.enter_context(scratch_folder()))
        self._cleanup.callback(engine.close)
        return Template.of(AutoTokenizer.from_pretrained(model, trust_remote_code=False))

    async def share_cpus(self, roles: int) -> None:
        torch.set_num_threads(thread_share(roles))

    def work(self) -> Work:
        if not (generator := self._generator):
            return Work()
        generator.engine.check()
        return Work(
            generator.turns, min(generator.turns, 1), generator.stuck_seconds(), self._stopwatch.lap()
        )

    async def generate(self, context: Tokens, sampling: Sampling) -> Sample:
        assert self._generator
        try:
            with self._stopwatch.doing("sampling"):
                return await self._generator.generate(context, sampling)
        except WeightPushError as error:
            raise RoleLost(f"failed: {error}") from None

    async def push(self, manifest: Manifest) -> float:
        assert self._generator
        try:
            with self._stopwatch.doing("taking weights"):
                return await self._generator.push(manifest, _fetch)
        except OSError as error:
            raise RoleLost(f"failed: {error}") from None

    async def close(self) -> None:
        self._cleanup.close()


async def _fetch(handle: Any) -> Bytes:
    """Ray brings an object to a node once, however many generators read it there."""
    try:
        data: Bytes = await handle
    except RayError as error:
        raise WeightsGone(str(error)) from None
    return data
