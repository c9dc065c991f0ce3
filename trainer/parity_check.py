"""Compares the learner's log-probs and gradient with those of stock transformers on one micro-batch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.tensor import distribute_tensor
from torch.nn.utils import parametrize
from torch.utils.checkpoint import checkpoint
from transformers import AutoModelForCausalLM

from elision.rollout.episode import Episode, Tokens, Turn, tokens
from elision.rollout.errors import UsageError
from elision.rollout.tree import Tree
from elision.trainer.activations import ActivationPlan
from elision.trainer.learner import Learner, infer
from elision.trainer.packing import pack
from elision.trainer.rows import Row, rows_by_episode

_LONG_SEQUENCE_TOKENS = {"cuda": 2304, "cpu": 320}
_TARGET_TOKENS = 32
"""The number of scored tokens at the end of each sequence."""
_MAX_COMPARED_ELEMENTS = 1 << 27
"""The gradient of a larger tensor, such as the embedding of a large model, is not compared."""
_ADAPTER_STD = 0.01
_LOGPROBS = "log-probs"
_REFERENCE_LOGPROBS = "log-probs with the adapters disabled"
_LOGPROB_TOLERANCE = 1e-3
_GRADIENT_TOLERANCE = 1e-2
_ROUNDING_FACTOR = 3
"""In bfloat16 each tolerance grows by this multiple of the error that stock transformers itself has."""
_MAX_ATTEMPTS = 4
"""In bfloat16 one ill-conditioned token can dominate a gradient, and its rounding error is heavy-tailed.

A fault fails on every micro-batch, so a mismatch counts only if it repeats on this many.
"""


class Comparison(NamedTuple):
    """The learner's difference from stock transformers in float32."""

    quantity: str
    error: float
    """For log-probs, the mean absolute difference of the worst sequence.

    For a gradient, the norm of the difference over the expected norm, of the worst tensor.
    """
    tolerance: float


class _Outputs(NamedTuple):
    logprobs: Tensor  # [targets]
    gradients: dict[str, Tensor]


class _Trainable(NamedTuple):
    """A trainable parameter of the learner, and how to derive its gradient from the stock model's."""

    parameter: Any
    stock_name: str
    project_gradient: Callable[[Tensor], Tensor] = lambda gradient: gradient
    """For a LoRA matrix, this maps the gradient of the merged weight to its own."""
    weight_delta: Tensor | float = 0.0
    """What the stock weight needs added to equal the merged weight. Only the entry of B has it."""


def check_parity(learner: Learner, model_path: str | Path) -> list[Comparison]:
    """Raise UsageError unless `learner`, which has not been trained, computes what `model_path` does.

    Every rank must call this. Only rank 0 runs the stock model, raises, and returns any comparisons.
    """
    for seed in range(_MAX_ATTEMPTS):
        comparisons = _compare_micro_batch(learner, model_path, seed)
        mismatches = [entry for entry in comparisons if not entry.error <= entry.tolerance]
        dist.broadcast(mismatch_count := torch.tensor(len(mismatches)), src=0)
        if not mismatch_count:
            break
    if mismatches:
        quantity, error, tolerance = mismatches[0]
        raise UsageError(
            f"the learner differs from stock transformers on {model_path}: the error in the {quantity} is "
            f"{error:.3g}, and the tolerance in {learner.settings.dtype} is {tolerance:.3g}. Either Elision "
            f"does not support this architecture, or torch {torch.__version__} miscomputes it on this device"
        )
    return comparisons


