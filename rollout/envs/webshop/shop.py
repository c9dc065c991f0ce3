"""The catalogue, its search index, and the goals that its products give."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from elision.rollout.data_file import DataFile
from elision.rollout.envs import data
from elision.rollout.envs.bm25 import Bm25
from elision.rollout.envs.environment import Split
from elision.rollout.envs.splits import fingerprint, split_of
from elision.rollout.envs.webshop.products import Product, read_products
from elision.rollout.errors import UsageError

_RESULTS = 50
_HIGHEST_LIMIT = 990


@dataclass(frozen=True, slots=True)
class Goal:
    product: Product
    wish: str
    attributes: list[str]
    options: list[tuple[str, str]]
    """Names and values. What people wrote has no names."""
    price_limit: float

    def __str__(self) -> str:
        price = f", and price lower than {self.price_limit:.2f} dollars"
        return self.wish + (price if math.isfinite(self.price_limit) else "")


class _Wish(NamedTuple):
    text: str
    attributes: list[str]
    options: list[str] | None
    """What a person asked for. None stands for every combination of the product's options."""


def _by_product(file: DataFile) -> dict[str, Any]:
    if not isinstance(notes := file.value(), dict):
        raise ValueError("it must be one object, with each product's ASIN as a key")
    return notes


def _generated(note: dict[str, Any]) -> list[_Wish]:
    return (
        [_Wish(note["instruction"], note["instruction_attributes"], None)] if note.get("instruction") else []
    )


def _written(notes: list[dict[str, Any]]) -> list[_Wish]:
    return [
        _Wish(note["instruction"].strip("."), note["instruction_attributes"], note["instruction_options"])
        for note in notes
        if note["instruction_attributes"]
    ]


class Shop:
    """A task's id is its product's ASIN and a number. All goals of a product are in the same split."""

    def __init__(self, products: Path, goals: Path, human_goals: Path | None) -> None:
        with DataFile(goals) as file:
            notes = _by_product(file)
            attributes = {asin: note.get("attributes", []) for asin, note in notes.items()}
            wishes = {asin: _generated(note) for asin, note in notes.items()}
        if human_goals:
            with DataFile(human_goals) as file:
                wishes = {asin: _written(notes) for asin, notes in _by_product(file).items()}
        self.products = read_products(products, attributes)
        self._wishes = {asin: some for asin, some in wishes.items() if some and asin in self.products}
        if not self._wishes:
            raise UsageError(f"no product in {products} has an instruction in {human_goals or goals}")
        self._listed = list(self.products.values())
        self._index = Bm25(product.searched_text for product in self._listed)

    def search(self, query: str) -> list[Product]:
        return [self._listed[place] for place in self._index.search(query, _RESULTS)]

    def task_ids(self, split: Split, count: int) -> list[str]:
        """One goal of each product in turn, so that one with many options does not crowd out the rest."""
        asins = sorted((asin for asin in self._wishes if split_of(asin) == split), key=fingerprint)
        if split == "test":  # two products may be asked for in the same words
            trained = {
                w.text for asin, some in self._wishes.items() if split_of(asin) == "train" for w in some
            }
            asins = [asin for asin in asins if trained.isdisjoint(w.text for w in self._wishes[asin])]
        waiting, ids = [(asin, self._count(asin)) for asin in asins], list[str]()
        for number in itertools.count():
            waiting = [(asin, goals) for asin, goals in waiting if number < goals]
            if not waiting or len(ids) >= count:
                break
            ids += [f"{asin}/{(number + fingerprint(asin)) % goals}" for asin, goals in waiting]
        return ids[:count]

    def goal(self, task_id: str) -> Goal:
        asin, number = task_id.split("/")
        product, wishes = self.products[asin], self._wishes[asin]
        rest, place = divmod(int(number), len(wishes))
        wish, attributes, written = wishes[place]
        options = [("", value) for value in written or ()]
        if written is None:
            for name, values in sorted(product.options.items()):
                rest, place = divmod(rest, len(values))
                options.append((name, values[place]))
            wish += " with " * bool(options) + ", and ".join(f"{name}: {value}" for name, value in options)
        limits = range(int(product.price // 10 + 1) * 10, _HIGHEST_LIMIT + 1, 10)[1:4]
        limit = limits[fingerprint(f"limit {asin}") % len(limits)] if limits else math.inf
        return Goal(product, wish, attributes, options, limit)

    def _count(self, asin: str) -> int:
        wishes = self._wishes[asin]
        generated = wishes[0].options is None
        return math.prod(map(len, self.products[asin].options.values())) if generated else len(wishes)


open_shop = data.shared(Shop)
