"""Translates a config into the settings of a generator's engine."""

from elision.rollout.generators.engine import EngineSettings
from elision.services.config.schema import Config


def build_engine_settings(config: Config, model: str) -> EngineSettings:
    options = config.generator
    return EngineSettings(
        model,
        dtype=config.model.dtype,
        gpu=bool(options.gpus),
        max_context=config.rollout.max_context,
        max_batch=options.max_batch,
        shards=max(int(options.gpus), 1),
        gpu_fraction=min(options.gpus, 1.0) or 1.0,
        engine_args=options.engine_args,
    )
