"""An inference engine in plain torch, with continuous batching and prefix reuse."""

import asyncio
import random
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from elision.rollout.episode import Tokens, tokens
from elision.rollout.generators import cached_attention
from elision.rollout.generators.cached_attention import Decode, Prefill
from elision.rollout.generators.engine import Draft, EngineSettings, Sampling
from elision.rollout.generators.prefix_cache import PrefixCache
from elision.rollout.generators.shelves import Shelves
from elision.rollout.generators.weight_delta import patch_tensors
from elision.rollout.generators.weights import Bytes
from elision.rollout.gpu_memory import CUDA_OVERHEAD_BYTES, limit_gpu_memory
from elision.rollout.models import head_shape, load_decoder

_PREFILL_TOKENS = 4096
"""A step admits no more requests once it has this many prompt tokens to compute."""
CPU_CACHE_BYTES = 2 << 30
_CACHE_FRACTION = 0.8
CACHE_COPIES = 3
"""The rows, their copy while they are resized, and the prefix cache."""


def get_gpu_cache_bytes(gpu_bytes: float, weight_bytes: float) -> int:
    """Return how much of the engine's `gpu_bytes` holds keys and values. The rest is for activations."""
    return max(int(_CACHE_FRACTION * (gpu_bytes - weight_bytes - CUDA_OVERHEAD_BYTES)), 0)


@dataclass(slots=True, eq=False)
class _Request:
    prompt: Tokens
    sampling: Sampling
    draft: Draft
    random: random.Random
    finished: asyncio.Future[None]
    sampled: list[int]

    @property
    def computed(self) -> int:
        """The tokens whose keys and values are known: all but the last that it sampled."""
        return len(self.prompt) + len(self.sampled) - 1


type _Match = tuple[int, Tensor | _Request | None]
"""A prefix's length, and where its keys and values are."""


