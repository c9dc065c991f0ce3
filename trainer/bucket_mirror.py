"""The last exported version of a bucket of weights, as a safetensors file in host memory."""

import json
from collections.abc import Mapping
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from elision.rollout.generators.weight_delta import HEADER_LENGTH_BYTES, compute_delta, patch_file
from elision.rollout.generators.weights import Bytes

_DTYPE_NAMES = {torch.float32: "F32", torch.bfloat16: "BF16"}


class BucketMirror:
    """The device compares new weights with the mirror, and sends back only the elements that changed.

    The mirror is pinned, so uploading it is fast, and the device keeps no second copy of the weights.
    """

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        header = _create_header(weights)
        is_cuda = next(iter(weights.values())).is_cuda
        size = len(header) + sum(weight.nbytes for weight in weights.values())
        file = torch.empty(size, dtype=torch.uint8, pin_memory=is_cuda)
        self.data: Bytes = file.numpy()
        """The file. It is current after `commit_capture`."""
        self.data.data[: len(header)] = header
        self._offset, self._body = len(header) // 2, file[len(header) :].view(torch.int16)
        self._delta: Tensor | None = None
        self._is_committed = False

    def capture_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Start the transfer of `weights`. The device must be synchronized before `commit_capture`."""
        new, delta = _flatten_bits(weights), None
        if self._is_committed and next(iter(weights.values())).dtype.itemsize == 2:
            delta = compute_delta(self._body.to(new.device, non_blocking=True), new, self._offset)
        if delta is None:
            self._body.copy_(new, non_blocking=True)
        self._delta = None if delta is None else delta.to("cpu", non_blocking=True)
        self._is_committed = False

    def commit_capture(self) -> Bytes | None:
        """Bring `data` up to date, and return the delta from the previous commit if there is one."""
        delta = None if self._delta is None else self._delta.numpy()
        if delta is not None:
            patch_file(self.data, delta)
        self._delta, self._is_committed = None, True
        return delta

    def is_equal(self, weights: Mapping[str, Tensor]) -> bool:
        return self._body.equal(_flatten_bits(weights).cpu())


def _flatten_bits(weights: Mapping[str, Tensor]) -> Tensor:
    return torch.cat([weight.flatten() for weight in weights.values()]).view(torch.int16)


def _create_header(weights: Mapping[str, Tensor]) -> bytes:
    """The safetensors library cannot write into a given buffer, and its `save` copies each tensor thrice."""
    spans = pairwise(accumulate((weight.nbytes for weight in weights.values()), initial=0))
    entries = {
        name: {"dtype": _DTYPE_NAMES[weight.dtype], "shape": weight.shape, "data_offsets": span}
        for (name, weight), span in zip(weights.items(), spans, strict=True)
    }
    header = json.dumps({"__metadata__": {"format": "pt"}, **entries}).encode()
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(HEADER_LENGTH_BYTES, "little") + header
