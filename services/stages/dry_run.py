"""What a command would start, and whether that fits. It starts no Ray, and makes no run folder."""

import json
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from elision.rollout.errors import UsageError, unknown
from elision.rollout.redaction import redact
from elision.services import cluster, cold_start_data, preflight
from elision.services.analysis_folder import AnalysisFolder
from elision.services.config.load import load
from elision.services.config.schema import Config
from elision.services.model_calls import estimate_stage_calls
from elision.services.model_files import get_revision
from elision.services.run_folder import RunFolder
from elision.services.stages import analysis, evaluation, models, training

COMMANDS = ("train", "sft", "eval", "analyze", "synthesize")
_ASSUMED_GPU = {"name": "an A100, assumed", "gib": 80.0}
_QWEN3 = {
    "model_type": "qwen3",
    "vocab_size": 151936,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 40960,
}
RECIPE_MODELS = {
    "Qwen/Qwen3-4B": _QWEN3 | {"hidden_size": 2560, "intermediate_size": 9728, "tie_word_embeddings": True},
    "Qwen/Qwen3-8B": _QWEN3 | {"hidden_size": 4096, "intermediate_size": 12288, "tie_word_embeddings": False},
}
"""So that the built-in recipes can be sized where the hub is out of reach."""


def dry_run(
    command: str, recipe: str, overrides: Sequence[str], gpu_gib: float | None, case: Sequence[str] = ()
) -> dict[str, Any]:
    """`case` has the overrides of one case of `eval`."""
    if command not in COMMANDS:
        raise unknown("command", command, COMMANDS)
    if gpu_gib is not None and not 0 < gpu_gib <= 10_000:
        raise UsageError(f"a GPU's memory must be in GiB, above 0 and at most 10000, not {gpu_gib:g}")
    return _Plan(command, *_resolve(command, recipe, overrides, case), gpu_gib).result()


def _resolve(
    command: str, recipe: str, overrides: Sequence[str], case: Sequence[str]
) -> tuple[Config, str | None]:
    """The config and the model, as the command itself would have them."""
    if command in ("train", "sft"):
        config = training.open_run(recipe, overrides, reinforce=command == "train")
        return config, training.starting_model(config)
    if command == "eval":
        config, model = evaluation.case(recipe, overrides, case)
    else:
        config = load(recipe, overrides)
        model = (models.choose if command == "analyze" else analysis.teacher)(config, models.names(overrides))
        AnalysisFolder(config).check(model)
    preflight.check_names(config)
    return config, model


