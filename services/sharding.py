"""Chooses how many of the learner's ranks shard one replica of the model (HSDP)."""

from collections.abc import Callable, Sequence
from itertools import groupby


def choose_shard_ranks(
    node_ids: Sequence[str], configured: int | None, fits_memory: Callable[[int], bool]
) -> int | None:
    """Return the ranks per replica, or None for all of them. `node_ids` has the node of each rank.

    By default a replica spans the fewest whole nodes for which `fits_memory` holds. If ranks were lost and
    `configured` no longer divides their count, the next larger divisor is used, which needs less memory.
    """
    rank_count = len(node_ids)
    divisors = [count for count in range(1, rank_count) if not rank_count % count]
    if configured:
        return next((count for count in divisors if count >= configured), None)
    node_size, *other_sizes = {len(list(ranks)) for _, ranks in groupby(node_ids)}
    if other_sizes or node_size * len(set(node_ids)) != rank_count:  # uneven, or not contiguous
        return None
    return next((count for count in divisors if not count % node_size and fits_memory(count)), None)
