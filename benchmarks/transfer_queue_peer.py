"""Puts episodes into TransferQueue by groups and by steps, takes each step's, and prints the better time."""

import asyncio
import json
import os
import pickle
import sys
import time
from pathlib import Path

os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = (
    "0"  # on any system, this keeps Ray and so its ports on loopback
)

import numpy as np
import ray
import torch
import transfer_queue as tq
from omegaconf import OmegaConf
from tensordict import NonTensorStack, TensorDict

ARRAYS = ("prompt_ids", "sampled_ids", "logprobs", "versions")


def entries(group, case):
    """Each entry's key, the turns in it, and whatever else it holds."""
    for episode in group:
        about, turns = {name: episode[name] for name in episode if name != "turns"}, episode["turns"]
        for number, part in enumerate([turns] if case == "episodes" else ([turn] for turn in turns)):
            rest = [{name: len(v) if name in ARRAYS else v for name, v in turn.items()} for turn in part]
            yield f"{case}-{episode['episode_id']}-{number}", part, about | {"turns": rest}


async def put(group, case):
    keys, parts, rests = zip(*entries(group, case), strict=True)
    fields = {"rest": NonTensorStack(*rests)}
    for name in ARRAYS:
        rows = [[turn[name] for turn in part] for part in parts]
        values = torch.from_numpy(np.concatenate([array for row in rows for array in row]))
        offsets = torch.tensor(np.cumsum([0, *(sum(map(len, row)) for row in rows)]))
        fields[name] = torch.nested.nested_tensor_from_jagged(values, offsets)
    await tq.async_kv_batch_put(list(keys), "train", TensorDict(fields, batch_size=len(keys)))
    return keys


async def put_and_take(steps, warm_up, case, whole):
    sampled, starts = 0, []
    for groups in steps:
        starts.append(time.perf_counter())
        parts = [[episode for group in groups for episode in group]] if whole else groups
        keys = [key for some in await asyncio.gather(*(put(group, case) for group in parts)) for key in some]
        sampled += len((await tq.async_kv_batch_get(keys, "train"))["sampled_ids"].values())
        await tq.async_kv_clear(keys, "train")
    return time.perf_counter() - starts[warm_up], sampled


async def main(file, warm_up, *cases):
    steps = pickle.loads(Path(file).read_bytes())
    return {
        case: min([await put_and_take(steps, int(warm_up), case, whole) for whole in (False, True)])
        for case in cases
    }


if __name__ == "__main__":
    ray.init("local", include_dashboard=False, num_cpus=8, log_to_driver=False)
    tq.init(OmegaConf.create({"backend": {"SimpleStorage": {"num_data_storage_units": 1}}}))  # faster than 2
    result = asyncio.run(main(*sys.argv[1:]))
    tq.close()
    ray.shutdown(wait_for_processes=True)
    print("\n" + json.dumps(result))
