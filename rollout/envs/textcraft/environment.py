"""TextCraft: make a goal item from a list of crafting commands, some of them needless."""

import re
from collections import Counter
from collections.abc import Sequence

from elision.rollout.envs.environment import Environment, Move, Split, Step
from elision.rollout.envs.prompts import INSTRUCTIONS
from elision.rollout.envs.splits import fingerprint, split_of
from elision.rollout.envs.textcraft.recipes import Recipe, recipe_book

_AMOUNT = re.compile(r"(?:([1-9][0-9]{0,5}) )?(.+)")
_DISTRACTORS = 10


def _amount(text: str) -> tuple[str, int | None]:
    match = _AMOUNT.fullmatch(text.strip())
    return (match[2], int(match[1]) if match[1] else None) if match else ("", None)


class TextCraft(Environment):
    instructions = INSTRUCTIONS["textcraft"]
    max_turns = 20

    def __init__(self) -> None:
        self._book = recipe_book()
        self._inventory: Counter[str] = Counter()

    def tasks(self, split: Split) -> Sequence[str]:
        return sorted((item for item in self._book.best if split_of(item) == split), key=fingerprint)

    def reset(self, task_id: str) -> str:
        self._goal = task_id
        self._inventory.clear()

        def shuffled(recipes: set[Recipe]) -> list[Recipe]:
            return sorted(recipes, key=lambda recipe: fingerprint(f"{task_id} {recipe}"))

        needed = set(self._book.needed(task_id))
        used = {name for recipe in needed for name, _ in recipe.inputs}
        related = {recipe for recipe in self._book.recipes if not used.isdisjoint(dict(recipe.inputs))}
        commands = shuffled(needed.union(shuffled(related - needed)[:_DISTRACTORS]))
        return "Crafting commands:\n" + "\n".join(map(str, commands)) + f"\n\nGoal: craft {task_id}."

    def step(self, action: str) -> Step:
        verb, _, rest = " ".join(action.lower().split()).partition(" ")
        if verb == "get":
            observation = self._get(rest)
        elif verb == "craft":
            observation = self._craft(rest)
        elif verb == "inventory":
            held = ", ".join(f"{count} {item}" for item, count in self._inventory.items())
            observation = f"Inventory: {held or 'nothing'}"
        else:
            observation = "Could not do that. Use get, craft or inventory."
        done = self._goal in self._inventory
        return Step(observation, float(done), done)

    def _get(self, request: str) -> str:
        item, count = _amount(request)
        if item not in self._book.raw:
            return f"Could not find {item}"
        self._inventory[item] += count or 1
        return f"Got {count or 1} {item}"

    def _craft(self, command: str) -> str:
        output, _, listed = command.partition(" using ")
        item, wanted = _amount(output)
        inputs: Counter[str] = Counter()
        for name, count in map(_amount, listed.split(",")):
            inputs[name] += count or 1
        recipe = self._book.find(item, inputs)
        if not recipe or wanted not in (None, recipe.count):
            return f"Could not find a recipe for {output} with those items"
        if not inputs <= self._inventory:
            return f"Could not find enough items to craft {item}"
        self._inventory -= inputs
        self._inventory[item] += recipe.count
        return f"Crafted {recipe.count} {item}"

    def expert(self) -> Move:
        stock = self._inventory.copy()
        missing: Counter[str] = Counter()
        crafts: list[Recipe] = []

        def take(item: str, count: int) -> None:
            while stock[item] < count and (recipe := self._book.best.get(item)):
                for name, amount in recipe.inputs:
                    take(name, amount)
                crafts.append(recipe)
                stock[item] += recipe.count
            missing[item] += max(count - stock[item], 0)
            stock[item] = max(stock[item] - count, 0)

        take(self._goal, 1)
        for item, count in (+missing).items():
            return Move(
                f"For {self._goal} I lack {count} {item}, which has no recipe.", f"get {count} {item}"
            )
        return Move(f"I hold what {crafts[0].item} needs, so I craft it.", str(crafts[0]))
