"""Gives every rank the bytes that rank 0 has, with no pickle."""

from itertools import accumulate, pairwise

import torch
import torch.distributed as dist


def broadcast(messages: list[bytes]) -> list[bytes]:
    """The other ranks' `messages` are ignored."""
    if dist.get_world_size() == 1:
        return messages
    source = dist.get_rank() == 0
    dist.broadcast(count := torch.tensor(len(messages)), 0)
    sizes = torch.tensor(list(map(len, messages))) if source else torch.empty(int(count), dtype=torch.int64)
    dist.broadcast(sizes, 0)
    data = bytearray().join(messages) if source else bytearray(int(sizes.sum()))
    dist.broadcast(torch.frombuffer(data, dtype=torch.uint8), 0)
    return [bytes(data[start:end]) for start, end in pairwise(accumulate(sizes.tolist(), initial=0))]
