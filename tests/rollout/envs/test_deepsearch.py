import json
from pathlib import Path

import pytest
from huggingface_hub import constants, try_to_load_from_cache

from elision.rollout import envs
from elision.rollout.envs.deepsearch.questions import Question
from elision.rollout.envs.instance import Instance
from elision.rollout.errors import UsageError
from tests.data import expert_share, real, write_library


@pytest.fixture
def files(tmp_path):
    return write_library(tmp_path)


def started(options):
    environment = envs.create("deepsearch", options)
    environment.reset(environment.tasks("test")[0])
    return environment


@pytest.mark.parametrize(
    ("known", "answer", "right"),
    [
        ("The U.S. Navy", " us  NAVY!", True),
        ("The U.S. Navy", "the US Navy band", False),
        ("Theatre", "atre", False),
        ("The The", "", False),
        ("The The", "the the", True),
    ],
)
def test_an_answer_must_match_exactly_once_normalised(known, answer, right):
    assert Question("", ["other", known], []).accepts(answer) is right


def test_the_expert_reads_both_passages_before_it_answers(files):
    environment = envs.create("deepsearch", files)
    shown = Instance(environment).demonstrate(environment.tasks("test")[0], 8)
    *searches, answer = shown.moves
    assert (len(searches), answer.is_answer, shown.success) == (2, True, True)
    assert answer.action not in shown.steps[0].observation
    assert f"{searches[1].action} works in {answer.action}" in shown.steps[1].observation


def test_a_search_gives_the_best_three_or_says_that_there_are_none(files):
    environment = started(files)
    found = environment.step("OAK stool?").observation
    assert found.startswith("Passage 1: oak stool\nThe oak stool is a household thing. It comes from")
    assert found.count("Passage ") == 3
    assert {environment.step(query).observation for query in ("", "the", "zebra")} == {"Nothing was found."}
    assert environment.answer("nowhere") == envs.Step("", 0.0, True)


def test_a_question_in_both_files_is_only_tested(files, tmp_path):
    first = json.loads(Path(files["questions"]).read_text())[0]
    line = json.dumps({"question": first["question"].upper(), "golden_answers": ["x"]})
    (tests := tmp_path / "test.JSONL").write_text(f"\n{line}\n\n", encoding="utf-8-sig", newline="\r\n")
    environment = envs.create("deepsearch", files | {"test_questions": str(tests)})
    assert (len(environment.tasks("train")), len(environment.tasks("test"))) == (39, 1)


def test_a_retrieval_server(files, http):
    def retrieve(path, body):
        assert (path, body["return_scores"]) == ("/retrieve", True)
        hit = {"document": {"id": "0", "contents": f'"A title"\nAbout {body["queries"][0]}'}, "score": 0.9}
        return {"result": [[hit] * body["topk"]]}

    environment = started(
        {"questions": files["questions"], "retriever": f"{http(retrieve)}/retrieve", "passages": 2}
    )
    assert environment.step("x").observation == "Passage 1: A title\nAbout x\n\nPassage 2: A title\nAbout x"


def test_e5_finds_a_passage_that_shares_no_word_with_the_query(files, tmp_path, monkeypatch):
    if not try_to_load_from_cache("intfloat/e5-small-v2", "model.safetensors"):
        pytest.skip("needs intfloat/e5-small-v2 in the Hugging Face cache")
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert started(files).step("wooden timepiece").observation == "Nothing was found."
    found = started(files | {"retriever": "e5"}).step("wooden timepiece").observation
    assert found.splitlines()[0].endswith("clock")


def test_missing_and_damaged_files_are_named(files, tmp_path):
    with pytest.raises(UsageError, match=r"questions is not set.*hotpotqa\.github\.io"):
        envs.create("deepsearch", {})
    (broken := tmp_path / "corpus.jsonl").write_text('{"title": "a", "text": "b"}\n{"title": \n')
    with pytest.raises(UsageError, match=r"corpus\.jsonl, line 2"):
        started(files | {"corpus": str(broken)})
    broken.write_text('{"title": "Oslo", "text": null}\n')
    with pytest.raises(UsageError, match=r"corpus\.jsonl, line 1: 'text' is null in the entry .*Oslo"):
        started(files | {"corpus": str(broken)})


@pytest.mark.parametrize("name", ["hotpotqa", "musique"])
def test_the_real_questions(name):
    files = {"questions": real(f"qa/{name}_questions.json"), "corpus": real(f"qa/{name}_corpus.json")}
    environment = envs.create("deepsearch", files)
    assert len({*environment.tasks("train"), *environment.tasks("test")}) == 100
    assert expert_share("deepsearch", files) == 1
