"""The role that scores an evaluation's episodes under another model."""

import asyncio

import torch

from elision.rollout.episode import Episode
from elision.services.config.schema import Config
from elision.services.model_files import resolve_model
from elision.services.roles import thread_share
from elision.trainer.divergence import log_ratios
from elision.trainer.scorer import Scorer


class DivergenceRole:
    def __init__(self, config: Config) -> None:
        self._config = config

    async def start(self, model: str) -> None:
        config = self._config
        torch.set_num_threads(thread_share(1))
        model = await asyncio.to_thread(resolve_model, model, config.model)
        self._scorer = Scorer(model, config.rollout.max_context, getattr(torch, config.model.dtype))
        self._scorer.to("cuda" if config.generator.gpus else "cpu")

    async def log_ratios(self, episodes: list[Episode]) -> list[float]:
        return await asyncio.to_thread(
            log_ratios,
            self._scorer,
            episodes,
            self._config.eval.temperature,
            self._config.learner.pack_tokens,
        )
