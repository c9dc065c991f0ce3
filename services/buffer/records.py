"""Episodes as Arrow records: one for each turn, then one for the outcome.

A turn's record holds only the tokens that it adds to the tree, so storage grows with what is new.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from operator import attrgetter
from typing import Any

import pyarrow as pa
from cachetools import FIFOCache

from elision.rollout.episode import Episode, Turn

type Record = tuple[Episode, int | None]
"""An episode with the index of one of its turns, or with None for its outcome."""

BATCH_SIZE = 1 << 20
"""A batch takes no more records once their `size` comes to this."""
_REMEMBERED_EPISODES = 20_000

_IDENTITY = {"episode_id": pa.string(), "group_id": pa.int64(), "env": pa.string(), "task_id": pa.string()}
_TURN = {  # in the order of `Turn`'s fields
    "parent": pa.int32(),
    "shared": pa.int32(),
    "prompt_ids": pa.list_(pa.int32()),
    "sampled_ids": pa.list_(pa.int32()),
    "logprobs": pa.list_(pa.float32()),
    "versions": pa.list_(pa.int32()),
    "text": pa.string(),
    "observation": pa.string(),
    "parsed": pa.bool_(),
    "thought_tokens": pa.int32(),
    "empty_thought": pa.bool_(),
    "omitted": pa.list_(pa.int32()),
    "omitted_tokens": pa.int32(),
    "is_note": pa.bool_(),
}
_OUTCOME = {
    "status": pa.string(),
    "error": pa.string(),
    "success": pa.bool_(),
    "task_reward": pa.float64(),
    "omission_reward": pa.float64(),
    "reward": pa.float64(),
}
SCHEMA = pa.schema(_IDENTITY | _TURN | _OUTCOME | {"position": pa.int32()}, metadata={"elision.format": "3"})


_NO_TURN = (None,) * len(_TURN)
_NO_OUTCOME = (None,) * len(_OUTCOME)
_identity, _turn, _outcome = (attrgetter(*names) for names in (_IDENTITY, _TURN, _OUTCOME))


def encode(records: Sequence[Record]) -> pa.RecordBatch:
    rows = (
        (*_identity(episode), *_NO_TURN, *_outcome(episode), len(episode.turns))
        if index is None
        else (*_identity(episode), *_turn(episode.turns[index]), *_NO_OUTCOME, index)
        for episode, index in records
    )
    return pa.RecordBatch.from_arrays(list(zip(*rows, strict=True)), schema=SCHEMA)


def of(episode: Episode) -> list[Record]:
    return [(episode, index) for index in (*range(len(episode.turns)), None)]


def size(record: Record) -> int:
    """Its tokens and its observation's characters."""
    episode, index = record
    if index is None:
        return 0
    turn = episode.turns[index]
    return len(turn.observation) + len(turn.prompt_ids) + len(turn.sampled_ids)


def encode_episodes(episodes: Iterable[Episode]) -> Iterator[pa.RecordBatch]:
    """In few batches, since a batch costs as much as a hundred records in it."""
    waiting, filled = list[Record](), 0
    for record in chain.from_iterable(map(of, episodes)):
        waiting.append(record)
        if (filled := filled + size(record)) >= BATCH_SIZE:
            yield encode(waiting)
            waiting, filled = [], 0
    if waiting:
        yield encode(waiting)


def to_bytes(batch: pa.RecordBatch) -> bytes:
    return bytes(batch.serialize())


def from_bytes(data: bytes) -> pa.RecordBatch:
    batch = pa.ipc.read_record_batch(pa.py_buffer(data), SCHEMA)
    batch.validate(full=True)
    return batch


def _values(batch: pa.RecordBatch, name: str) -> list[Any]:
    column = batch[name]
    if name == "omitted":
        return [tuple(numbers or ()) for numbers in column.to_pylist()]
    if not pa.types.is_list(column.type):
        return list(column.to_pylist())
    flat = column.values.to_numpy()  # tokens stay in the batch's memory
    return [flat[start:end] for start, end in pairwise(column.offsets.to_pylist())]


class Assembler:
    """Puts episodes together from records that arrive in order within an episode, but interleaved.

    A batch whose acknowledgement was lost comes twice. A record counts only at its `position`, so no turn is
    doubled, and an episode that lacks a turn never ends.
    """

    def __init__(self) -> None:
        self.unfinished: dict[str, Episode] = {}
        self._ended: FIFOCache[str, bool] = FIFOCache(_REMEMBERED_EPISODES)

    def add(self, batch: pa.RecordBatch) -> Iterator[Episode]:
        """Yield each episode that this batch completes."""
        columns = {name: _values(batch, name) for name in batch.schema.names}
        columns.setdefault("is_note", [False] * len(batch))  # format 1 has no notes
        positions = columns.get("position")  # nor has format 2 these
        turns = zip(*(columns[name] for name in _TURN), strict=True)
        for row, (episode_id, turn) in enumerate(zip(columns["episode_id"], turns, strict=True)):
            episode = self.unfinished.get(episode_id)
            if positions and positions[row] != (len(episode.turns) if episode else 0):
                continue
            if not episode:
                if episode_id in self._ended:
                    continue
                episode = Episode(**{name: columns[name][row] for name in _IDENTITY})
                self.unfinished[episode_id] = episode
            if columns["status"][row] is None:
                episode.turns.append(Turn(*turn))
            else:
                del self.unfinished[episode_id]
                self._ended[episode_id] = True
                for name in _OUTCOME:
                    setattr(episode, name, columns[name][row])
                yield episode


def episodes(batches: Iterable[pa.RecordBatch]) -> Iterator[Episode]:
    """The episodes that ended, in the order that they did."""
    assembler = Assembler()
    for batch in batches:
        yield from assembler.add(batch)
