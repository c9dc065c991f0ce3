"""The LLMLingua-2 baseline: a token classifier keeps the words that it thinks matter most."""

import asyncio
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import batched

import numpy as np
import torch
from transformers import AutoModelForTokenClassification, AutoTokenizer
from transformers.utils.logging import disable_progress_bar

from elision.rollout.diet.steps import NOTE, Step
from elision.services.diet.reflector import Attempt

_KEEPS = 0.25
_CHUNK = 510
_SURROGATE = re.compile("[\ud800-\udfff]")


class LLMLingua2:
    def __init__(self, model: str, seconds: float) -> None:
        self._seconds = seconds
        disable_progress_bar()
        self._tokenizer = AutoTokenizer.from_pretrained(model, trust_remote_code=False)
        self._model = AutoModelForTokenClassification.from_pretrained(
            model, use_safetensors=True, trust_remote_code=False
        ).eval()
        self._thread = ThreadPoolExecutor(1)

    async def rewrite(self, window: Mapping[int, Step], target: int) -> Attempt:
        step = window[target]
        texts = (piece.text if piece.fixed else self._compress(piece.text) for piece in step.pieces)
        work = asyncio.get_running_loop().run_in_executor(self._thread, step.rewritten, texts)
        try:
            return Attempt(await asyncio.wait_for(work, self._seconds))
        except TimeoutError:
            return Attempt(step, failure="it was too slow")

    async def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    @torch.inference_mode()
    def _compress(self, text: str) -> str:
        """A word scores the mean of its tokens, and each chunk keeps its best quarter."""
        tokenizer, kept = self._tokenizer, list[str]()
        encoding = tokenizer.backend_tokenizer.encode(_SURROGATE.sub("?", text), add_special_tokens=False)
        for chunk in batched(
            zip(encoding.ids, encoding.word_ids, encoding.offsets, strict=True), _CHUNK, strict=False
        ):
            ids, word_ids, offsets = zip(*chunk, strict=True)
            logits = self._model(
                torch.tensor([[tokenizer.cls_token_id, *ids, tokenizer.sep_token_id]])
            ).logits
            _, starts, counts = np.unique(word_ids, return_index=True, return_counts=True)
            scores = np.add.reduceat(logits[0, 1:-1].softmax(-1)[:, 1].numpy(), starts) / counts
            least = np.quantile(np.repeat(scores, counts), 1 - _KEEPS)
            kept += [
                text[offsets[start][0] : offsets[start + count - 1][1]]
                for start, count, score in zip(starts, counts, scores, strict=True)
                if score > least
            ]
        return " ".join([*kept, NOTE])
