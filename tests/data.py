"""Small data files for the environments that need some, and the real ones where they are at hand."""

import json
import os
from pathlib import Path

import pytest

from elision.rollout import envs
from elision.rollout.envs.instance import Instance

THINGS = ("lamp", "rug", "mug", "scarf", "kettle", "stool", "clock", "basket")
MATERIALS = ("bamboo", "copper", "linen", "glass", "oak")


def real(name):
    path = Path(os.environ.get("ELISION_TEST_DATA", "../shared/data"), name)
    if not path.exists():
        pytest.skip(f"needs {name} in the folder that ELISION_TEST_DATA names")
    return str(path.resolve())


def expert_share(name, options, split="test", most=None):
    environment, solved = envs.create(name, options), []
    tasks = environment.tasks(split)[:most]
    environment.close()
    for task in tasks:
        instance = Instance(envs.create(name, options))
        solved.append(instance.demonstrate(task, environment.max_turns).success)
        instance.close()
    return sum(solved) / len(solved)


def write_shop(folder):
    """40 products in the form of `items_shuffle.json`. B000000000 is a bamboo lamp."""
    products, goals = [], {}
    for number, (thing, material) in enumerate((t, m) for t in THINGS for m in MATERIALS):
        asin = f"B{number:09}"
        products.append(
            {
                "asin": asin,
                "name": f"{material.title()} {thing.title()}",
                "query": f"{thing}s ",
                "product_category": f"Home › {thing} › All {thing}s",  # noqa: RUF001
                "full_description": f"A handmade {thing} for any home.",
                "small_description": "Easy to clean",
                "pricing": f"${number + 12}.50" if number % 2 == 0 else "$1,020.00$1,040.00",
                "customization_options": {
                    "Color": [{"value": "Dark Blue "}, {"value": "Red/White"}],
                    "Size": [{"value": "Small"}, {"value": "Large"}],
                    "Style": None,
                },
            }
        )
        goals[asin] = {
            "attributes": [f"{material} body"],
            "instruction": f"Find me a handmade {thing} with a {material} body",
            "instruction_attributes": [f"{material} body", "handmade"],
        }
    (folder / "items.json").write_text(json.dumps([*products, products[0], {"asin": "nan"}]))
    (folder / "goals.json").write_text(json.dumps(goals))
    return {"products": str(folder / "items.json"), "goals": str(folder / "goals.json")}


def write_library(folder):
    """40 questions in HotpotQA's form. Each takes two passages: who made a thing, and where they live."""
    questions, corpus = [], {}
    for number, (thing, material) in enumerate((t, m) for t in THINGS for m in MATERIALS):
        name, maker, town = f"{material} {thing}", f"Guild{number}", MATERIALS[number % 3].title() + "ton"
        corpus[name] = [f"The {name} is a household thing.", f" It comes from {maker}."]
        corpus[maker] = [f"{maker} works in {town}."]
        question = f"Where does the maker of the {name} work?"
        questions.append({"question": question, "answer": town, "supporting_facts": [[name, 1], [maker, 0]]})
    (folder / "questions.json").write_text(json.dumps(questions))
    (folder / "corpus.json").write_text(json.dumps(corpus))
    return {"questions": str(folder / "questions.json"), "corpus": str(folder / "corpus.json")}
