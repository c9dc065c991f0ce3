"""Keyword search over a list of texts."""

import re
from collections.abc import Iterable

import bm25s
import numpy as np
from bm25s.stopwords import STOPWORDS_EN
from numpy.typing import NDArray

_WORD = re.compile(r"\w+")
_STOPWORDS = frozenset(STOPWORDS_EN)
_MAX_QUERY_WORDS = 256


def words(text: str) -> list[str]:
    return [word for word in _WORD.findall(text.lower()) if word not in _STOPWORDS]


def top(scores: NDArray[np.floating], count: int) -> list[int]:
    """The best places. Equal scores keep their order, so that every machine gives the same list."""
    least = np.partition(scores, -count)[-count] if count < len(scores) else -np.inf
    kept = np.flatnonzero(scores >= least)
    return list(map(int, kept[np.argsort(-scores[kept], kind="stable")[:count]]))


class Bm25:
    def __init__(self, texts: Iterable[str]) -> None:
        self._vocabulary: dict[str, int] = {}
        known = self._vocabulary
        ids = [[known.setdefault(word, len(known)) for word in words(text)] for text in texts]
        self._index = bm25s.BM25()
        self._index.index((ids, dict(known)), show_progress=False)

    def search(self, query: str, count: int) -> list[int]:
        ids = [self._vocabulary[word] for word in words(query) if word in self._vocabulary]
        if not ids:
            return []
        scores = self._index.get_scores_from_ids(ids[:_MAX_QUERY_WORDS])
        return [place for place in top(scores, count) if scores[place] > 0]
