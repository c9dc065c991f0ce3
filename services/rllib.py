"""Episodes as the table of transitions that RLlib's offline reader takes."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

# Never text or bytes in `obs` or `new_obs`: by default RLlib takes those for pickles, and loads them.
_IDS = pa.list_(pa.int32())
SCHEMA = pa.schema(
    {
        "eps_id": pa.string(),
        "t": pa.int32(),
        "obs": _IDS,
        "actions": _IDS,
        "rewards": pa.float64(),
        "new_obs": _IDS,
        "terminateds": pa.bool_(),
        "truncateds": pa.bool_(),
        "action_logp": pa.float32(),
        "text": pa.string(),
        "observation": pa.string(),
    }
)


def transitions(episodes: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """An observation is the whole context of a turn, and an action the tokens that it sampled."""
    for episode in episodes:
        turns = episode["turns"]
        for t, turn in enumerate(turns):
            context, sampled, last = turn["context_ids"], turn["sampled_ids"], t == len(turns) - 1
            yield {
                "eps_id": episode["episode_id"],
                "t": t,
                "obs": context,
                "actions": sampled,
                "rewards": episode["reward"] * last,
                "new_obs": np.concatenate([context, sampled]) if last else turns[t + 1]["context_ids"],
                "terminateds": last and episode["status"] == "done",
                "truncateds": last and episode["status"] == "truncated",
                "action_logp": float(turn["logprobs"].sum()),
                "text": turn["text"],
                "observation": turn["observation"],
            }