def _compare_micro_batch(learner: Learner, model_path: str | Path, seed: int) -> list[Comparison]:
    length = min(_LONG_SEQUENCE_TOKENS[learner.device.type], learner.settings.max_context)
    episodes = build_episodes(learner.policy.model.config.vocab_size, length, seed)
    rows = sorted(rows_by_episode(episodes), key=lambda row: row.ids.tobytes())
    micro_batch, parameters = pack(rows), _select_parameters(learner.policy.model)
    with _randomize_adapters(parameters), _force_checkpointing(learner):
        trainables = {name: _describe_trainable(learner.policy.model, name) for name in parameters}
        logprobs = infer(learner.policy, micro_batch).cpu()
        learner.imitate(episodes)
        if adapters := learner.policy.adapters:
            with adapters.use_base_model():
                reference_logprobs = infer(learner.policy, micro_batch).cpu()
    if adapters:  # B is zero again, so the policy is the base model
        reference_error = _measure_logprob_error(
            reference_logprobs, infer(learner.policy, micro_batch).cpu(), len(rows)
        )
    gradients = {name: _gather_tensor(entry.parameter.grad) for name, entry in trainables.items()}
    learner.optimizer.zero_grad()
    if dist.get_rank():
        return []
    run_stock_model = partial(_run_stock_model, model_path, rows, trainables, learner.device)
    expected, rounding = run_stock_model(torch.float32), {}
    if learner.dtype != torch.float32:
        rounding = _measure_errors(run_stock_model(learner.dtype), expected, len(rows))
    torch.cuda.empty_cache()
    comparisons = []
    for quantity, error in _measure_errors(_Outputs(logprobs, gradients), expected, len(rows)).items():
        tolerance = _LOGPROB_TOLERANCE if quantity == _LOGPROBS else _GRADIENT_TOLERANCE
        comparisons.append(
            Comparison(quantity, error, tolerance + _ROUNDING_FACTOR * rounding.get(quantity, 0))
        )
    if adapters:
        comparisons.append(Comparison(_REFERENCE_LOGPROBS, reference_error.item(), comparisons[0].tolerance))
    return comparisons


@contextmanager
def _randomize_adapters(parameters: dict[str, Any]) -> Iterator[None]:
    """Give each LoRA matrix B random values. At its initial zeros, the adapter has no effect to compare."""
    matrices = [parameter.detach() for name, parameter in parameters.items() if ".lora_B." in name]
    generator = torch.Generator().manual_seed(0)
    for matrix in matrices:
        values = _ADAPTER_STD * torch.randn(matrix.shape, generator=generator)
        matrix.copy_(distribute_tensor(values, matrix.device_mesh, matrix.placements))
    try:
        yield
    finally:
        for matrix in matrices:
            matrix.zero_()


@contextmanager
def _force_checkpointing(learner: Learner) -> Iterator[None]:
    """Checkpoint and offload all layers but the last, as far as the settings allow.

    With a `memory_target`, the learner would not do so for this small micro-batch.
    """
    policy, settings = learner.policy, learner.settings
    layer_count = len(policy.model.base_model.layers) - 1
    plan = ActivationPlan(
        layer_count * (settings.activation_checkpointing or settings.activation_offload),
        layer_count * settings.activation_offload,
    )
    plan_activations, policy.plan_activations = policy.plan_activations, lambda token_count: plan
    try:
        yield
    finally:
        policy.plan_activations = plan_activations


