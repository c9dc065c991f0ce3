"""Takes the learner's weights out: as buckets for generators, and those as a Hugging Face folder."""

import copy
import json
import os
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from elision.rollout.episode import tokens
from elision.rollout.errors import UsageError
from elision.rollout.generators.weights import Bucket, Bytes, Manifest
from elision.trainer.bucket_mirror import BucketMirror
from elision.trainer.learner import Learner, infer
from elision.trainer.packing import pack
from elision.trainer.rows import Row

BUCKET_BYTES = 256 << 20
_PROBE_TOKENS = 64
_MAX_PUBLISH_THREADS = 8
_DELTA_CHECK_STRIDE = 8
_PERTURBED_BIT = 3
"""With up to 4 times this bit of a bfloat16 flipped, a weight moves by about a tenth.

At three times as much a deep model turns chaotic, and rounding in bfloat16 alone fails the probe.
"""


class Exporter:
    """The ranks take turns at the buckets, and each keeps a mirror of its own in host memory.

    `store` copies bytes and returns a handle, and `fetch` gives the bytes back. Every rank makes the same
    calls. Only `take_snapshot` stalls training.
    """

    def __init__(
        self, learner: Learner, store: Callable[[Bytes], Any], fetch: Callable[[Any], Bytes]
    ) -> None:
        self._learner, self._store, self._fetch = learner, store, fetch
        self._mirrors: dict[int, BucketMirror] = {}
        self._previous: dict[int, Bucket] = {}
        self._snapshot: Manifest | None = None
        self._layout: list[list[str]] = [[]]
        self._total_bytes = size = 0
        for name, (shape, _) in learner.policy.list_exported_weights(learner.dtype).items():
            nbytes = shape.numel() * learner.dtype.itemsize
            if size and size + nbytes > BUCKET_BYTES:
                self._layout.append([])
                size = 0
            self._layout[-1].append(name)
            size, self._total_bytes = size + nbytes, self._total_bytes + nbytes

    def export(self, version: int) -> Manifest:
        self.take_snapshot(version)
        return self.publish_snapshot()

    def export_perturbed(self) -> Manifest:
        """A stale copy inside an engine passes the probe while updates are small. It cannot on these."""
        with _perturbed(self._learner):
            return self.export(-1)

    def export_checked_delta(self) -> Manifest:
        """After `export_perturbed`, export weights that differ from those sparsely, and verify the delta.

        Checksums are computed on the mirror, so they cannot show that a delta from the device is wrong.
        """
        with _perturbed(self._learner, skip_every=_DELTA_CHECK_STRIDE):
            manifest = self.export(-1)
            is_equal = [self._mirrors[index].is_equal(weights) for index, weights in self._gather_buckets()]
        if not all(is_equal):
            raise UsageError(
                "the exported weights differ from the learner's after a delta was applied: "
                f"torch {torch.__version__} miscomputes it on this device"
            )
        return manifest

    def take_snapshot(self, version: int) -> None:
        """Move what has changed to host memory, and score the probe. This is a collective."""
        learner = self._learner
        for index, weights in self._gather_buckets():
            if index not in self._mirrors:
                self._mirrors[index] = BucketMirror(weights)
            self._mirrors[index].capture_weights(weights)
        length = min(_PROBE_TOKENS, learner.settings.max_context - 1)
        ids = tokens(np.random.default_rng(0).integers(learner.policy.model.config.vocab_size, size=length))
        zeros = np.zeros(length - 1, dtype=np.float32)
        logprobs = infer(learner.policy, pack([Row(ids, np.arange(1, length), zeros, zeros)]))
        # `tolist` waits for the device, and so for the copies to host memory.
        self._snapshot = Manifest(version, learner.settings.dtype, (), ids, tuple(logprobs.tolist()))

    def publish_snapshot(self) -> Manifest:
        """Store this rank's part of the last snapshot. Training may overlap it, but no other snapshot."""
        assert self._snapshot
        with ThreadPoolExecutor(min(torch.get_num_threads(), _MAX_PUBLISH_THREADS)) as threads:
            buckets = tuple(threads.map(self._publish_bucket, self._mirrors))
        self._previous = {bucket.index: bucket for bucket in buckets}
        return replace(self._snapshot, buckets=buckets)

    def _gather_buckets(self) -> Iterator[tuple[int, dict[str, Tensor]]]:
        """Yield the index and the weights of each of this rank's buckets. Iterating is a collective."""
        weights = self._learner.policy.list_exported_weights(self._learner.dtype)
        for index, names in enumerate(self._layout):
            gathered = {name: weights[name][1]() for name in names}
            if _is_ours(index):
                yield index, gathered

    def _publish_bucket(self, index: int) -> Bucket:
        mirror, previous = self._mirrors[index], self._previous.get(index)
        changes = mirror.commit_capture()
        if previous and changes is not None and not changes.size:  # frozen weights
            return previous
        checksum, whole = zlib.crc32(mirror.data.data), self._store(mirror.data)
        if previous and changes is not None:
            return Bucket(index, checksum, whole, previous.checksum, self._store(changes))
        return Bucket(index, checksum, whole)

    def write(self, manifest: Manifest, tokenizer: Any, folder: Path) -> None:
        """Write an exported version for stock transformers to load. Training may go on meanwhile."""
        several = len(self._layout) > 1
        files = [
            f"model-{i:05}.safetensors" if several else "model.safetensors" for i in range(len(self._layout))
        ]
        for bucket in manifest.buckets:
            if _is_ours(bucket.index):
                with (folder / files[bucket.index]).open("wb") as file:
                    file.write(self._fetch(bucket.whole).data)
                    file.flush()
                    os.fsync(file.fileno())
        if dist.get_rank() == 0:
            if several:
                places = {
                    name: file for file, names in zip(files, self._layout, strict=True) for name in names
                }
                listing = {"metadata": {"total_size": self._total_bytes}, "weight_map": places}
                (folder / "model.safetensors.index.json").write_text(json.dumps(listing, indent=2))
            model = self._learner.policy.model
            config = copy.deepcopy(model.config)
            config.dtype = self._learner.dtype
            for part in (config, model.generation_config, tokenizer):
                part.save_pretrained(folder)


def _is_ours(index: int) -> bool:
    return index % dist.get_world_size() == dist.get_rank()


@contextmanager
def _perturbed(learner: Learner, skip_every: int | None = None) -> Iterator[None]:
    """Flipping the same bits again restores the weights exactly, so no copy of them is kept."""

    def flip() -> None:
        noise = torch.Generator(learner.device).manual_seed(learner.shard_index)  # replicas stay equal
        for parameter in learner.policy.model.parameters():
            # The upper half of a float32 is its bfloat16.
            halves = parameter.dtype.itemsize // 2
            bits = parameter.detach().to_local().view(-1).view(torch.int16)[halves - 1 :: halves]
            flips = torch.empty_like(bits).random_(5, generator=noise) << _PERTURBED_BIT
            if skip_every:
                flips[::skip_every] = 0
            bits ^= flips

    flip()
    try:
        yield
    finally:
        flip()
