import json
import signal
from pathlib import Path

import pytest
from huggingface_hub import try_to_load_from_cache

from elision.rollout.diet.steps import NOTE
from elision.rollout.errors import UsageError
from elision.services.cli.main import main
from elision.services.config.schema import Diet
from elision.services.diet import command, logs
from tests import histories
from tests.data import real
from tests.provider import Provider, free_port, reflecting

CHAT = histories.chat(30)


@pytest.fixture
def diet(capsys):
    def run(*arguments, code=0):
        assert main(["diet", *map(str, arguments), "--json"]) == code
        printed = capsys.readouterr()
        return printed.err if code else json.loads(printed.out)

    handler = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def save(tmp_path):
    def write(value, name="log.json"):
        (path := tmp_path / name).write_text(json.dumps(value))
        return path

    return write


def openhands():
    yield {"source": "agent", "action": "system", "args": CHAT[0]}
    yield {"source": "user", "action": "message", "args": CHAT[1]}
    yield {"source": "environment", "observation": "recall", "content": "Added workspace context"}
    for reply, result in zip(CHAT[2::2], CHAT[3::2], strict=True):
        call = {"tool_call_id": result["tool_call_id"], "model_response": {"choices": [{"message": reply}]}}
        yield {"source": "agent", "action": "run", "tool_call_metadata": call}
        yield {
            "source": "agent",
            "observation": "run",
            "tool_call_metadata": call,
            "content": result["content"],
        }


def trae():
    new = CHAT[:2]
    for reply, result in zip(CHAT[2::2], CHAT[3::2], strict=True):
        call = {"call_id": result["tool_call_id"], **reply["tool_calls"][0]["function"]}
        yield {"input_messages": new, "response": {"content": reply["content"], "tool_calls": [call]}}
        new = [{"role": "user", "tool_result": {"call_id": call["call_id"], "result": result["content"]}}]


def swe_agent():
    for message in map(dict, CHAT):
        yield message | (
            {"tool_call_ids": [message.pop("tool_call_id")]} if "tool_call_id" in message else {}
        )


@pytest.mark.parametrize(
    "log",
    [
        CHAT,
        {"messages": [*({"extra": {"cost": 1}} | m for m in CHAT), {"role": "exit", "content": "patch"}]},
        [{"task_id": 0, "traj": CHAT}],
        {"history": [{k: v for k, v in m.items() if k != "tool_call_id"} for m in swe_agent()]},
        {"history": list(openhands())},
        {"llm_interactions": list(trae())},
    ],
)
def test_each_agents_log_gives_the_messages_that_it_sent(save, log):
    [messages] = logs.read(save(log))
    assert messages[: len(CHAT) - 1] == CHAT[:-1]


@pytest.mark.parametrize("form", ["messages", "responses"])
def test_the_other_apis_lists_are_written_as_chat_messages(diet, save, tmp_path, form):
    assert diet(save(histories.FORMS[form](30)), "--out", tmp_path / "out")["input"] < 0.7
    written = json.loads((tmp_path / "out/log.json").read_text())
    assert [m["role"] for m in written] == ["user", *["assistant", "tool"] * 29]
    assert [m["tool_calls"][0]["id"] for m in written[1::2]] == [m["tool_call_id"] for m in written[2::2]]


def test_what_comes_later_in_a_log_changes_nothing_before_it(diet, save, tmp_path):
    other = [*CHAT[:-2], {"role": "assistant", "content": "value_3 test_case_5 " * 500}]
    diet(save(CHAT, "a.json"), save(other, "b.json"), "--out", tmp_path / "out")
    assert (tmp_path / "out/a.json").read_text() == (tmp_path / "out/b.json").read_text()
    assert NOTE in (tmp_path / "out/a.json").read_text()


def test_files_as_people_save_them_give_the_same_result(diet, save, tmp_path):
    clean = diet(save(CHAT), "--prices", "flat")
    (log := tmp_path / "LOG.JSONL").write_text("\r\n\r\n".join(map(json.dumps, CHAT)), encoding="utf-8-sig")
    (prices := tmp_path / "p.yaml").write_text(
        "Cached: 1\r\n\r\nuncached: 1\r\ngenerated: 5", encoding="utf-8-sig"
    )
    assert diet(log, "--prices", prices) == clean != diet(log)


