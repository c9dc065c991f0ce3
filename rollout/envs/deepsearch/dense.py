"""Search by the embeddings of an e5 model."""

import hashlib
import threading
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from huggingface_hub import cached_assets_path
from numpy.typing import NDArray
from tqdm import tqdm
from transformers import AutoModel, AutoTokenizer

from elision.rollout.envs.bm25 import top
from elision.rollout.errors import UsageError

_BATCH = 16
_MAX_TOKENS = 256


class Dense:
    """A corpus is embedded once on each machine, and kept among Hugging Face's cached assets."""

    def __init__(self, model: str, texts: list[str]) -> None:
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(model, trust_remote_code=False)
            self._model: Any = AutoModel.from_pretrained(model, trust_remote_code=False, use_safetensors=True)
        except (OSError, ValueError) as error:
            raise UsageError(
                f"cannot load env.options.encoder {model}: {str(error).splitlines()[0]}"
            ) from error
        self._model.to(self._device).eval()
        self._lock = threading.Lock()  # a tokenizer is not for two threads at once
        key = hashlib.sha256(self._embed(["query: which model is this?"]).round(2).tobytes())
        for text in texts:
            key.update(text.encode(errors="replace") + b"\0")
        file = cached_assets_path("elision", "embeddings") / f"{key.hexdigest()}.npy"
        with FileLock(file.with_suffix(".lock")):
            if not file.exists():
                np.save(draft := file.with_suffix(".draft.npy"), self._embed_corpus(texts))
                draft.replace(file)
        self._vectors = np.load(file, mmap_mode="r")

    def search(self, query: str, count: int) -> list[int]:
        return top(self._vectors @ self._embed([f"query: {query}"])[0], count)

    def _embed_corpus(self, texts: list[str]) -> NDArray[np.float32]:
        vectors = np.empty((len(texts), self._model.config.hidden_size), dtype=np.float32)
        order = np.argsort([len(text) for text in texts])  # so that a batch needs little padding
        for start in tqdm(range(0, len(texts), _BATCH), "embedding the corpus", mininterval=10, delay=5):
            places = order[start : start + _BATCH]
            vectors[places] = self._embed([f"passage: {texts[place]}" for place in places])
        return vectors

    @torch.no_grad()
    def _embed(self, texts: list[str]) -> NDArray[np.float32]:
        with self._lock:
            batch = self._tokenizer(
                texts, padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt"
            ).to(self._device)
            summed = (self._model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1)
        return torch.nn.functional.normalize(summed.float()).cpu().numpy()
