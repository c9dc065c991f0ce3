"""Finds passages: by keywords, by embeddings, or by asking a Search-R1 style server."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elision.rollout.data_file import DataFile, required
from elision.rollout.envs import data
from elision.rollout.envs.bm25 import Bm25
from elision.rollout.envs.http import Server


@dataclass(frozen=True, slots=True)
class Passage:
    title: str
    text: str

    def __str__(self) -> str:
        return f"{self.title}\n{self.text}"


type Retriever = Callable[[str, int], list[Passage]]


@data.shared
def local(corpus: Path, encoder: str | None) -> Retriever:
    with DataFile(corpus) as file:
        passages = list(dict.fromkeys(passage for row in file.rows() for passage in _passages(row, file)))
        if not passages:
            raise ValueError("it has no passages")
    if encoder:
        from elision.rollout.envs.deepsearch.dense import Dense  # loads torch

        search = Dense(encoder, list(map(str, passages))).search
    else:
        search = Bm25(map(str, passages)).search
    return lambda query, count: [passages[place] for place in search(query, count)]


@data.shared
def remote(url: str, token: str) -> Retriever:
    server = Server(url, token)

    def request(query: str, count: int) -> dict[str, Any]:
        return {"queries": [query], "topk": count, "return_scores": True}

    def retrieve(query: str, count: int) -> list[Passage]:
        [found] = server.call("", request(query, count))["result"]
        return [_passage(hit.get("document", hit)) for hit in found]

    server.introduction("", "retrieval", request("test", 1))
    return retrieve


def _passages(row: dict[str, Any], file: DataFile) -> list[Passage]:
    """A file that is one object maps titles to texts."""
    if file.where:
        return [_passage(row)]
    return [_passage({"title": title, "text": text}) for title, text in row.items()]


def _passage(entry: dict[str, Any]) -> Passage:
    if "contents" in entry:
        title, _, text = required(entry, "contents").partition("\n")
        return Passage(title.strip('"'), text)
    text = "".join(required(entry, "text"))  # it may be a list of sentences
    return Passage(entry["title"] or "", text)
