"""Each kind of file that a user gives, as people save it and as they get it wrong."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from elision.rollout import data_file
from elision.rollout.data_file import DataFile
from elision.rollout.envs.task_file import TaskFile
from elision.rollout.errors import UsageError
from elision.rollout.ledger import Prices
from elision.services.config import yaml_text
from elision.services.config.checks import prices
from elision.services.config.load import load, load_diet
from elision.services.diet import logs
from elision.trainer import samples

MESSAGES = [{"role": "user", "content": "Open the café."}, {"role": "assistant", "content": "Done."}]


def jsonl(*rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def recipe(path):
    config = load(str(path))
    return config.run.steps, config.env.options["sign"]


def price_table(path):
    return prices(load_diet([], None, str(path)).prices)


def tasks(path):
    (test := path.with_name("test.jsonl")).write_text(jsonl({"task": "Rest."}))
    environment = TaskFile(str(path), str(test))
    return {name: environment.reset(name) for name in environment.tasks("train")}


def lessons(path):
    return [conversation.texts for conversation in samples.read(path)]


def log(path):
    return list(logs.read(path))


RECIPE = "extends: quickstart\nenv: {options: {sign: café}}\nrun:\n  steps: 7\n"
PRICES = "uncached: 1  # café\ngenerated: 4\ncached: 0.5\n"
TASKS = jsonl({"id": "a", "task": "Open the café."}, {"task": "Close it."})
KINDS = {
    recipe: (".yaml", RECIPE, (7, "café")),
    price_table: (".yaml", PRICES, Prices(0.5, 1, 4)),
    tasks: (".jsonl", TASKS, {"a": "Open the café.", "train-2": "Close it."}),
    lessons: (".jsonl", jsonl({"messages": MESSAGES}) * 2, [["Open the café.", "Done."]] * 2),
    log: (".jsonl", jsonl(*MESSAGES), [MESSAGES]),
}


def refusal(read, path, data):
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    with pytest.raises(UsageError) as error:
        read(path)
    assert "\n" not in str(error.value)
    return str(error.value)


@pytest.mark.parametrize("read", KINDS)
def test_a_file_as_windows_saves_it_gives_the_same_or_names_the_line(tmp_path, read):
    suffix, text, expected = KINDS[read]
    (path := tmp_path / f"A{suffix.upper()}").write_bytes(
        ("\n" + text).replace("\n", "\r\n \r\n").encode("utf-8-sig")
    )
    assert read(path) == expected
    line = 2 if read is recipe else 1
    assert f"b{suffix}, line {line}: it is not UTF-8" in refusal(
        read, tmp_path / f"b{suffix}", text.encode("cp1252")
    )
    line = text.count("\n") + 1
    deep = "a: " * (suffix == ".yaml") + "[" * 100_000
    assert f"c{suffix}, line {line}: it is nested more" in refusal(read, tmp_path / f"c{suffix}", text + deep)


@pytest.mark.parametrize("read", [tasks, lessons, log])
def test_a_mistake_in_rows_is_named(tmp_path, monkeypatch, read):
    monkeypatch.setattr(data_file, "MAX_LINE_BYTES", 1000)
    text = KINDS[read][1]
    for name, data, said in [
        ("cut.jsonl", text[:-4], ", line 2: it is not JSON at column"),
        ("powershell.jsonl", text.encode("utf-16"), ", line 1: it is not UTF-8"),
        ("lines.json", text, ", line 2: it is not JSON at column 1 (Extra data): name a file"),
        ("list.jsonl", json.dumps(MESSAGES, indent=1), ", line 1: it opens a list"),
        ("other.jsonl", text + '\n{"role": "cook"}', ", line 4: "),
        ("long.jsonl", text + "1" * 1001, ", line 3: it is longer than the limit"),
        ("deep.jsonl", text + "[" * 101 + "]" * 101, ", line 3: it is nested more than 100 deep"),
        ("empty.jsonl", "\n", ": it is empty"),
        ("empty.json", "", ": it is empty"),
    ]:
        assert name + said in refusal(read, tmp_path / name, data)


def test_a_null_in_parquet_is_a_field_left_out(tmp_path):
    pq.write_table(pa.Table.from_pylist(list(map(json.loads, TASKS.splitlines()))), tmp_path / "a.parquet")
    assert tasks(tmp_path / "a.parquet") == KINDS[tasks][2]


def test_an_empty_task_is_refused(tmp_path):
    assert "line 3: its task is empty" in refusal(tasks, tmp_path / "a.jsonl", TASKS + '{"task": " "}')


def doubling(form):
    """Each of forty options is twice the one before."""
    options = "".join(f"    a{n + 1}: &a{n + 1} {form.replace('N', str(n))}\n" for n in range(40))
    return f"env:\n  options:\n    a0: &a0 x\n{options}"


@pytest.mark.parametrize(
    ("read", "text", "said"),
    [
        (recipe, RECIPE + "  stepz: 1", ", line 5: unknown key 'run.stepz'"),
        (recipe, RECIPE + "  seed: many", ", line 5: run.seed: Value 'many'"),
        (recipe, RECIPE + "algorithm:\n  mu: 2", ", line 6: algorithm.mu must be"),
        (recipe, RECIPE + "  steps: 8", ", line 5: while constructing a mapping, found duplicate key steps"),
        (recipe, "run:\n\tsteps: 1", ", line 2: indent with spaces"),
        (recipe, RECIPE + "  dir: ${HOME}/run", ", line 5: run.dir: Interpolation key 'HOME' not found. "),
        (recipe, RECIPE + "  dir: a${", ", line 5: "),
        (recipe, doubling("[*aN, *aN]"), ", line 1: YAML node expansion exceeds"),
        (recipe, doubling("${.aN}${.aN}"), ", line 16: its references such as ${KEY} could expand too far"),
        (recipe, doubling("${env.options.aN}${env.options.aN}"), ", line 19: its references"),
        (recipe, f"a: [{'1,' * 10_000}]", ", line 1: it has more than 10,000 keys and values"),
        (recipe, "# nothing yet", " is empty, and no model is named"),
        (price_table, PRICES.replace("0.5", "-1"), ", line 3: diet.prices.cached must be a number"),
        (price_table, PRICES.replace("4", ".nan"), ", line 2: diet.prices.generated must be a number"),
        (price_table, PRICES + "Cached: 1", " must have the prices cached, uncached, generated"),
        (price_table, "", " must have the prices"),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else None,
)
def test_a_mistake_in_yaml_is_named(tmp_path, read, text, said):
    assert f"a.yaml{said}" in refusal(read, tmp_path / "a.yaml", text)


def test_an_overrides_mistake_is_not_blamed_on_the_recipe(tmp_path):
    assert refusal(lambda path: load(str(path), ["run.steps=x"]), tmp_path / "a.yaml", RECIPE).startswith(
        "run."
    )


def test_an_escaped_reference_is_text_in_a_mix_too(tmp_path):
    (path := tmp_path / "a.yaml").write_text(
        "extends: vault\nenv: {mix: {vault: {options: {a: '\\${HOME}', b: '${run.seed}'}}}}"
    )
    assert load(str(path), ["run.seed=3"]).env.mix["vault"]["options"] == {"a": "${HOME}", "b": 3}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


WORD = st.sampled_from(
    ["role", "content", "user", "assistant", "tool", "messages", "tool_calls", "function", "type", "text"]
)
JSON = st.recursive(
    st.none() | st.integers() | WORD | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORD, inner, max_size=4),
    max_leaves=10,
)


@given(st.lists(JSON, min_size=1, max_size=4), st.sampled_from(["\n", "\r\n", "\n \n"]), st.booleans())
@example(["a\u2028b\x85c"], "\n", False)
def test_any_values_come_back_from_their_lines(folder, values, newline, bom):
    (path := folder / "a.jsonl").write_bytes(
        ("\ufeff" * bom + jsonl(*values).replace("\n", newline)).encode()
    )
    assert list(DataFile(path).values()) == values


@given(st.sampled_from([lessons, log]), JSON, st.data())
def test_a_row_with_any_value_in_it_is_read_or_refused_by_its_line(folder, read, value, data):
    name = data.draw(WORD)
    row = data.draw(st.sampled_from([value, {"messages": [MESSAGES[0], MESSAGES[1] | {name: value}]}]))
    (path := folder / "a.jsonl").write_text(jsonl({"messages": MESSAGES}, row), "utf-8")
    try:
        said = "line 2: " * bool(read(path))
    except UsageError as error:
        said = str(error)
    assert "line 2: " in said


YAML = st.sampled_from(
    [*"\n\n\t :-[]{},'\"#?|\\\0é", "a: ", "\n  b: ", "${", "&a ", "*a", "<<: ", "!!bool ", "1"]
)


@given(st.lists(YAML, max_size=12).map("".join))
def test_any_text_is_a_mapping_or_is_refused_with_its_file(folder, text):
    (path := folder / "a.yaml").write_text(text, "utf-8")
    try:
        outcome = OmegaConf.is_dict(yaml_text.read(path, "keys"))
    except UsageError as error:
        outcome = "a.yaml" in str(error) and "\n" not in str(error)
    assert outcome


def test_a_recipe_may_refer_to_a_few_keys_often(tmp_path):
    options = {"folder": "${run.dir}", "seed": "${run.seed}", "steps": "${run.steps}"}
    mix = {f"env{number}": {"name": "vault", "options": options} for number in range(20)}
    (path := tmp_path / "mix.yaml").write_text(json.dumps({"extends": "vault", "env": {"mix": mix}}))
    assert load(str(path), ["run.seed=3"]).env.mix["env19"]["options"]["seed"] == 3
