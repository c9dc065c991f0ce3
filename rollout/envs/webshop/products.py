"""Products, from WebShop's own `items_shuffle` files or from JSON Lines that are already parsed."""

import codecs
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ijson

from elision.rollout.data_file import DataFile, required
from elision.rollout.envs.splits import fingerprint

_PRICE = re.compile(r"\$\s*([0-9][0-9,]*(?:\.[0-9]+)?)")
_UNKNOWN_PRICE = 100.0
_ASIN_LENGTH = 10


@dataclass(frozen=True, slots=True)
class Product:
    asin: str
    name: str
    query: str
    categories: frozenset[str]
    description: str
    features: list[str]
    prices: list[float]
    """One price, or the two ends of a range."""
    options: dict[str, list[str]]
    attributes: list[str]

    @property
    def price(self) -> float:
        """What it costs: a fixed point in its range."""
        return self.prices[0] + (self.prices[-1] - self.prices[0]) * fingerprint(self.asin) / 2**64

    @property
    def price_tag(self) -> str:
        return " to ".join(f"${price:.2f}" for price in self.prices)

    @property
    def searched_text(self) -> str:
        options = (f"{name} {' '.join(values)}" for name, values in self.options.items())
        return " ".join([self.name, self.description, *self.features[:1], *options])


def read_products(path: Path, attributes: dict[str, list[str]]) -> dict[str, Product]:
    products: dict[str, Product] = {}
    with DataFile(path) as file:
        for entry in file.rows() if file.has_lines else file.numbered(_streamed(path)):
            asin = required(entry, "asin")
            if asin != "nan" and len(asin) <= _ASIN_LENGTH and asin not in products:
                products[asin] = _product(entry, attributes.get(asin, []))
    return products


def _streamed(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:  # the full file has 5 GB, most of it of no use here
        file.seek(len(codecs.BOM_UTF8) * file.peek().startswith(codecs.BOM_UTF8))
        try:
            yield from ijson.items(file, "item", use_float=True)
        except ijson.JSONError as error:
            raise ValueError(" ".join(str(error).split())) from error


def _product(entry: dict[str, Any], attributes: list[str]) -> Product:
    prices, features = entry.get("pricing"), entry.get("small_description") or []
    if isinstance(prices, str):
        prices = [float(price.replace(",", "")) for price in _PRICE.findall(prices)]
    prices = list(map(float, prices or [_UNKNOWN_PRICE]))[:2]
    if not all(0 <= price < math.inf for price in prices):
        raise ValueError(f"a price must be a number of at least 0, not {prices}")
    options = entry.get("options") or {
        name.lower(): [choice["value"].strip().replace("/", " | ").lower() for choice in choices]
        for name, choices in (entry.get("customization_options") or {}).items()
        if choices is not None
    }
    return Product(
        entry["asin"],
        required(entry, "name"),
        required(entry, "query").lower().strip(),
        frozenset(
            part.strip()
            for part in required(entry, "product_category").split(
                "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}"
            )
        ),
        entry.get("full_description") or "",
        features if isinstance(features, list) else [features],
        prices,
        options,
        attributes,
    )
