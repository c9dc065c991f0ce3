"""WebShop's pages as text: search, results, an item with its options, and the item's details."""

import re
from collections.abc import Callable, Sequence
from functools import partial

from elision.rollout.envs.data import existing, whole_number
from elision.rollout.envs.environment import Environment, Move, Split, Step
from elision.rollout.envs.prompts import INSTRUCTIONS
from elision.rollout.envs.webshop.products import Product
from elision.rollout.envs.webshop.reward import fits, noun_finder, reward
from elision.rollout.envs.webshop.shop import Shop, open_shop

_ACTION = re.compile(r"(search|click)\s*\[(.*)\]", re.DOTALL | re.IGNORECASE)
_PAGE = 10
_SOURCE = "which the setup script of https://github.com/princeton-nlp/WebShop downloads"


def _label(text: str) -> str:
    return " ".join(text.lower().split())


class WebShop(Environment):
    instructions = INSTRUCTIONS["webshop"]
    max_turns = 12

    def __init__(
        self,
        products: str = "",
        goals: str = "",
        human_goals: str = "",
        train_tasks: int = 100_000,
        test_tasks: int = 200,
        tagger: str = "",
    ) -> None:
        self._files = (
            existing(
                "products",
                products,
                f"items_shuffle_1000.json or items_shuffle.json, {_SOURCE}. "
                "With it, env.options.goals takes items_ins_v2_1000.json or items_ins_v2.json",
            ),
            existing("goals", goals, f"items_ins_v2_1000.json or items_ins_v2.json, {_SOURCE}"),
            existing("human_goals", human_goals, f"items_human_ins.json, {_SOURCE}") if human_goals else None,
        )
        self._counts = {
            "train": whole_number("train_tasks", train_tasks),
            "test": whole_number("test_tasks", test_tasks),
        }
        self._nouns = noun_finder(tagger)
        self._buttons: dict[str, Callable[[], Step]] = {}
        self._queries: list[str] = []
        self._results: list[Product] | None = None
        self._page = 0
        self._item: Product | None = None
        self._chosen: dict[str, str] = {}

    @property
    def _shop(self) -> Shop:
        return open_shop(*self._files)

    def tasks(self, split: Split) -> Sequence[str]:
        return self._shop.task_ids(split, self._counts[split])

    def reset(self, task_id: str) -> str:
        self._goal = self._shop.goal(task_id)
        return f"{self._goal}\n{self._search_page().observation}"

    def step(self, action: str) -> Step:
        if not (match := _ACTION.fullmatch(action.strip())):
            return Step("Use search[words] or click[button].")
        if match[1].lower() == "search":
            self._queries.append(match[2])
            self._results = self._shop.search(match[2])
            return self._results_page(0)
        press = self._buttons.get(_label(match[2]))
        return press() if press else Step("This page has no such button.")

    def _button(self, text: str, press: Callable[[], Step]) -> str:
        self._buttons.setdefault(_label(text), press)
        return f"[{text}]"

    def _new_page(self, back: Callable[[], Step] | None) -> str:
        self._buttons = {}
        return self._button("Back to Search", self._search_page) + (
            f" {self._button('< Prev', back)}" if back else ""
        )

    def _search_page(self) -> Step:
        self._buttons, self._results, self._item = {}, None, None
        return Step("You are on the search page.")

    def _results_page(self, page: int) -> Step:
        results, self._page, self._item = self._results or [], page, None
        top = self._new_page(partial(self._results_page, page - 1) if page else None)
        if len(results) > (page + 1) * _PAGE:
            top += " " + self._button("Next >", partial(self._results_page, page + 1))
        rows = (
            f"{self._button(product.asin, partial(self._open, product))} {product.name} {product.price_tag}"
            for product in results[page * _PAGE : (page + 1) * _PAGE]
        )
        return Step("\n".join([top, f"Page {page + 1}, of {len(results)} results", *rows]))

    def _open(self, product: Product) -> Step:
        self._chosen = {}
        return self._item_page(product)

    def _item_page(self, product: Product) -> Step:
        self._item = product
        top = self._new_page(partial(self._results_page, self._page))
        details = {"Description": product.description, "Features": "\n".join(product.features)}
        bottom = [
            self._button(title, partial(self._details, product, text)) for title, text in details.items()
        ]
        bottom.append(self._button("Buy Now", partial(self._buy, product)))
        options = (
            f"{name}: "
            + " ".join(self._button(value, partial(self._choose, name, value)) for value in values)
            for name, values in product.options.items()
        )
        return Step("\n".join([top, product.name, f"Price: {product.price_tag}", *options, " ".join(bottom)]))

    def _choose(self, name: str, value: str) -> Step:
        self._chosen[name] = value
        return Step(
            "You have chosen " + ", ".join(f"{name}: {value}" for name, value in self._chosen.items())
        )

    def _details(self, product: Product, text: str) -> Step:
        return Step(f"{self._new_page(partial(self._item_page, product))}\n{text}")

    def _buy(self, product: Product) -> Step:
        return Step(
            "Thank you for shopping.", reward(self._goal, product, self._chosen.values(), self._nouns), True
        )

    def expert(self) -> Move | None:
        """Knows which product is meant, but searches with the goal's words first."""
        goal, product = self._goal, self._goal.product
        if self._item is product and "buy now" in self._buttons:
            for option in goal.options:
                offers = [
                    value
                    for name, values in product.options.items()
                    if name not in self._chosen and option[0] in ("", name)
                    for value in values
                    if fits(option, value)
                ]
                met = option[0] in self._chosen or (
                    not option[0] and any(fits(option, v) for v in self._chosen.values())
                )
                if offers and not met:
                    value = option[1] if option[1] in offers else offers[0]
                    return Move(f"The task asks for {option[1]}, so I choose it.", f"click[{value}]")
            return Move("This fits the task and its price, so I buy it.", "click[Buy Now]")
        if self._item:
            return Move("This page does not have what I need.", "click[< Prev]")
        if _label(product.asin) in self._buttons:
            return Move(f"{product.asin} looks like the best match.", f"click[{product.asin}]")
        if product in (self._results or [])[(self._page + 1) * _PAGE : 3 * _PAGE]:
            return Move("Nothing on this page fits well, so I look further.", "click[Next >]")
        if not self._queries:
            return Move(
                "I search with the words of the task.", f"search[{goal.wish.removeprefix('Find me ')}]"
            )
        if product.name not in self._queries:
            return Move("Those results do not fit, so I try other words.", f"search[{product.name}]")
        return None
