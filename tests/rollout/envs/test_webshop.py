import json
from pathlib import Path

import pytest

from elision.rollout import envs
from elision.rollout.errors import UsageError
from tests.data import expert_share, real, write_shop

LAMP = "B000000000/0"


@pytest.fixture
def files(tmp_path):
    return write_shop(tmp_path)


def shopping(files, *actions, task=LAMP):
    environment = envs.create("webshop", files)
    return environment.reset(task), [environment.step(action) for action in actions]


def test_the_goal_names_attributes_options_and_a_price_above_the_products(files):
    task, _ = shopping(files)
    wish, limit = task.split(", and price lower than")
    assert wish == "Find me a handmade lamp with a bamboo body with color: dark blue, and size: small"
    assert limit.split()[0] in ("30.00", "40.00", "50.00")


@pytest.mark.parametrize(
    ("query", "asin", "choices", "reward"),
    [
        ("bamboo lamp", 0, ["dark blue", "small"], 1),
        ("bamboo lamp", 0, ["red | white", "large", "DARK  blue", "small"], 1),
        ("bamboo lamp", 0, ["dark blue"], 4 / 5),
        ("bamboo lamp", 0, ["red | white", "large"], 3 / 5),
        ("linen lamp", 2, ["dark blue", "small"], 4 / 5),
        ("copper lamp", 1, ["dark blue", "small"], 3 / 5),  # too dear as well
        ("glass rug", 8, ["dark blue", "small"], 0),  # nothing in its name is what was asked for
    ],
)
def test_the_reward_is_the_share_of_the_goal_that_is_met(files, query, asin, choices, reward):
    clicks = [f"click[{button}]" for button in (f"b{asin:09}", *choices, "Buy Now")]
    _, steps = shopping(files, f"search[{query}]", *clicks)
    assert [step.done for step in steps] == [False] * len(clicks) + [True]
    assert steps[-1].reward == pytest.approx(reward)


def test_pages_lead_forwards_and_back_and_only_their_own_buttons_work(files):
    buttons = ["Next >", "B000000000", "B000000010", "Description", "Buy Now", "< Prev", "< Prev", "< Prev"]
    _, steps = shopping(files, "search[handmade]", *(f"click[{button}]" for button in buttons))
    first, second, missing, item, description, refused, *back = (step.observation for step in steps)
    assert first.count("[B0") == second.count("[B0") == 10
    assert "Page 2, of 40 results" in second
    assert missing == refused == "This page has no such button."
    assert "Price: $22.50\ncolor: [dark blue] [red | white]\nsize: [small] [large]" in item
    assert description.endswith("A handmade mug for any home.")
    assert back == [item, second, first]


def test_options_do_not_follow_the_agent_to_another_product(files):
    buttons = ["B000000002", "dark blue", "small", "< Prev", "B000000000", "Buy Now"]
    assert shopping(files, "search[lamp]", *(f"click[{b}]" for b in buttons))[1][-1].reward == 3 / 5


def test_no_product_is_in_both_splits_and_the_expert_buys_the_right_ones(files):
    train, test = (envs.create("webshop", files).tasks(split) for split in ("train", "test"))
    assert len({*train, *test}) == 40 * 4
    assert {task[:10] for task in train}.isdisjoint(task[:10] for task in test)
    assert expert_share("webshop", files) == 1


def test_files_saved_on_windows_give_the_same_shop(files, tmp_path):
    copies = {option: str(tmp_path / f"{option}.JSON") for option in files}
    for option, copy in copies.items():
        text = json.dumps(json.loads(Path(files[option]).read_text()), indent=1, ensure_ascii=False)
        Path(copy).write_text(text + "\n\n", encoding="utf-8-sig", newline="\r\n")
    assert shopping(copies, "search[lamp]") == shopping(files, "search[lamp]")


def test_missing_and_damaged_files_are_named(files):
    with pytest.raises(UsageError, match=r"products is not set.*items_shuffle.*github.com/princeton-nlp"):
        envs.create("webshop", {})
    Path(files["products"]).write_text('[{"asin": "B1"}, ')
    with pytest.raises(UsageError, match=r"cannot read .*items\.json"):
        shopping(files)


@pytest.mark.parametrize("human", [False, True])
def test_the_real_products(human):
    files = {"products": real("webshop/products_1000.jsonl"), "goals": real("webshop/items_ins_v2_1000.json")}
    if human:
        files["human_goals"] = real("webshop/items_human_ins_subset.json")
    everything = envs.create("webshop", files | {"test_tasks": 10**6})
    splits = [everything.tasks(split) for split in ("train", "test")]
    assert sum(map(len, splits)) == (13 if human else 6910 - 36)  # those are worded as training goals are
    train, test = ({everything.reset(task) for task in tasks} for tasks in splits)
    assert not train & test
    assert expert_share("webshop", files) >= 0.95