class _Plan:
    """A problem would stop the command. A note may hold only for this machine, or only after a fault."""

    def __init__(self, command: str, config: Config, model: str | None, gpu_gib: float | None) -> None:
        self._command, self._config, self._model, self._gpu_gib = command, config, model, gpu_gib
        self._learns = command in ("train", "sft")
        self._problems, self._notes = list[str](), list[str]()

    def result(self) -> dict[str, Any]:
        config, roles = self._config, cluster.roles(self._config, self._learns)
        on_gpus = {kind.name for kind in roles if "GPU" in kind.resources}
        # Without a GPU here, or with another in mind, the run is meant for some other machine.
        for_here = not on_gpus or (self._gpu_gib is None and cluster.local_gpus())
        self._try(self._check_inputs, self._problems)
        for check in (
            partial(cluster.prepare, config, self._learns),
            partial(preflight.check_engine, config),
        ):
            self._try(
                check,
                self._problems if for_here else self._notes,
                "" if for_here else "it cannot run here, as ",
            )
        if config.ray.address:
            self._notes.append("the cluster was not asked whether it has these resources")
        sizes = self._sizes(self._settings(), on_gpus & {"learner rank", "generator"})
        return {
            "command": self._command,
            "config": redact(asdict(config)),
            "roles": [kind._asdict() for kind in cluster.roles(config, self._learns)],
            "resources": dict(cluster.demand(config, self._learns)),
            "model": self._model,
            "model_calls": estimate_stage_calls(self._command, config),
            **sizes,
            "fits": not self._problems,
            "problems": redact(self._problems),
            "notes": redact(self._notes),
        }

    def _try(self, check: Callable[[], None], failures: list[str], heading: str = "") -> None:
        try:
            check()
        except UsageError as error:
            failures.append(f"{heading}{error}")

    def _check_inputs(self) -> None:
        config, options = self._config, self._config.cold_start
        needs_expert = self._command != "eval" and config.analysis.teacher == "expert"
        if self._learns:
            if not options or RunFolder(config.run.dir).weights(0).exists():
                needs_expert = False
            elif options.data != "synthesized":
                needs_expert = not cold_start_data.find(config).conversations
        preflight.check_environments(config, needs_expert)

    def _settings(self) -> dict[str, Any] | None:
        """The model's config.json, which is all that is downloaded."""
        config, name = self._config, self._model
        if not name:
            return None
        try:
            settings = preflight.model_settings(name, get_revision(name, config.model))
        except UsageError as error:
            if name not in RECIPE_MODELS or config.model.revision:
                raise UsageError(
                    f"{error}\nA dry run needs only a folder with the model's config.json"
                ) from None
            settings = RECIPE_MODELS[name]
            self._notes.append(
                f"the config.json of {name} cannot be fetched here, so its usual shape is assumed"
            )
        if self._learns or not config.endpoint.url:
            self._try(
                partial(preflight.check_context, name, settings, config.rollout.max_context), self._problems
            )
        if self._learns or not (config.endpoint.url or preflight.uses_vllm(config)):
            self._try(
                partial(_check_architecture, name, settings, config.rollout.max_context), self._problems
            )
        return settings

    def _sizes(self, settings: dict[str, Any] | None, roles: set[str]) -> dict[str, Any]:
        if not roles:
            return {"parameters": None, "gpu": None, "memory": []}
        from elision.rollout.model_shape import Shape
        from elision.services.stages.gpu_memory import (
            Budget,
            describe_estimate,
        )  # with torch, which takes seconds

        config, gpu, reinforce = self._config, self._gpu(), self._command == "train"
        shape = Shape.of(settings or _tiny_settings(config), self._model or "the tiny model")
        budget, estimates = Budget(shape, gpu["gib"]), []
        if "learner rank" in roles:
            estimates.append(estimate := budget.estimate_role("learner rank", config, reinforce))
            if (fewest := estimate["fewest_ranks"] or 0) > config.learner.min_ranks:
                self._notes.append(
                    f"after a loss, too few ranks may be left to fit: set learner.min_ranks={fewest}"
                )
        if "generator" in roles:
            estimates.append(budget.estimate_role("generator", config, reinforce))
            if (heads := shape.attention.heads) % max(config.generator.gpus, 1):
                self._problems.append(f"generator.gpus must divide the model's {heads} attention heads")
        self._problems += [describe_estimate(estimate) for estimate in estimates if not estimate["fits"]]
        return {"parameters": shape.parameters, "gpu": gpu, "memory": estimates}

    def _gpu(self) -> dict[str, Any]:
        import torch

        from elision.services.stages.gpu_memory import get_gpu_gib

        if self._gpu_gib:
            return {"name": "as given", "gib": self._gpu_gib}
        if not torch.cuda.is_available():
            return dict(_ASSUMED_GPU)
        return {"name": f"this machine's {torch.cuda.get_device_name()}", "gib": get_gpu_gib()}


def _check_architecture(name: str, settings: dict[str, Any], max_context: int) -> None:
    """Apply the loader's checks to the contents of a config.json."""
    from transformers import AutoConfig

    from elision.rollout.models import check_architecture

    try:
        check_architecture(AutoConfig.for_model(**settings), name, max_context)
    except (ValueError, TypeError) as error:
        raise UsageError(f"cannot load the model {name}: {str(error).splitlines()[0][:200]}") from error


def _tiny_settings(config: Config) -> dict[str, Any]:
    import torch

    from elision.trainer import tiny_model

    tiny = config.model.tiny
    assert tiny
    with tempfile.TemporaryDirectory() as folder, torch.random.fork_rng([]):
        tiny_model.build(Path(folder), [], tiny.width, tiny.layers, config.run.seed)
        return dict(json.loads(Path(folder, "config.json").read_bytes()))
