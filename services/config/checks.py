"""Checks the values of a config, and puts each into the one form that the roles read."""

import math
import re
from dataclasses import fields
from pathlib import Path
from typing import Any

from elision.rollout import context
from elision.rollout.context.omit import Omit
from elision.rollout.errors import UsageError, unknown
from elision.rollout.generators.vllm_arguments import check_engine_args
from elision.rollout.ledger import PRICES, Prices
from elision.rollout.redaction import redact
from elision.rollout.rewards import Rewards
from elision.services.config.keys import KEYS, value_of
from elision.services.config.schema import Config, Diet, Endpoint, Env, Generator, Lora, Rule, environments

_MIN_GPU_FRACTION = 1e-4
"""The precision of Ray's resource amounts."""


def check(config: Config, needs_model: bool = True) -> None:
    for name, entry in KEYS.items():
        if (rule := entry.metadata.get("rule")) and (value := value_of(config, name)) is not None:
            _check_value(name, value, rule)
    for label, env in environments(config.env).items():
        check_environment(env, f"env.mix.{label}" if config.env.mix else "env")
    if "://" in (config.ray.address or ""):
        raise UsageError(
            "ray.address must be `auto` or the head's HOST:PORT, and not a URL: "
            "run the command on a node of the cluster, as `ray job submit` does"
        )
    for name in ("rollout", "generator", "buffer", "learner"):
        _check_resources(f"{name}.resources", getattr(config, name).resources)
    _check_bounds("generator.max_replicas", config.generator.max_replicas, config.generator.replicas)
    _check_bounds("rollout.max_workers", config.rollout.max_workers, config.rollout.workers)
    _check_gpus(config)
    _check_generator(config.generator)
    keep = config.run.keep_weights
    if keep != "all" and (type(keep) is not int or keep < 1):
        raise UsageError(f"run.keep_weights must be a count of at least 1 or 'all', not {keep!r}")
    Rewards(config.algorithm.omission_reward, prices=prices(config.algorithm.prices, "algorithm.prices"))
    prices(config.eval.prices, "eval.prices")
    policy = context.create(config.context.policy, config.context.options)
    for keys in (*config.env.mix.values(), vars(config.env)):
        keys["external"] |= keys["name"] == "tasks"
    if config.algorithm.method != "grpo" and config.algorithm.sampling != "tree":
        raise UsageError(
            f"algorithm.method={config.algorithm.method} trains whole episodes: set algorithm.sampling=tree"
        )
    if not (policy.omittable or isinstance(policy, Omit)):  # what a rule removes is no choice of the agent's
        if config.algorithm.sampling == "partial":
            raise UsageError(
                "algorithm.sampling=partial trains only turns that omit: set context.policy=omit"
            )
        if config.algorithm.sampling == "dual" and config.context.policy != "keep":
            config.algorithm.sampling = "tree"
    if config.eval.samples > config.eval.episodes:
        raise UsageError(f"eval.samples must be at most eval.episodes, which is {config.eval.episodes}")
    if (start := config.cold_start) and start.data not in ("auto", "expert", "synthesized"):
        start.data = _absolute(start.data)
    config.run.dir = _absolute(config.run.dir)
    config.analysis.dir = config.analysis.dir and _absolute(config.analysis.dir)
    _check_endpoint(config.endpoint)
    _check_diet(config.diet)
    _check_gateway(config)
    _check_model(config, needs_model)


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().resolve())


def _check_bounds(name: str, most: int | None, least: int) -> None:
    if most and most < least:
        raise UsageError(f"{name} must be at least the {least} that the run starts with, not {most}")


def _check_gpu_amount(name: str, gpus: float) -> None:
    if 0 < gpus < _MIN_GPU_FRACTION or (gpus > 1 and gpus % 1):
        raise UsageError(
            f"{name} must be a whole number, or a fraction from {_MIN_GPU_FRACTION} to 1, not {gpus:g}"
        )


def _check_gpus(config: Config) -> None:
    learner = config.learner
    _check_gpu_amount("generator.gpus", config.generator.gpus)
    _check_gpu_amount("learner.gpus", learner.gpus)
    if learner.ranks > 1 and 0 < learner.gpus <= 0.5:
        raise UsageError(
            f"learner.gpus={learner.gpus:g} lets Ray put two of the {learner.ranks} ranks on one GPU, which "
            "NCCL rejects: set learner.gpus above 0.5, or learner.ranks=1"
        )
    if learner.shard_ranks and learner.ranks % learner.shard_ranks:
        raise UsageError(
            f"learner.shard_ranks must divide learner.ranks ({learner.ranks}), and is {learner.shard_ranks}"
        )


def _check_generator(generator: Generator) -> None:
    if generator.gpus > 1 and generator.engine == "torch":
        raise UsageError("the torch engine runs on one GPU: set generator.engine=vllm, or generator.gpus=1")
    check_engine_args(generator.engine_args)
    if generator.engine_args:
        if generator.engine == "torch" or (generator.engine == "auto" and not generator.gpus):
            raise UsageError(
                "generator.engine_args are arguments of vLLM, and this recipe uses the torch engine: "
                "remove them, or set generator.engine=vllm"
            )
        generator.engine = "vllm"  # `auto` would ignore them where vLLM is not installed


def _check_lora(lora: Lora) -> None:
    targets = lora.target_modules
    names = targets if isinstance(targets, list) else [targets]
    if not (names and all(isinstance(name, str) and name for name in names)):
        raise UsageError(
            f"model.lora.target_modules must be a string or a non-empty list of strings, not {targets!r}"
        )
    if isinstance(targets, str):
        try:
            re.compile(targets)
        except re.error as error:
            raise UsageError(f"model.lora.target_modules is not a regular expression: {error}") from None


