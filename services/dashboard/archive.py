"""Finds a few of a run's stored episodes without reading the rest."""

from collections.abc import Collection, Iterable, Iterator
from itertools import batched

import pyarrow as pa
import pyarrow.compute as pc

from elision.rollout.episode import Episode, Group
from elision.services.buffer import records, segments
from elision.services.buffer.books import Books
from elision.services.run_folder import RunFolder

PAGE = 8
"""An evaluation has no groups, and is shown this many episodes at a time."""


class Archive:
    """The groups that were in a batch when it was opened."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.settings = folder, folder.settings()
        self.books = books = Books(folder.buffer, self.settings["algorithm"]["group_size"])
        self._segments = segments.numbered(folder.buffer)
        first = min(self._segments, default=0)
        whole = (
            [group for group in batch if 0 < first <= books.groups[group].segment] for batch in books.batches
        )
        self.steps = {step: groups for step, groups in enumerate(whole, 1) if groups}
        """The groups of each step that `buffer.keep_gb` has left whole."""

    def groups(self, wanted: Iterable[int]) -> dict[int, Group]:
        """Each is read up to its last scored episode. One that was trimmed meanwhile is left out."""
        entries = {group: self.books.groups[group] for group in wanted}
        missing = {group: len(entry.rewards or ()) for group, entry in entries.items()}
        found: dict[int, Group] = {group: [] for group in entries}
        assembler = records.Assembler()
        for number, path in self._segments.items():
            if not (due := {group for group in missing if entries[group].segment <= number}):
                continue
            try:
                for batch in _only("group_id", due, segments.batches(path)):
                    for episode in assembler.add(batch):
                        found[episode.group_id].append(episode)
                        missing[episode.group_id] -= self.books.restore_rewards(episode)
                    if not any(missing[group] for group in due):
                        break
            except FileNotFoundError:
                for group in due:
                    del found[group], missing[group]
            missing = {group: count for group, count in missing.items() if count}
        return {group: episodes for group, episodes in found.items() if group not in missing}

    def is_scored(self, episode: Episode) -> bool:
        return episode.episode_id in (self.books.groups[episode.group_id].rewards or ())

    def pages(self, stage: str) -> list[tuple[str, ...]]:
        """The ids of an evaluation's episodes."""
        ended = (
            name
            for batch in segments.read(self.folder.evaluation(stage))
            for name in batch["episode_id"].filter(batch["status"].is_valid()).to_pylist()
        )
        return list(batched(ended, PAGE, strict=False))

    def evaluated(self, stage: str, names: Collection[str]) -> list[Episode]:
        batches = segments.read(self.folder.evaluation(stage))
        return list(records.episodes(_only("episode_id", names, batches)))


def _only(
    column: str, values: Collection[int | str], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    wanted = pc.SetLookupOptions(pa.array(list(values), records.SCHEMA.field(column).type))
    for batch in batches:
        if (rows := pc.is_in(batch[column], options=wanted)).true_count:
            yield batch.filter(rows)