def build_episodes(vocabulary_size: int, length: int, seed: int) -> list[Episode]:
    """Build an episode with a branch of `length` tokens and a short branch, and a second, short episode.

    All three sequences end with the same targets, which also occur early in the long branch. A pretrained
    model copies them wherever it can attend to them, so an error in the attention mask has a large effect.
    """
    generator, unit = np.random.default_rng(seed), min(_TARGET_TOKENS, length // 5)
    prefix, targets, other_prefix = tokens(generator.integers(vocabulary_size, size=(3, unit)))
    padding = tokens(generator.integers(vocabulary_size, size=length - 3 * unit))

    def build_episode(contexts: Sequence[Tokens]) -> Episode:
        tree, zeros = Tree(), np.zeros(unit, np.float32)
        turns = [Turn(*tree.add(context, targets), targets, zeros, tokens(zeros)) for context in contexts]
        return Episode("parity", 0, "", "", turns)

    branches = np.concatenate([prefix, targets, padding]), np.concatenate([prefix, other_prefix[1:]])
    return [build_episode(branches), build_episode([other_prefix])]


def _select_parameters(model: nn.Module) -> dict[str, Any]:
    """Select the first and the last two trainable layers, and the trainable parameters outside the layers.

    The first layer's gradient has passed through every other layer. The last layers' has the least rounding.
    """
    by_layer: dict[str, dict[str, Any]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad and parameter.numel() <= _MAX_COMPARED_ELEMENTS:
            by_layer.setdefault(_get_layer_index(name), {})[name] = parameter
    selected, layers = by_layer.pop("", {}), list(by_layer.values())
    for layer in (*layers[:1], *layers[-2:]):
        selected |= layer
    return selected


def _describe_trainable(model: nn.Module, name: str) -> _Trainable:
    parameter = model.get_parameter(name)
    module_name, _, suffix = name.partition(".lora_")
    if not suffix:
        return _Trainable(parameter, name)
    matrix_name, adapter, _ = suffix.split(".")
    module: Any = model.get_submodule(module_name)
    lora_a, lora_b = (_gather_tensor(matrices[adapter].weight) for matrices in (module.lora_A, module.lora_B))
    stock_name, scaling = f"{module_name}.weight", module.scaling[adapter]
    if matrix_name == "A":
        return _Trainable(parameter, stock_name, lambda gradient: scaling * lora_b.T @ gradient)
    return _Trainable(
        parameter, stock_name, lambda gradient: gradient @ lora_a.T * scaling, scaling * lora_b @ lora_a
    )


def _get_layer_index(parameter_name: str) -> str:
    """Return the index of the parameter's decoder layer, or an empty string if it is in none."""
    return parameter_name.partition(".layers.")[2].partition(".")[0]


def _gather_tensor(sharded: Any) -> Tensor:
    gathered: Tensor = sharded.detach().full_tensor()
    return gathered.to("cpu", torch.float32, copy=True)


class _CopyToDevice(nn.Module):
    """A parametrization that keeps a weight in host memory and copies it to `device` for each use."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self._device, self._dtype = device, dtype

    def forward(self, weight: Tensor) -> Tensor:
        return weight.to(self._device).to(self._dtype)


def _run_stock_model(
    model_path: str | Path,
    rows: Sequence[Row],
    trainables: dict[str, _Trainable],
    device: torch.device,
    dtype: torch.dtype,
) -> _Outputs:
    """Run each row as a plain sequence. `device` holds one layer's weights and activations at a time."""
    model: Any = AutoModelForCausalLM.from_pretrained(
        model_path, dtype="auto", attn_implementation="eager", use_safetensors=True, trust_remote_code=False
    )
    model.requires_grad_(False)
    weights = {name: model.get_parameter(entry.stock_name) for name, entry in trainables.items()}
    for name, weight in weights.items():
        # In float32, so that its gradient accumulates in float32.
        weight.data = weight.data.float() + trainables[name].weight_delta
        weight.requires_grad_()
    for module in list(model.modules()):
        for name, buffer in list(module.named_buffers(recurse=False)):
            setattr(module, name, buffer.to(device))
        for name, _ in list(module.named_parameters(recurse=False)):
            parametrize.register_parametrization(module, name, _CopyToDevice(device, dtype), unsafe=True)
    for layer in model.base_model.layers:
        layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
    logprobs, target_count = [], sum(len(row.sampled) for row in rows)
    for row in rows:
        ids, positions = torch.from_numpy(row.ids).to(device, torch.long), torch.from_numpy(row.sampled)
        logits = model(ids[None], use_cache=False, logits_to_keep=positions - 1).logits[0]
        row_logprobs = logits.float().log_softmax(-1).gather(1, ids[positions, None])[:, 0]
        (-row_logprobs.sum() / target_count).backward()
        logprobs.append(row_logprobs.detach().cpu())
    gradients = {name: entry.project_gradient(weights[name].grad) for name, entry in trainables.items()}
    return _Outputs(torch.cat(logprobs), gradients)


def _measure_logprob_error(actual: Tensor, expected: Tensor, row_count: int) -> Tensor:
    return (actual - expected).abs().view(row_count, -1).mean(1).max()


def _measure_errors(actual: _Outputs, expected: _Outputs, row_count: int) -> dict[str, float]:
    """Return the error of each quantity. Layers are separate, since rounding grows toward the first."""
    errors = {_LOGPROBS: _measure_logprob_error(actual.logprobs, expected.logprobs, row_count)}
    # A gradient that is zero in exact arithmetic has no meaningful relative error.
    min_norm = 1e-3 * max(gradient.norm().item() for gradient in expected.gradients.values())
    for name, gradient in expected.gradients.items():
        error = (actual.gradients[name] - gradient).norm() / gradient.norm().clamp(min=min_norm)
        quantity = (
            f"gradient of layer {index}" if (index := _get_layer_index(name)) else f"gradient of {name}"
        )
        errors[quantity] = torch.maximum(error, errors.get(quantity, error))  # unlike `max`, it keeps a NaN
    return {quantity: error.item() for quantity, error in errors.items()}