def test_original_changes_nothing_and_the_page_keeps_text_as_text(diet, save, tmp_path):
    assert set(list(diet(save(CHAT), "--reducer", "original").values())[3:]) == {0, 1}
    log = histories.chat(30, lambda n: ("make", "<script>alert(1)</script>\n" * 99 + "\ud83d"))
    diet(save(log, "<b>.json"), "--html", page := tmp_path / "page.html")
    assert "&lt;script&gt;" in page.read_text()
    assert "<script" not in page.read_text()
    assert "<b>.json" not in page.read_text()


def test_a_folder_may_hold_other_files(diet, save, tmp_path):
    call = {"call_id": "c", "type": "custom_tool_call", "name": "apply_patch", "input": "a patch"}
    save([*histories.responses(2), call, {"call_id": "c", "type": "custom_tool_call_output", "output": "ok"}])
    save({"type": "module"}, "package.json")
    assert diet(tmp_path)["steps"] == 3


def test_a_reflector_is_billed_and_one_that_cannot_be_reached_is_an_error(diet, save):
    paper = [save(CHAT), "--reducer", "paper", "diet.reflector.model=small"]
    with Provider(reflecting(lambda text: NOTE)) as provider:
        result = diet(*paper, f"diet.reflector.url={provider.url}")
    assert result["input"] < 0.7
    assert 0 < result["reflector_cost"] < 0.2
    assert "cannot be reached" in diet(*paper, f"diet.reflector.url=http://127.0.0.1:{free_port()}", code=1)


def test_llmlingua_keeps_about_a_quarter(diet, save):
    if not isinstance(try_to_load_from_cache(Diet().llmlingua_model, "model.safetensors"), str):
        pytest.skip("needs the LLMLingua-2 model in the Hugging Face cache")
    assert 0.15 < diet(save(histories.chat(6)), "--reducer", "llmlingua2")["keep"] < 0.4


def test_mistakes_are_named_and_no_log_is_overwritten(diet, save, tmp_path):
    log = save(CHAT)
    (tmp_path / "cut.json").write_text(json.dumps(CHAT)[:-9])
    (tmp_path / "deep.json").write_text("[" * 10**6)
    for arguments, cause in [
        ([tmp_path / "none.json"], "there is no log"),
        ([tmp_path / "cut.json"], "cut.json"),
        ([tmp_path / "deep.json"], "deep.json"),
        ([save({"resolved": True}, "other.json")], "neither a list of messages"),
        ([save([{"role": "assistant", "tool_calls": [{"function": {}}]}], "call.json")], "has no 'name'"),
        ([log, "--out", tmp_path], "would be overwritten"),
        ([log, "--html", log], "is one of the logs"),
        ([log, "--reducer", "rule"], "did you mean 'rules'"),
        ([log, "--reducer", "paper"], "diet.reflector.url"),
        ([log, "--prices", save({"cached": 1}, "prices.json")], "cached, uncached, generated"),
        ([log, "diet.delai=3"], "did you mean 'diet.delay'"),
    ]:
        assert cause in diet(*arguments, code=2)
    assert json.loads(log.read_text()) == CHAT


def test_on_long_real_runs_the_bill_falls_and_the_agent_keeps_what_it_uses(diet):
    result = diet(*Path(real("trajectories/mini-swe-agent")).glob("*__*"))
    assert (result["logs"], result["cost"] <= 0.8, result["names"] >= 0.97, result["lines"] >= 0.95) == (
        20,
        *[True] * 3,
    )


@pytest.mark.parametrize("agent", ["openhands", "swe-agent", "swe-smith", "tau-bench", "trae-agent"])
def test_on_other_agents_real_runs_the_bill_hardly_rises(diet, agent):
    result = diet(real(f"trajectories/{agent}"))
    assert result["steps"] > 20
    assert result["cost"] <= 1.02


def test_several_processes_give_what_one_does(tmp_path, monkeypatch):
    runs = [histories.chat(steps) for steps in (30, 3, 20, 1, 25)]
    (log := tmp_path / "runs.jsonl").write_text("\n".join(map(json.dumps, runs)))
    monkeypatch.setattr(command, "_BYTES_PER_PROCESS", 1)
    results = [command.diet([log], out=tmp_path / f"{n}", processes=n) for n in (1, 2)]
    assert results[0] == results[1]
    assert [(tmp_path / f"2/runs.{n}.json").read_text() for n in range(1, 6)] == [
        (tmp_path / f"1/runs.{n}.json").read_text() for n in range(1, 6)
    ]
    log.write_text(
        f"{json.dumps(CHAT)}\n\n" + json.dumps([{"role": "assistant", "tool_calls": [{"function": {}}]}])
    )
    with pytest.raises(UsageError, match=r"runs\.jsonl, line 3: an entry has no 'name'"):
        command.diet([log], processes=2)
