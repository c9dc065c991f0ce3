"""vLLM's CPU worker, with workarounds for defects that only the CPU build of vLLM 0.32 has."""

from __future__ import annotations

from typing import Any

import torch
from vllm.v1.worker.cpu_worker import CPUWorker


class _OffsetlessGenerator(torch.Generator):
    """Ignores the offset, for which a CPU generator raises an error.

    vLLM rewinds a seeded request's generator after each sample that it discards in a chunked prefill.
    Without that, the request skips some random numbers, which does not change the sampled distribution.
    """

    def get_offset(self) -> int:
        return 0

    def set_offset(self, offset: int) -> torch.Generator:
        return self


class CpuWorker(CPUWorker):  # type: ignore[misc]
    def load_model(self, *args: Any, **kwargs: Any) -> None:
        super().load_model(*args, **kwargs)
        torch.Generator = _OffsetlessGenerator  # type: ignore[misc]
        if self.vllm_config.model_config.enforce_eager:
            # Otherwise the first request waits while g++ compiles the sampler's helper functions.
            torch.compiler.set_stance("force_eager")

    def reload_weights(self, *args: Any, **kwargs: Any) -> None:
        super().reload_weights(*args, **kwargs)
        model = self.get_model()
        if model.config.tie_word_embeddings:
            # An update has no tensor for a tied head, so the head would keep its old packed copy.
            model.lm_head.quant_method.process_weights_after_loading(model.lm_head)
