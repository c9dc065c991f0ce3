"""Writes a run's episodes as JSON Lines or Parquet, each turn with the very context that it saw."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from elision.rollout import tree
from elision.rollout.episode import Episode
from elision.rollout.errors import UsageError
from elision.services import progress, rllib, row_files
from elision.services.buffer import records, segments
from elision.services.buffer.books import Books
from elision.services.run_folder import RunFolder

_EPISODE_FIELDS = (
    "episode_id",
    "group_id",
    "env",
    "task_id",
    "status",
    "error",
    "success",
    "task_reward",
    "omission_reward",
    "reward",
)
_ARRAYS = ("sampled_ids", "logprobs", "versions")
_OTHER_TURN_FIELDS = ("text", "observation", "omitted", "empty_thought", "is_note")
_TURN = pa.struct(
    [("context_ids", pa.list_(pa.int32())), *map(records.SCHEMA.field, _ARRAYS + _OTHER_TURN_FIELDS)]
)
_SCHEMA = pa.schema(
    [*map(records.SCHEMA.field, _EPISODE_FIELDS), ("trained_at_step", pa.int32()), ("turns", pa.list_(_TURN))]
)

type _Stored = tuple[Episode, int | None, bool]
"""An episode, the step that trained it, and whether it was given a reward."""


def export(run_dir: Path, out: Path, stage: str | None, for_rllib: bool = False) -> int:
    """Write the training episodes, or a stage's evaluation, and return how many there were."""
    write = row_files.writer(out)
    if for_rllib and out.suffix.lower() != ".parquet":
        raise UsageError(f"with --format rllib, --out must end in .parquet, not '{out.name}'")
    folder = RunFolder(run_dir).existing()
    if out.resolve() in (folder.metrics.resolve(), folder.events.resolve()) or out.resolve().is_relative_to(
        folder.buffer.resolve()
    ):
        raise UsageError(f"--out {out} would replace a part of the run")
    if stage and not folder.evaluation(stage).exists():
        raise UsageError(f"{run_dir} has no {stage} evaluation yet")
    count = 0

    def episodes() -> Iterator[dict[str, Any]]:
        nonlocal count
        for episode, step, scored in _evaluated(folder, stage) if stage else _trained(folder):
            if scored or not for_rllib:  # to RLlib, an episode without a reward would look like a bad one
                count += 1
                yield _row(episode, step)

    rows, schema = episodes(), _SCHEMA
    if for_rllib:
        rows, schema = rllib.transitions(rows), rllib.SCHEMA
    write(rows, schema)
    return count


def _evaluated(folder: RunFolder, stage: str) -> Iterator[_Stored]:
    for episode in records.episodes(segments.read(folder.evaluation(stage))):
        yield episode, None, episode.status != "failed"


def _trained(folder: RunFolder) -> Iterator[_Stored]:
    surviving = folder.last_checkpoint().step
    books = Books(folder.buffer, folder.settings()["algorithm"]["group_size"])
    steps = {group_id: step for step, batch in enumerate(books.batches[:surviving], 1) for group_id in batch}
    first = min(segments.numbered(folder.buffer), default=1)
    if first > 1:
        progress.say("The oldest episodes are missing, as the log outgrew buffer.keep_gb")
    for episode in records.episodes(segments.read(folder.buffer)):
        if (entry := books.groups.get(episode.group_id)) and entry.segment < first:
            continue  # only a part of its group is left
        scored = books.restore_rewards(episode)
        yield episode, steps.get(episode.group_id) if scored else None, scored


def _row(episode: Episode, trained_at_step: int | None) -> dict[str, Any]:
    turns = [
        {"context_ids": tree.context(episode.turns, index)}
        | {name: getattr(turn, name) for name in _ARRAYS + _OTHER_TURN_FIELDS}
        for index, turn in enumerate(episode.turns)
    ]
    row = {name: getattr(episode, name) for name in _EPISODE_FIELDS}
    return row | {"trained_at_step": trained_at_step, "turns": turns}