def _check_resources(name: str, resources: dict[str, Any]) -> None:
    for resource, amount in resources.items():
        if resource in ("CPU", "GPU", "memory", "object_store_memory"):
            raise UsageError(f"{name} is for custom resources, and {resource} is one of Ray's own")
        if type(amount) not in (int, float) or not (
            0 < amount <= 1 or (1 < amount < math.inf and amount % 1 == 0)
        ):
            raise UsageError(
                f"{name}.{resource} must be a fraction or a whole number above 0, not {amount!r}"
            )


def _check_url(name: str, url: str | None) -> None:
    if url and not url.lower().startswith(("http://", "https://")):
        raise UsageError(f"{name} must begin with http:// or https://")


def _check_diet(diet: Diet) -> None:
    prices(diet.prices, "diet.prices")
    _check_url("diet.reflector.url", diet.reflector.url)
    if diet.reducer == "paper" and not diet.reflector.url:
        raise UsageError("the paper's reducer needs a model to ask: set diet.reflector.url and its model")
    if diet.reflector.url and not diet.reflector.model:
        raise UsageError("with diet.reflector.url, set diet.reflector.model to the model's name there")
    if diet.reflector.url and diet.reducer not in ("rules", "paper"):
        raise UsageError(f"the reducer {diet.reducer} takes no reflector: use rules or paper")


def _check_gateway(config: Config) -> None:
    gateway = config.gateway
    _check_url("gateway.upstream", gateway.upstream)
    if gateway.upstream and "@" in gateway.upstream.split("/")[2]:
        raise UsageError("gateway.upstream may hold no credentials: each client's own key is passed on")
    gateway.certificate = gateway.certificate and _absolute(gateway.certificate)
    gateway.key_file = gateway.key_file and _absolute(gateway.key_file)
    gateway.max_replicas = max(gateway.max_replicas, gateway.min_replicas)
    if not gateway.grammar and config.context.policy != "keep":
        raise UsageError("with gateway.grammar=false nothing edits the context: set context.policy=keep")


def _check_endpoint(endpoint: Endpoint) -> None:
    _check_url("endpoint.url", endpoint.url)
    if endpoint.url and not endpoint.model:
        raise UsageError("with endpoint.url, set endpoint.model to the model's name there")
    if Path(endpoint.tokenizer).expanduser().exists():
        endpoint.tokenizer = _absolute(endpoint.tokenizer)


def _check_model(config: Config, needed: bool) -> None:
    model = config.model
    if model.lora:
        _check_lora(model.lora)
    if model.revision and (not model.path or Path(model.path).expanduser().exists()):
        raise UsageError("model.revision requires a model.path that names a model on the Hugging Face hub")
    if model.path:
        model.tiny = None
        if (folder := Path(model.path).expanduser()).exists():
            model.path = str(folder.resolve())
    elif not model.tiny:
        if needed and not config.endpoint.url:
            raise no_model()
    elif not config.cold_start:
        raise UsageError("the tiny model needs its cold start: with cold_start=null, set model.path too")
    elif model.tiny.width % 32:
        raise UsageError(f"model.tiny.width must be a multiple of 32, not {model.tiny.width}")


def no_model() -> UsageError:
    return UsageError("no model is named: set model.path to a Hugging Face name or a folder")


def check_environment(env: Env, prefix: str) -> None:
    for entry in fields(Env):
        _check_value(f"{prefix}.{entry.name}", getattr(env, entry.name), entry.metadata["rule"])
    _check_resources(f"{prefix}.resources", env.resources)
    _check_gpu_amount(f"{prefix}.gpus", env.gpus)
    _check_bounds(f"{prefix}.max_hosts", env.max_hosts, env.hosts)
    if redact(env.name) != env.name:
        raise UsageError(
            f"{prefix}.name is stored with every episode: give a secret as {prefix}.options.token"
        )
    if isinstance(token := env.options.get("token"), str):
        env.options["token"] = token = token.strip()  # one that is read from a file ends in a newline
        if not (token.isascii() and token.isprintable()):
            raise UsageError(f"{prefix}.options.token must be one line of ASCII")


def _check_value(name: str, value: Any, rule: Rule) -> None:
    if rule.choices and value not in rule.choices:
        raise unknown(name, value, rule.choices)
    if not isinstance(value, int | float):
        return
    if not (rule.low <= value <= rule.high and rule.above < value < math.inf):
        bounds = {"at least": rule.low, "above": rule.above, "at most": rule.high}
        wanted = " and ".join(f"{words} {bound}" for words, bound in bounds.items() if math.isfinite(bound))
        raise UsageError(f"{name} must be {wanted or 'finite'}, not {value}")


def prices(value: Any, name: str = "prices") -> Prices:
    """A price table, from its name or from its three prices."""
    if isinstance(value, str):
        if value not in PRICES:
            raise unknown(name, value, PRICES)
        return PRICES[value]
    wanted = [entry.name for entry in fields(Prices)]
    if not isinstance(value, dict) or set(value) != set(wanted):
        raise UsageError(f"{name} must be {' or '.join(PRICES)}, or a table of {', '.join(wanted)}")
    for kind, price in value.items():
        if type(price) not in (int, float) or not 0 <= price < math.inf:
            raise UsageError(f"{name}.{kind} must be a number of at least 0, not {price!r}")
    return Prices(**value)
