"""Translates a config into the settings of the learner."""

from elision.services.config.schema import Config, Lora
from elision.trainer.lora import LoraSettings
from elision.trainer.settings import LearnerSettings


def build_learner_settings(config: Config) -> LearnerSettings:
    options = config.learner
    return LearnerSettings(
        dtype=config.model.dtype,
        gpu=bool(options.gpus),
        max_context=config.rollout.max_context,
        pack_tokens=options.pack_tokens,
        activation_checkpointing=options.activation_checkpointing,
        weight_decay=options.weight_decay,
        max_grad_norm=options.max_grad_norm,
        lora=_build_lora_settings(config.model.lora) if config.model.lora else None,
        activation_offload=options.activation_offload,
        memory_target=options.memory_target,
        shard_ranks=options.shard_ranks or 0,
        gpu_fraction=options.gpus or 1.0,
    )


def _build_lora_settings(lora: Lora) -> LoraSettings:
    targets = lora.target_modules
    return LoraSettings(lora.rank, lora.alpha, targets if isinstance(targets, str) else tuple(targets))
