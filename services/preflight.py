"""What is checked before anything heavy starts, and before the run folder is touched."""

import json
import re
from concurrent.futures import Future
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from threading import Thread
from typing import Any

from huggingface_hub import hf_hub_download

from elision.rollout import context, envs
from elision.rollout.context.policy import ContextPolicy
from elision.rollout.envs.instance import Instance
from elision.rollout.errors import UsageError, nearest
from elision.services import listening
from elision.services.config.schema import Config, Diet, Env, environments
from elision.services.environments import runtime_env
from elision.services.environments.task_set import no_expert

_TRIED_MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "Qwen/Qwen3-4B", "Qwen/Qwen3-8B")


def _loads_here(env: Env) -> bool:
    """One with packages or a GPU of its own may not, and is left to its host."""
    return not (env.runtime_env or env.gpus)


def check_names(config: Config) -> None:
    for env in filter(_loads_here, environments(config.env).values()):
        envs.resolve(env.name)


def check_environments(config: Config, needs_expert: bool) -> None:
    experts = []
    for env in environments(config.env).values():
        if env.runtime_env:
            runtime_env.check(env.runtime_env, "env.runtime_env")
        if env.external:
            check_gateway(config)
        experts.append(not _loads_here(env) or has_expert(env))
    if needs_expert and not any(experts):
        raise no_expert(config)


def has_expert(env: Env) -> bool:
    """Builds the environment, which refuses a wrong name or option."""
    result: Future[bool] = Future()

    def build() -> None:
        try:
            with closing(Instance(environment := envs.create(env.name, env.options))):
                result.set_result(environment.has_expert)
        except UsageError as error:
            result.set_exception(error)
        except BaseException:
            result.set_result(True)  # its host will say what is wrong, with the traceback

    envs.resolve(env.name)  # an import has no deadline
    (thread := Thread(target=build, daemon=True)).start()
    thread.join(env.timeout_seconds)
    if not result.done():
        raise UsageError(
            f"the constructor of {env.name} did not return within "
            f"env.timeout_seconds ({env.timeout_seconds:g})"
        )
    return result.result()


def uses_vllm(config: Config) -> bool:
    """As far as this machine can tell. Only vLLM can use several GPUs."""
    options = config.generator
    if options.engine != "auto":
        return options.engine == "vllm"
    return options.gpus > 1 or bool(options.gpus and find_spec("vllm"))


def check_engine(config: Config) -> None:
    if config.generator.engine == "vllm" and not config.ray.address and not find_spec("vllm"):
        raise UsageError("generator.engine is vllm, which is not installed: install the `vllm` extra")


def check_gateway(config: Config) -> None:
    options = config.gateway
    if not re.fullmatch(r"[\w.~-]*", listening.token_for(options.host, "gateway.host"), re.ASCII):
        raise UsageError(f"{listening.TOKEN_VARIABLE} goes into URLs: use only letters, digits and - _ . ~")
    listening.check_certificate(options.certificate, options.key_file, "gateway.certificate")
    if not config.ray.address:
        listening.listen(options.host, options.port).close()
    policy = type(context.create(config.context.policy, config.context.options))
    if not options.upstream and policy.note is not ContextPolicy.note:
        raise UsageError(f"the gateway cannot apply {config.context.policy}, which calls the model by itself")


def check_diet(diet: Diet) -> None:
    if diet.reducer == "llmlingua2":
        _config_file(diet.llmlingua_model, "diet.llmlingua_model")


def check_model(name: str, max_context: int, revision: str | None = None) -> None:
    check_context(name, model_settings(name, revision), max_context)


def model_settings(name: str, revision: str | None) -> dict[str, Any]:
    try:
        return {**json.loads(_config_file(name, revision=revision).read_bytes())}
    except (ValueError, TypeError) as error:
        raise _unreadable(name, error) from error


def check_context(name: str, settings: dict[str, Any], max_context: int) -> None:
    try:
        rope = settings.get("rope_parameters") or settings.get("rope_scaling") or {}
        positions = float(settings.get("max_position_embeddings", max_context) * rope.get("factor", 1))
    except (ValueError, AttributeError, TypeError) as error:
        raise _unreadable(name, error) from error
    if max_context > positions:
        raise UsageError(f"rollout.max_context is {max_context}, and the model {name} takes {positions:.0f}")


def _unreadable(name: str, error: Exception) -> UsageError:
    return UsageError(f"cannot read the config.json of the model {name}: {error}")


def _config_file(name: str, key: str = "model.path", revision: str | None = None) -> Path:
    folder = Path(name)
    if folder.exists():
        if not (file := folder / "config.json").is_file():
            inside = sorted(str(file.parent) for file in folder.glob("weights/*/config.json"))
            hint = f": did you mean '{inside[-1]}'?" if inside else ""
            raise UsageError(f"{key} '{name}' is not a model folder, as it has no config.json{hint}")
        return file
    try:
        return Path(hf_hub_download(name, "config.json", revision=revision))
    except Exception as error:
        if revision:
            raise UsageError(
                f"model.revision '{revision}' of {name} cannot be fetched from the Hugging Face hub "
                f"({type(error).__name__})"
            ) from error
        close = nearest(name, {*_TRIED_MODELS, *map(str, folder.parent.glob("*/"))} - {name}, cutoff=0.75)
        raise UsageError(
            f"{key} '{name}' is not a folder, and cannot be fetched from the Hugging Face hub "
            f"({type(error).__name__})" + (f": did you mean '{close}'?" if close else "")
        ) from error
