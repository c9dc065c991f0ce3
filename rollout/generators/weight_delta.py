"""The delta between two versions of a safetensors file of 16-bit weights.

In bfloat16 an optimizer step changes few elements. A delta is the ascending int32 indices of those elements,
counted in 16-bit units from the start of the file, followed by their new int16 bit patterns.
"""

import json
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from elision.rollout.generators.weights import Bytes

_INDEX_BYTES, _VALUE_BYTES = 4, 2
_CHANGE_BYTES = _INDEX_BYTES + _VALUE_BYTES
HEADER_LENGTH_BYTES = 8


def compute_delta(old: Tensor, new: Tensor, offset: int) -> Tensor | None:
    """Return the delta as uint8 on the tensors' device, or None if it would be larger than `new`.

    `old` and `new` are flat int16 tensors, which begin `offset` elements into the file.
    """
    is_changed = old != new
    if int(is_changed.count_nonzero()) * _CHANGE_BYTES >= new.nbytes or offset + len(new) >= 2**31:
        return None
    indices = is_changed.nonzero().flatten()
    return torch.cat([(indices + offset).int().view(torch.uint8), new[indices].view(torch.uint8)])


def _split_delta(delta: Bytes) -> tuple[NDArray[np.int32], NDArray[np.int16]]:
    boundary = len(delta) // _CHANGE_BYTES * _INDEX_BYTES
    return delta[:boundary].view(np.int32), delta[boundary:].view(np.int16)


def patch_file(data: Bytes, delta: Bytes) -> None:
    """Apply `delta` in place to the bytes of a file."""
    indices, values = _split_delta(delta)
    data.view(np.int16)[indices] = values


def patch_tensors(
    file: Path, delta: Bytes, get_tensor: Callable[[str], Tensor], device: torch.device
) -> None:
    """Apply `delta` in place to tensors on `device`. Only the header of `file` is read, for their offsets."""
    with file.open("rb") as stream:
        entries = json.loads(stream.read(int.from_bytes(stream.read(HEADER_LENGTH_BYTES), "little")))
        header_bytes = stream.tell()
    del entries["__metadata__"]
    host_indices, host_values = _split_delta(delta)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # `delta` may be read-only
        indices, values = (torch.from_numpy(array).to(device) for array in (host_indices, host_values))
    for name, entry in entries.items():
        bounds = np.array([(header_bytes + end) // _VALUE_BYTES for end in entry["data_offsets"]], np.int32)
        rows = slice(*np.searchsorted(host_indices, bounds))
        get_tensor(name).view(-1).view(torch.int16)[indices[rows] - int(bounds[0])] = values[rows]
