"""Episodes as the viewer shows them: each turn's true context, decoded."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from elision.rollout import ledger, tree
from elision.rollout.episode import Episode, Group, Tokens
from elision.rollout.errors import RunError
from elision.services.dashboard.archive import Archive
from elision.trainer.advantages import Advantages

_EPISODE_FIELDS = ("episode_id", "env", "task_id", "status", "error", "success", "task_reward")
_TURN_FIELDS = (
    "parent",
    "shared",
    "context_length",
    "length",
    "parsed",
    "empty_thought",
    "omitted",
    "omitted_tokens",
    "is_note",
)


class Texts:
    """Each distinct stretch of a group's tokens, decoded once.

    Contexts repeat each other, so whole ones would grow with the square of the turns. They are cut before
    special tokens, where no character or word is split, so the pieces join to the text of the whole.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.pieces: list[str] = []
        self._tokenizer, self._places = tokenizer, dict[bytes, int]()
        self._special = [i for i, token in tokenizer.get_added_tokens_decoder().items() if token.special]

    def add(self, ids: Tokens) -> list[int]:
        """The places in `pieces` of its text."""
        cuts = np.flatnonzero(np.isin(ids[1:], self._special)) + 1
        return [self._place(ids[start:end]) for start, end in pairwise([0, *cuts.tolist(), len(ids)])]

    def _place(self, ids: Tokens) -> int:
        if (place := self._places.setdefault(ids.tobytes(), len(self.pieces))) == len(self.pieces):
            self.pieces.append(self._tokenizer.decode(ids.tolist(), skip_special_tokens=False))
        return place


def trained(archive: Archive, step: int, index: int, group: Group) -> dict[str, Any]:
    """The group at `index` in a step's batch. An episode that was left out of it has no reward."""
    algorithm, scored = archive.settings["algorithm"], list(filter(archive.is_scored, group))
    advantages = {}
    if algorithm["method"] == "grpo":
        rule = Advantages(algorithm["sampling"], algorithm["advantage"], algorithm["min_spread"])
        advantages = dict(zip(scored, rule.of(scored), strict=True))
    outcomes = {
        episode: {
            "reward": episode.reward,
            "omission_reward": episode.omission_reward,
            "advantages": advantages.get(episode),
        }
        for episode in scored
    }
    place = {"source": "training", "step": step, "index": index, "count": len(archive.steps[step])}
    return place | _shown(archive, sorted(group, key=lambda episode: episode.episode_id), outcomes)


def evaluated(archive: Archive, stage: str, index: int, pages: Sequence[Sequence[str]]) -> dict[str, Any]:
    episodes = archive.evaluated(stage, pages[index])
    outcomes = {episode: {"reward": episode.reward} for episode in episodes if episode.status != "failed"}
    return {"source": stage, "index": index, "count": len(pages)} | _shown(archive, episodes, outcomes)


def _shown(archive: Archive, episodes: Group, outcomes: dict[Episode, Any]) -> dict[str, Any]:
    file = archive.folder.weights(0) / "tokenizer.json"
    if not file.exists():
        raise RunError(f"episodes cannot be decoded without {file}")
    texts = Texts(_tokenizer(file, file.stat().st_mtime_ns))
    shown = [_episode(episode, texts) | outcomes.get(episode, {}) for episode in episodes]
    return {"episodes": shown, "pieces": texts.pieces}


@lru_cache(maxsize=4)
def _tokenizer(file: Path, written: int) -> Tokenizer:
    return Tokenizer.from_file(str(file))


def _episode(episode: Episode, texts: Texts) -> dict[str, Any]:
    turns = [
        {name: getattr(turn, name) for name in _TURN_FIELDS}
        | {
            "context": texts.add(tree.context(episode.turns, index)),
            "sampled": texts.add(turn.sampled_ids),
            "observation": turn.observation,
            "versions": sorted(set(turn.versions.tolist())),
        }
        for index, turn in enumerate(episode.turns)
    ]
    return {name: getattr(episode, name) for name in _EPISODE_FIELDS} | {
        "tokens": asdict(ledger.count(episode.turns)),
        "branches": tree.branches(episode.turns),
        "turns": turns,
    }
