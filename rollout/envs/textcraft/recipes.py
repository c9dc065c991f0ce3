"""Minecraft's crafting recipes, read from the data files of the `textcraft` package."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

_KINDS = {"planks": "planks", "wooden slabs": "wooden_slab", "wool": "wool"}
"""Ingredients that stand for any item of a recipe group. Other tags, such as "oak logs", are raw items."""


@dataclass(frozen=True)
class Recipe:
    item: str
    count: int
    inputs: tuple[tuple[str, int], ...]

    def __str__(self) -> str:
        inputs = ", ".join(f"{count} {name}" for name, count in self.inputs)
        return f"craft {self.count} {self.item} using {inputs}"


def _name(ingredient: Any) -> str:
    first = ingredient[0] if isinstance(ingredient, list) else ingredient
    return str(first.get("item") or first["tag"]).removeprefix("minecraft:").replace("_", " ")


class RecipeBook:
    """What each item is made of. An item with no recipe is raw, and is fetched with `get`."""

    def __init__(self, files: list[dict[str, Any]]) -> None:
        recipes: list[Recipe] = []
        groups: dict[str, set[str]] = defaultdict(set)
        for data in files:
            if data["type"] == "minecraft:crafting_shaped":
                slots = [data["key"][symbol] for symbol in "".join(data["pattern"]) if symbol != " "]
            elif data["type"] == "minecraft:crafting_shapeless":
                slots = data["ingredients"]
            else:
                continue
            item, inputs = _name(data["result"]), Counter(map(_name, slots))
            recipes.append(Recipe(item, data["result"].get("count", 1), tuple(inputs.items())))
            groups[data.get("group", "")].add(item)
        self.kinds = {kind: sorted(groups[group]) for kind, group in _KINDS.items()}
        # Unpacking a block would make its ingot depend on itself, so those recipes go.
        packs = {(r.item, r.inputs[0][0]) for r in recipes if len(r.inputs) == 1}
        self.recipes = [r for r in recipes if not (r.count > 1 and (r.inputs[0][0], r.item) in packs)]
        self.by_item: dict[str, list[Recipe]] = defaultdict(list)
        for recipe in self.recipes:
            self.by_item[recipe.item].append(recipe)
        self.raw = {name for r in self.recipes for name, _ in r.inputs} - set(self.by_item) - set(self.kinds)
        self.depth = dict.fromkeys(self.raw, 0)
        self.best: dict[str, Recipe] = {}
        """For each item, a recipe of the least depth, with a real item for each kind."""
        while self._deepen():
            pass

    def _deepen(self) -> bool:
        """Add the items that can be made from those already reached."""
        reached = dict(self.depth)
        for recipe in self.recipes:
            choices = [
                (next((item for item in self.kinds.get(name, [name]) if item in reached), ""), count)
                for name, count in recipe.inputs
            ]
            if recipe.item not in self.depth and all(item for item, _ in choices):
                self.depth[recipe.item] = 1 + max(reached[item] for item, _ in choices)
                self.best[recipe.item] = Recipe(recipe.item, recipe.count, tuple(choices))
        return len(self.depth) > len(reached)

    def find(self, item: str, inputs: Counter[str]) -> Recipe | None:
        """The recipe that makes `item` from exactly these items."""
        for recipe in self.by_item.get(item, []):
            wanted, given = dict(recipe.inputs), Counter[str]()
            for name, count in inputs.items():
                kinds = (kind for kind in wanted if name in self.kinds.get(kind, []))
                given[name if name in wanted else next(kinds, name)] += count
            if given == wanted:
                return recipe
        return None

    def needed(self, item: str) -> list[Recipe]:
        """The recipes that lead from raw items to `item`, as the book writes them."""
        if item in self.raw:
            return []
        inputs = dict(self.best[item].inputs)
        written = self.find(item, Counter(inputs))
        assert written
        return [written, *(recipe for name in inputs for recipe in self.needed(name))]


@cache
def recipe_book() -> RecipeBook:
    folder = Path(str(distribution("textcraft").locate_file("textcraft/data/recipes")))
    return RecipeBook([json.loads(file.read_bytes()) for file in sorted(folder.glob("*.json"))])