class TorchEngine:
    """Each step samples one token for every running request, and admits waiting ones in the same pass.

    A request that ends leaves its keys and values in the prefix cache, where its episode's next turn and the
    rest of its group find them.
    """

    def __init__(self, settings: EngineSettings) -> None:
        self._device = torch.device("cuda" if settings.gpu else "cpu")
        dtype = getattr(torch, settings.dtype)
        torch.backends.cuda.enable_cudnn_sdp(False)  # cuDNN would build a plan for each new context length
        gpu_bytes = limit_gpu_memory(settings.gpu_fraction) if settings.gpu else 0
        model = load_decoder(settings.model, cached_attention.NAME, settings.max_context, dtype)
        self._model = model.to(self._device).requires_grad_(False)
        config = model.config
        _, heads, head_dim = head_shape(config)
        shape = (config.num_hidden_layers, 2, 0, heads, 0, head_dim)
        self._like = torch.zeros(shape, dtype=dtype, device=self._device)
        weight_bytes = sum(weight.nbytes for weight in model.parameters())
        memory = get_gpu_cache_bytes(gpu_bytes, weight_bytes) if settings.gpu else CPU_CACHE_BYTES
        self._capacity = memory // (
            CACHE_COPIES * config.num_hidden_layers * 2 * heads * head_dim * dtype.itemsize
        )
        self._max_batch = settings.max_batch
        self._cache = PrefixCache[Tensor](self._capacity)
        self._waiting: deque[_Request] = deque()
        self._running = Shelves[_Request](self._like, self._capacity)
        self._loop: asyncio.Task[None] | None = None
        self.prefilled_tokens = 0

    async def sample(self, prompt: Tokens, sampling: Sampling, draft: Draft) -> None:
        finished = asyncio.get_running_loop().create_future()
        self._waiting.append(_Request(prompt, sampling, draft, random.Random(sampling.seed), finished, []))
        if not self._loop or self._loop.done():
            self._loop = asyncio.create_task(self._run())
        await finished

    async def score(self, ids: Tokens) -> list[float]:
        layers, _, _, heads, _, head_dim = self._like.shape
        part = Prefill(self._like.new_zeros(layers, 2, heads, len(ids), head_dim), len(ids))
        logprobs = self._logits(ids.tolist(), [part], range(len(ids) - 1)).log_softmax(-1)
        return logprobs[range(len(ids) - 1), ids[1:].tolist()].tolist()

    async def load(self, files: Sequence[Path], changes: Sequence[Bytes | None] | None = None) -> None:
        self._retire()
        self._cache = PrefixCache(self._capacity)
        for file, file_changes in zip(files, changes or [None] * len(files), strict=True):
            if file_changes is not None:
                patch_tensors(file, file_changes, self._model.get_parameter, self._device)
                continue
            for name, tensor in load_file(file).items():
                self._model.get_parameter(name).copy_(tensor)

    def check(self) -> None:
        """It lives and dies with this process."""

    def close(self) -> None:
        if self._loop:
            self._loop.cancel()

    async def _run(self) -> None:
        try:
            while self._running or self._waiting:
                self._step()
                await asyncio.sleep(0)  # lets requests arrive, and a weight push cancel them
                self._retire()
        except Exception as error:
            for request in (*self._requests(), *self._waiting):
                if not request.finished.done():
                    request.finished.set_exception(error)
            self._running, self._waiting = Shelves(self._like, self._capacity), deque()

    def _requests(self) -> list[_Request]:
        return [request for shelf in self._running for request in shelf.owners]

    @torch.inference_mode()
    def _step(self) -> None:
        """One pass, over the last token of each running request and the uncached prompt of each new one."""
        decoding = self._requests()
        positions = {shelf: [request.computed for request in shelf.owners] for shelf in self._running}
        prefills = self._admit(decoding)  # first, since it may move a shelf's states
        if not (requests := [*decoding, *prefills]):
            return
        decodes = [Decode(shelf.states, at) for shelf, at in positions.items()]
        ids, last = [request.sampled[-1] for request in decoding], list(range(len(decoding)))
        for request, prefill in prefills.items():
            ids += request.prompt[prefill.cached :].tolist()
            last.append(len(ids) - 1)
        logits = self._logits(ids, [*decodes, *prefills.values()], last)
        for request, token, logprob in zip(requests, *self._draw(requests, logits), strict=True):
            request.sampled.append(token)
            request.draft.ids.append(token)
            request.draft.logprobs.append(logprob)
            if token in request.sampling.stop_ids or len(request.sampled) == request.sampling.max_tokens:
                request.finished.set_result(None)

    def _logits(self, ids: list[int], parts: Sequence[Decode | Prefill], at: Sequence[int]) -> Tensor:
        positions = [position for part in parts for position in part.positions]
        inputs = torch.from_numpy(np.array([ids, positions])).to(self._device)
        output = self._model.base_model(inputs[:1], position_ids=inputs[1:], use_cache=False, parts=parts)
        logits: Tensor = self._model.get_output_embeddings()(output.last_hidden_state[0, list(at)])
        return logits.float()

    def _draw(self, requests: list[_Request], logits: Tensor) -> tuple[list[int], list[float]]:
        """Sample by each request's own random numbers, so that its tokens do not depend on the batch."""
        pairs = [(request.sampling.temperature, request.random.random()) for request in requests]
        temperature, uniform = torch.tensor(pairs, dtype=torch.float64, device=self._device).split(1, dim=1)
        greedy = temperature == 0
        logprobs = (logits / temperature.masked_fill(greedy, 1).float()).log_softmax(-1)
        cumulative = logprobs.exp().cumsum(-1, dtype=torch.float64)
        if not cumulative[:, -1].isfinite().all():
            raise FloatingPointError("the model's logits are not finite")
        drawn = torch.searchsorted(cumulative, uniform * cumulative[:, -1:], right=True)
        drawn = torch.where(greedy, logits.argmax(-1, keepdim=True), drawn)
        return drawn[:, 0].tolist(), logprobs.gather(1, drawn)[:, 0].tolist()

    def _admit(self, decoding: list[_Request]) -> dict[_Request, Prefill]:
        """Give waiting requests a row. Each copies its longest known prefix, from the cache or a live row."""
        running, waiting, budget = self._running, self._waiting, _PREFILL_TOKENS
        live: PrefixCache[_Request] | None = None
        admitted: dict[_Request, _Match] = {}
        while waiting and budget > 0 and len(running) < self._max_batch:
            if (request := waiting[0]).finished.done():
                waiting.popleft()
                continue
            if not running.add(request, len(request.prompt) + request.sampling.max_tokens):
                break
            known = waiting.popleft().prompt[:-1]  # the last token is always computed, for its logits
            if live is None:
                live = PrefixCache(2**62)
                for other in decoding:
                    live.add(other.prompt, other)
            matches: list[_Match] = [self._cache.match(known), live.match(known)]
            admitted[request] = cached, _ = max(matches, key=lambda match: match[0])
            live.add(request.prompt, request)
            budget -= len(request.prompt) - cached
        self.prefilled_tokens += _PREFILL_TOKENS - budget
        return {
            request: Prefill(
                running.row(request),
                len(request.prompt) - cached,
                cached,
                running.row(source) if isinstance(source, _Request) else source,
            )
            for request, (cached, source) in admitted.items()
        }

    @torch.inference_mode()
    def _retire(self) -> None:
        """Free the rows of requests that ended or were cancelled."""
        for request in reversed(self._requests()):
            if request.finished.done():
                if not request.finished.cancelled():
                    known = np.concatenate([request.prompt, tokens(request.sampled[:-1])])
                    self._cache.add(known, self._running.row(request)[:, :, :, : len(known)].clone())
                self._running.remove(request)
