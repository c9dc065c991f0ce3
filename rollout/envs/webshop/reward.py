"""WebShop's graded reward: how much of a goal a purchase meets, scaled by how alike the two products are."""

from collections.abc import Callable, Collection
from typing import Any

from rapidfuzz.fuzz import token_set_ratio
from rapidfuzz.utils import default_process

from elision.rollout.envs import bm25
from elision.rollout.envs.data import shared
from elision.rollout.envs.webshop.products import Product
from elision.rollout.envs.webshop.shop import Goal
from elision.rollout.errors import UsageError

type Nouns = Callable[[str], list[str]]

_COLOURS = [
    "beige",
    "black",
    "blue",
    "brown",
    "burgundy",
    "charcoal",
    "coffee",
    "gold",
    "gray",
    "green",
    "grey",
    "ivory",
    "khaki",
    "navy",
    "orange",
    "pink",
    "purple",
    "red",
    "silver",
    "teal",
    "white",
    "wine",
    "yellow",
]


def reward(goal: Goal, bought: Product, chosen: Collection[str], nouns: Nouns) -> float:
    text = " ".join([bought.name, *bought.features, bought.description]).lower()
    met = sum(
        wanted in text or any(_alike(wanted, attribute) for attribute in bought.attributes)
        for wanted in goal.attributes
    )
    met += sum(any(fits(option, value) for value in chosen) for option in goal.options)
    met += bought.price <= goal.price_limit
    return _likeness(goal.product, bought, nouns) * met / (len(goal.attributes) + len(goal.options) + 1)


def fits(option: tuple[str, str], chosen: str) -> bool:
    """A chosen value that names a colour counts as just that colour."""
    name, wanted = option
    if not name or wanted in _COLOURS:
        return _alike(_colour(wanted), _colour(chosen))
    return chosen == wanted or _alike(f"{name} {wanted}", _colour(chosen))


def _colour(value: str) -> str:
    return next((colour for colour in _COLOURS if colour in value), value)


def _alike(one: str, other: str) -> bool:
    return round(token_set_ratio(one, other, processor=default_process)) > 85


def _likeness(wanted: Product, bought: Product, nouns: Nouns) -> float:
    named = nouns(wanted.name)
    overlap = len(set(named) & set(nouns(bought.name))) / len(named) if named else 0.2
    if overlap < 0.1:
        return 0.1 if overlap else 0.0
    same_kind = wanted.query == bought.query or len(wanted.categories & bought.categories) >= 2
    return 1.0 if same_kind or overlap > 0.2 else 0.5


@shared
def noun_finder(tagger: str) -> Nouns:
    """The original finds a title's nouns with spaCy. Without a tagger, every content word counts."""
    if not tagger:
        return lambda title: [word for word in bm25.words(title) if not word.isdecimal()]
    try:
        import spacy

        pipeline: Any = spacy.load(tagger)
    except (ImportError, OSError) as error:
        raise UsageError(f"env.options.tagger needs spaCy and its model {tagger}: {error}") from error
    return lambda title: [token.text.lower() for token in pipeline(title) if token.pos_ in ("NOUN", "PROPN")]
