"""Whether a config's roles fit their GPUs, and which keys would make them."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial, reduce
from typing import Any

import torch

from elision.rollout.errors import UsageError
from elision.rollout.generators.memory import estimate_generator
from elision.rollout.gpu_memory import GIB, Parts
from elision.rollout.model_shape import Shape
from elision.services.config.schema import Config, Lora
from elision.services.engine_settings import build_engine_settings
from elision.services.learner_settings import build_learner_settings
from elision.services.preflight import uses_vllm
from elision.trainer import memory

type Change = dict[str, Any]
"""New values, by key."""

_MOST_RANKS = 64
_FEWEST_TOKENS = 2048


def get_gpu_gib() -> float:
    """Return the total memory of the smallest GPU that is visible to this process."""
    devices = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return math.floor(min(int(device.total_memory) for device in devices) / GIB * 10) / 10


def check_memory(config: Config, shape: Shape, gpu_gib: Mapping[str, float], reinforce: bool) -> str:
    """Return a summary if each role in `gpu_gib` fits its part of a GPU of that size, or else raise."""
    estimates = [Budget(shape, gib).estimate_role(role, config, reinforce) for role, gib in gpu_gib.items()]
    if problems := [describe_estimate(estimate) for estimate in estimates if not estimate["fits"]]:
        raise UsageError("\n".join(problems))
    return "Estimates: " + "; ".join(map(describe_estimate, estimates))


def describe_estimate(estimate: Mapping[str, Any]) -> str:
    text = "a {role} needs about {gib:.1f} GiB of GPU memory, and has {available_gib:g}".format_map(estimate)
    if estimate["fits"]:
        return text
    fixes = "; or ".join(" ".join(fix) for fix in estimate["fixes"])
    return f"{text}: " + (f"set {fixes}" if fixes else "it takes a smaller model or a larger GPU")


class Budget:
    """One model on one kind of GPU. Each estimate is a role's entry in the dry run's `memory`."""

    def __init__(self, shape: Shape, gpu_gib: float) -> None:
        self._shape, self._bytes = shape, gpu_gib * GIB

    def estimate_role(self, role: str, config: Config, reinforce: bool) -> dict[str, Any]:
        return (
            self._estimate_generator(config)
            if role == "generator"
            else self._estimate_learner(config, reinforce)
        )

    def _estimate_learner(self, config: Config, reinforce: bool) -> dict[str, Any]:
        parts = partial(self._rank, reinforce=reinforce)
        estimate = self._estimate("learner rank", parts, config, _learner_changes)
        available = self._get_available_bytes("learner rank", config)
        counts = range(1, config.learner.ranks + 1)
        fewest = (
            n for n in counts if sum(parts(_changed(config, {"learner.ranks": n})).values()) <= available
        )
        return estimate | {"fewest_ranks": next(fewest, None)}

    def _estimate_generator(self, config: Config) -> dict[str, Any]:
        changes = partial(_generator_changes, heads=self._shape.attention.heads)
        estimate = self._estimate("generator", lambda changed: self._generator(changed)[0], config, changes)
        engine = "vllm" if uses_vllm(config) else "torch"
        return estimate | {"engine": engine, "cache_tokens": self._generator(config)[1]}

    def _rank(self, config: Config, reinforce: bool) -> Parts:
        reference = reinforce and config.algorithm.needs_reference
        return memory.learner_rank(
            self._shape, build_learner_settings(config), config.learner.ranks, reference
        )

    def _generator(self, config: Config) -> tuple[Parts, int]:
        available = self._get_available_bytes("generator", config)
        return estimate_generator(
            self._shape, build_engine_settings(config, ""), uses_vllm(config), available
        )

    def _get_available_bytes(self, role: str, config: Config) -> float:
        """Return the part of each of its GPUs that `role` may use."""
        return self._bytes * min(config.generator.gpus if role == "generator" else config.learner.gpus, 1)

    def _estimate(
        self,
        role: str,
        parts: Callable[[Config], Parts],
        config: Config,
        changes: Callable[[Config], Iterator[list[Change]]],
    ) -> dict[str, Any]:
        def works(change: Change) -> bool:
            changed = _changed(config, change)
            return sum(parts(changed).values()) <= self._get_available_bytes(role, changed)

        fits = works({})
        fixes = [] if fits else _fixes(list(changes(config)), works)
        return {
            "role": role,
            "gib": round(sum(parts(config).values()) / GIB, 2),
            "available_gib": round(self._get_available_bytes(role, config) / GIB, 2),
            "parts": {name: round(size / GIB, 2) for name, size in parts(config).items()},
            "fits": fits,
            "fixes": [[f"{key}={_format_value(value)}" for key, value in fix.items()] for fix in fixes],
        }


def _fixes(kinds: list[list[Change]], works: Callable[[Change], bool]) -> list[Change]:
    """The mildest change of each kind that is enough by itself, or else one combination of kinds."""
    if alone := [fix for kind in kinds if (fix := next(filter(works, kind), None))]:
        return alone
    chosen = [kind[-1] for kind in kinds if kind]
    if not works(_joined(chosen)):
        return []
    for index, kind in reversed(list(enumerate(filter(None, kinds)))):  # the costliest are eased first
        others = chosen[:index], chosen[index + 1 :]
        chosen[index] = next(one for one in ({}, *kind) if works(_joined([*others[0], one, *others[1]])))
    return [_joined(chosen)]


def _format_value(value: Any) -> str:
    return "null" if value is None else str(value).lower()


def _joined(changes: list[Change]) -> Change:
    return {key: value for change in changes for key, value in change.items()}


def _learner_changes(config: Config) -> Iterator[list[Change]]:
    """By kind, with those last that change what is learnt. Each kind goes from mild to drastic."""
    options, context = config.learner, config.rollout.max_context
    yield [{"learner.activation_checkpointing": True}]
    yield [{"learner.activation_offload": True}]
    yield [{"learner.shard_ranks": None}]
    yield [{"model.dtype": "bfloat16"}]
    yield [{"learner.pack_tokens": max(tokens, context)} for tokens in _halves(options.pack_tokens)]
    whole_gpu = {"learner.gpus": 1} if options.gpus < 1 else {}
    rank_counts = range(options.ranks + 1, _MOST_RANKS + 1)
    yield [
        whole_gpu,
        *(whole_gpu | {"learner.ranks": n} for n in rank_counts if not n % (options.shard_ranks or 1)),
    ]
    yield [
        {"rollout.max_context": tokens}
        | ({"learner.pack_tokens": tokens} if tokens < options.pack_tokens else {})
        for tokens in _halves(context)
    ]
    yield [{"algorithm.beta": 0}]
    yield [] if config.model.lora else [{"model.lora.rank": Lora.rank}]


def _generator_changes(config: Config, heads: int) -> Iterator[list[Change]]:
    options = config.generator
    engine = {"generator.engine": "vllm"} if options.engine == "torch" else {}
    yield [{"model.dtype": "bfloat16"}]
    yield [{"generator.max_batch": batch} for batch in _halves(options.max_batch, least=16)]
    gpu_counts = (n for n in (1, 2, 4, 8) if n > options.gpus and not heads % n)
    yield [{"generator.gpus": n} | (engine if n > 1 else {}) for n in gpu_counts]
    yield [{"rollout.max_context": tokens} for tokens in _halves(config.rollout.max_context)]


def _halves(number: int, least: int = _FEWEST_TOKENS) -> Iterator[int]:
    while (number := number // 2) >= least:
        yield number


def _changed(config: Config, change: Mapping[str, Any]) -> Config:
    config = copy.deepcopy(config)
    for key, value in change.items():
        if key.startswith("model.lora."):
            config.model.lora = config.model.lora or Lora()
        *sections, name = key.split(".")
        setattr(reduce(getattr, sections, config), name, value)
    return config
