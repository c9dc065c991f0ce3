"""What the manual names exists: links, keys, recipes and the commands that cannot be run here."""

import re
import sys

import pytest
import yaml

from elision.rollout.errors import UsageError
from elision.services.cli.main import _parser
from elision.services.config.keys import KEYS, SECTIONS
from elision.services.config.load import load, load_diet, load_environment
from tests.docs.pages import MARKS, PAGES, ROOT, Block, Page, save_files

KEY = re.compile(rf"(?<![\w./-])(?:{'|'.join(s for s in SECTIONS if '.' not in s)})(?:\.[a-z_][a-z0-9_]*)+")
RAYS_OWN = ("ray.init",)
FILE_ENDINGS = (".py", ".yaml", ".json", ".jsonl", ".md", ".html", ".proto", ".log")

each_page = pytest.mark.parametrize("page", PAGES.values(), ids=list(PAGES))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    save_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    return tmp_path


def broken_links(page):
    for link in page.links():
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = (page.path.parent / path).resolve() if path else page.path
            if not target.exists() or (anchor and anchor not in Page(target).anchors()):
                yield link


def unknown_keys(text):
    for name in KEY.findall(text):
        inside_a_mapping = any(name.startswith(f"{key}.") for key in KEYS.keys() - SECTIONS)
        if not (name in (*KEYS, *RAYS_OWN) or inside_a_mapping or name.endswith(FILE_ENDINGS)):
            yield name


def resolve(words):
    """Take a command as far as its config."""
    arguments, rest = _parser().parse_known_args(words)
    assert not rest or "overrides" in arguments, rest
    overrides = [*getattr(arguments, "overrides", ()), *rest]
    assert not [word for word in overrides if word.startswith("-")]
    if arguments.command == "diet":
        load_diet([word for word in overrides if "=" in word], arguments.reducer, arguments.prices)
    elif "name" in arguments:
        load_environment(arguments.name, overrides)
    elif "recipe" in arguments:
        recipe = arguments.recipe
        if recipe and "=" in recipe:
            recipe, overrides = None, [recipe, *overrides]
        for _, *own in getattr(arguments, "case", None) or [[None]]:
            load(recipe, [*overrides, *own], needs_model=arguments.command != "serve")


@pytest.mark.parametrize(
    "page", [*PAGES.values(), Page(ROOT / "examples/node/README.md")], ids=lambda page: page.name
)
def test_links_and_anchors_resolve(page):
    assert not list(broken_links(page))


def test_the_readme_leads_to_every_page():
    assert PAGES.keys() - {"README.md"} <= set(PAGES["README.md"].links())


@each_page
def test_keys_exist(page):
    settings = [block.text for block in page.blocks() if block.language in ("sh", "yaml")]
    assert not list(unknown_keys("\n".join([*page.code_spans(), *settings])))


@each_page
def test_recipes_load(page, folder):
    for block in page.blocks():
        if block.language == "yaml" and yaml.safe_load(block.text).keys() & {"extends", *SECTIONS}:
            (folder / "block.yaml").write_text(block.text)
            load("block.yaml", needs_model=False)


@each_page
def test_commands_pass_the_parser_and_the_loader(page, folder):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for block in page.blocks():
        assert block.language not in ("", "bash", "shell", "console"), f"{block.place}: say sh, or text"
        assert block.marks.keys() <= set(MARKS), block.place
        if block.language == "sh":
            for words in block.elision_arguments():
                resolve(words)
            assert all(words[1] in targets for words in block.commands() if words[0] == "make"), block.place


@pytest.mark.parametrize(
    "command",
    [
        "elision train quickstart --dryrun",
        "elision train quickstart run.step=3",
        "A=1 .venv/bin/elision trian quickstart &",
        "ray job submit -- elision train qwen3-9b",
        "elision eval vault \\\n --case a context.policy=mask",
        "elision env check vault env.host=2",
        "elision diet logs diet.dealy=2",
        "elision serve gateway.upstrem=x",
        "elision status runs/a run.steps=1",
    ],
)
def test_a_wrong_command_is_noticed(command):
    [words] = Block("", "sh", command, {}).elision_arguments()
    with pytest.raises((UsageError, SystemExit, AssertionError)):
        resolve(words)


def test_a_wrong_key_is_noticed():
    text = "run.step=3 run.steps env.options.rooms model.tiny.depth rollout/agent.py elision.rollout.envs"
    assert list(unknown_keys(text)) == ["run.step", "model.tiny.depth"]


def test_the_first_environment_is_the_example_file(folder):
    assert (folder / "countdown.py").read_text() == (ROOT / "examples/countdown.py").read_text()
